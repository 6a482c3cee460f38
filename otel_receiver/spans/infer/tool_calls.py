"""Tool spans that are ordinary work: they reach no agent, and do not record another span's call again."""

from msgspec import Struct

from engine.steps import ToolCall
from otel_receiver.dialects import dialect_named
from otel_receiver.dialects.model import TOOL
from otel_receiver.dialects.tool_names import tool_name
from otel_receiver.spans.infer.context import Context
from otel_receiver.spans.records import SpanRecord


class ToolCalls(Struct, gc=False):
    _context: Context
    _taken_up: dict[str, None] = {}
    _inner: dict[str, str] = {}
    """By span, the tool of one directly beneath it."""
    _handing_off: tuple[str, str] | None = None
    """The agent, and the span around it, that last used a handoff tool which names no target."""

    def may_hold_agent(self, span: SpanRecord) -> bool:
        """Whether an agent's span may yet turn up inside it."""
        context = self._context
        return span.id not in context.tree.turns and context.shared.agents.may_be_behind(span.service, span.tool)

    def emit(self, span: SpanRecord) -> None:
        context = self._context
        self._taken_up[span.id] = None
        if self._reaches_agent(span) or self._is_recorded_twice(span):
            return
        agent = span.agent or context.owners.best_guess(span)
        context.shared.emit(
            ToolCall(
                span.end,
                span.service,
                context.ids.for_step(span),
                agent,
                span.trace,
                span.id,
                span.tool,
                span.end - span.start,
                span.failed,
                span.content or span.call_content,
                context.instances.of_work(span, agent),
            )
        )

    def trim(self) -> None:
        self._taken_up, self._inner = self._context.tree.kept(self._taken_up), self._context.tree.kept(self._inner)

    def _reaches_agent(self, span: SpanRecord) -> bool:
        tree = self._context.tree
        turns = tree.turns.get(span.id)
        if turns and not (dialect_named(span.dialect).tools_follow_turns and turns[-1].agent == span.agent):
            return True
        name = tool_name(span.tool)
        if not name.hands_off or name.subject or span.failed:
            return False
        # The order of turns will tell to whom. A second try in the same turn shows that it was to nobody.
        above = tree.place(span)[1]
        previous, self._handing_off = self._handing_off, (span.agent, above.id if above else "")
        return previous != self._handing_off

    def _is_recorded_twice(self, span: SpanRecord) -> bool:
        """A framework and a tool's own client, such as MCP's, may both record one call. The first to come counts."""
        if span.parent:
            self._inner[span.parent] = span.tool
        if span.tool and self._inner.get(span.id) == span.tool:
            return True
        outer = self._context.tree.spans.get(span.parent)
        if outer is None or outer.role != TOOL or outer.tool != span.tool:
            return False
        return outer.id in self._taken_up or self._context.statements.target_of(outer) is not None
