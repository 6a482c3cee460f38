"""The dimensions of each step of a trace: its resource's, and over them what the nearest span above it states."""

from collections.abc import Iterable

from msgspec import Struct

from engine.dimension_keys import merged, only
from engine.steps import Dimensions
from otel_receiver.spans.records import SpanRecord
from otel_receiver.spans.tree import Tree


class TraceDimensions(Struct, gc=False):
    _tree: Tree
    _names: frozenset[str]
    """A journal may be from before the settings changed."""
    stated: Dimensions = ()
    """By any of its spans. The latest value stands in where no span above a step has one."""
    _mixed: bool = False
    """The spans give a dimension more than one value."""
    _resource: Dimensions = ()
    """That of the latest step. Spans that are not about agents keep none."""

    def add(self, spans: Iterable[SpanRecord]) -> None:
        for span in spans:
            if span.stated and span.stated != self.stated:
                before, self.stated = self.stated, merged(self.stated, span.stated)
                self._mixed |= merged(self.stated, before) != self.stated

    def of(self, id: str) -> Dimensions:
        """For a step of the span with this id."""
        span = self._tree.spans.get(id)
        if span is not None and span.dialect:
            self._resource = span.resource
        if not self.stated:
            return self._resource
        if not self._mixed or span is None:
            return only(self._names, merged(self._resource, self.stated))
        nearest = span.stated
        for ancestor in self._tree.ancestors(span):
            if ancestor.stated:
                nearest = merged(ancestor.stated, nearest)
        return only(self._names, merged(merged(self.stated, self._resource), nearest))
