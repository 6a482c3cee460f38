"""Which agent ran a model call or a tool, where its span does not say."""

from msgspec import Struct

from otel_receiver.dialects import dialect_named
from otel_receiver.dialects.model import AGENT
from otel_receiver.spans.infer.statements import Statements
from otel_receiver.spans.records import SpanRecord
from otel_receiver.spans.tree import MISSING, Tree


class Owners(Struct, frozen=True, gc=False):
    _tree: Tree
    _statements: Statements

    def find(self, span: SpanRecord) -> tuple[str, SpanRecord | None]:
        """The agent as the tree shows it, or else the missing span that may tell."""
        if span.agent:
            return span.agent, None
        if dialect_named(span.dialect).tools_follow_turns and (before := self._tree.place(span)[0]):
            return before.agent, None
        for ancestor in self._tree.ancestors(span):
            if ancestor.role == MISSING:
                return "", ancestor
            if ancestor.role == AGENT:
                return ancestor.agent, None
            target = self._statements.target_of(ancestor)
            if target is not None and target.call:  # Some frameworks give the callee no span of its own.
                return target.name, None
        return "", None

    def in_control(self, span: SpanRecord) -> str:
        """The agent that was last handed control and has not been seen to finish."""
        return self._statements.handoffs.last_target(span.start)

    def best_guess(self, span: SpanRecord) -> str:
        return self.find(span)[0] or self.in_control(span)
