"""Gives each model call its words once, from whichever span recorded them.

A call that has none takes those of the span directly around it, if it is the last call there. That span may be a
second record of the call, a graph's node, or the agent whose answer this was.
"""

from collections.abc import Iterable

from msgspec import Struct

from otel_receiver.dialects.model import MODEL
from otel_receiver.spans.records import SpanRecord
from otel_receiver.spans.tree import Tree


class Words(Struct, gc=False):
    _tree: Tree
    _last_calls: dict[str, SpanRecord] = {}
    """By span, the last model call directly beneath it."""
    _owed: dict[str, SpanRecord] = {}
    """By span, a call beneath it that was counted without words."""

    def add(self, calls: Iterable[SpanRecord]) -> None:
        for call in calls:
            last = self._last_calls.get(call.parent)
            if last is None or last.end <= call.end:
                self._last_calls[call.parent] = call

    def last_call_in(self, span: str) -> SpanRecord | None:
        return self._last_calls.get(span)

    def take(self, call: SpanRecord) -> bytes | None:
        """For a call that is being counted. Of two spans for it, the inner one is nearer to the model."""
        inner = self._last_calls.get(call.id)
        said = call.said if inner is None or inner.said is None or call.role != MODEL else inner.said
        if said is None and self._last_calls.get(call.parent) is call:
            outer = self._tree.spans.get(call.parent)
            said = outer.said if outer else None
            if said is None:
                self._owed[call.parent] = call
        return said

    def take_owed(self, outer: SpanRecord) -> SpanRecord | None:
        """The call whose words came too late, with this span."""
        call = self._owed.pop(outer.id, None)
        return call if call is self._last_calls.get(outer.id) else None

    def trim(self) -> None:
        self._last_calls, self._owed = self._tree.kept(self._last_calls), self._tree.kept(self._owed)
