"""Which conversation each step of a trace belongs to."""

from collections.abc import Iterable
from math import inf

from msgspec import Struct

from otel_receiver.dialects import dialect_named
from otel_receiver.spans.records import SpanRecord
from otel_receiver.spans.tree import Tree

_SETTLED_STEPS = 8
_MAX_SERVICES = 16
_MAX_USED = 64


class ConversationIds(Struct, gc=False):
    _tree: Tree
    outermost: str = ""
    """The outermost span starts first, so the earliest id is the best guess for spans that have none."""
    services: tuple[str, ...] = ()
    """Those that gave `outermost`."""
    used: tuple[str, ...] = ()
    """The conversations that steps went to."""
    _outermost_start: float = inf
    _mixed: bool = False
    """The spans name more than one conversation."""
    _unnamed_steps: int = 0
    """Steps that went out under the trace's id, for want of a conversation's."""
    unnamed_service: str = ""
    """That of the first of those."""

    def add(self, spans: Iterable[SpanRecord]) -> None:
        for span in spans:
            if not span.conversation:
                continue
            if span.conversation != self.outermost:
                self._mixed = bool(self.outermost)
                if span.start >= self._outermost_start:
                    continue
                self.outermost, self.services = span.conversation, ()
            if span.start < self._outermost_start:
                self._outermost_start = span.start
            if span.service not in self.services and len(self.services) < _MAX_SERVICES:
                self.services += (span.service,)

    def late(self, root: SpanRecord) -> str:
        """The id that came after steps had gone out without one. Of several, only the root's speaks for the run."""
        is_clear = not self._mixed or root.conversation == self.outermost
        return self.outermost if self._unnamed_steps and is_clear else ""

    def for_step(self, span: SpanRecord) -> str:
        conversation = self.outermost
        if not conversation:
            conversation = self._tree.id
            self.unnamed_service = self.unnamed_service or span.service
            self._unnamed_steps += 1
        elif self._unnamed_steps >= _SETTLED_STEPS:  # An id that comes this late would cut the run's evidence in two.
            conversation = self._tree.id
        elif self._mixed:
            for holder in (span, *self._tree.ancestors(span)):
                made_up = dialect_named(holder.dialect).made_up_ids
                if holder.conversation and not (made_up and made_up.fullmatch(holder.conversation)):
                    conversation = holder.conversation
        if conversation not in self.used:
            self.used = (*self.used[-_MAX_USED:], conversation)
        return conversation
