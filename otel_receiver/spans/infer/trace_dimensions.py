"""The dimensions of each step of a trace: its resource's, and over them what the nearest span above it states."""

from collections.abc import Callable, Iterable

from msgspec import Struct

from engine.dimension_keys import merged, only
from engine.steps import Dimensions, Step
from otel_receiver.spans.records import SpanRecord
from otel_receiver.spans.tree import Tree


class TraceDimensions(Struct, gc=False):
    _tree: Tree
    _names: frozenset[str]
    """A journal may be from before the settings changed."""
    _add_step: Callable[[Step], None]
    may_come: bool
    """The user has named some, and no span has stated any yet."""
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
                self.may_come = False
                self._mixed |= merged(self.stated, before) != self.stated

    def emit(self, step: Step) -> None:
        span = self._tree.spans.get(step.span)
        if span is not None and span.dialect:
            self._resource = span.resource
        step.dimensions = only(self._names, self._with_stated(span)) if self.stated else self._resource
        self._add_step(step)

    def _with_stated(self, span: SpanRecord | None) -> Dimensions:
        if not self._mixed or span is None:
            return merged(self._resource, self.stated)
        nearest = span.stated
        for ancestor in self._tree.ancestors(span):
            if ancestor.stated:
                nearest = merged(ancestor.stated, nearest)
        return merged(merged(self.stated, self._resource), nearest)
