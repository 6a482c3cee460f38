"""The instrumentation scopes whose traces have been seen to get something late, such as a conversation id."""

from collections.abc import Iterable

from engine.bounded_map import BoundedMap
from otel_receiver.counts import Counts
from otel_receiver.spans.records import SpanRecord

MAX_SCOPES = 20_000


class NamedScopes:
    """It decides only whether a span waits for that, never what the span means."""

    def __init__(self, counts: Counts) -> None:
        self._scopes: BoundedMap[tuple[str, str], None] = BoundedMap(MAX_SCOPES, counts.count_eviction)

    def add(self, spans: Iterable[SpanRecord]) -> None:
        """For spans of a trace that has got it, whichever of them gave it."""
        service = scope = None
        for span in spans:
            if span.scope != scope or span.service != service:
                service, scope = span.service, span.scope
                self._scopes.put((service, scope), None)

    def has(self, span: SpanRecord) -> bool:
        return (span.service, span.scope) in self._scopes
