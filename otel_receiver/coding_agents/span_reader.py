"""Takes the spans that follow a coding agent's own conventions out of a batch, and reads them."""

from collections.abc import Iterator
from functools import partial

from engine.content import Digester
from engine.steps import clip
from otel_receiver.coding_agents import claude_code, codex, openclaw
from otel_receiver.counts import Counts
from otel_receiver.coverage import Coverage
from otel_receiver.decode import Batch, Group, as_text
from otel_receiver.decode.keys import positions_of
from otel_receiver.decode.model import MAX_ID_LENGTH, Span
from otel_receiver.observations.model import ModelSpans, SpanObservation
from otel_receiver.observations.raw_record import RawRecord, read_counted, seconds_of, sender_of

_SENDERS = (*claude_code.SENDERS, codex.DIALECT, openclaw.DIALECT)
_OWN_NAMES = (claude_code.PREFIX, openclaw.TURN_USAGE)


class CodingSpanReader:
    def __init__(self, coverage: Coverage, counts: Counts, secret: bytes) -> None:
        self._coverage = coverage
        self._counts = counts
        self._claude = claude_code.ClaudeCode(Digester(secret), coverage)

    def read(self, batch: Batch, now: float) -> tuple[list[SpanObservation], Batch]:
        """Also gives the spans that are left to the general rules."""
        observations: list[SpanObservation] = []
        rest: Batch = []
        for group in batch:
            if sender_of(group.service, group.scope).startswith(_SENDERS):
                own: list[Span] = []
                general: list[Span] = []
                for span in group.spans:
                    (own if _is_own(span) else general).append(span)
                observations += _model_spans(group, general)
                observations += self._observations(group, own, now)
                group = Group(group.service, group.scope, general)
            rest.append(group)
        return observations, rest

    def _observations(self, group: Group, spans: list[Span], now: float) -> Iterator[SpanObservation]:
        records = [_raw(group.service, span, now) for span in spans if max(map(len, span[:3])) <= MAX_ID_LENGTH]
        self._counts.received += len(spans)
        self._counts.dropped += len(spans) - len(records)
        read = partial(self._observation, clip(group.scope), {record.span: record for record in records})
        for record in records:
            if observation := read_counted(read, record, self._counts):
                yield observation

    def _observation(self, scope: str, by_id: dict[str, RawRecord], span: RawRecord) -> SpanObservation | None:
        if span.kind == openclaw.TURN_USAGE:
            return openclaw.turn_total(span, scope, self._coverage)
        return self._claude.span(span, by_id.get(span.parent))


def _is_own(span: Span) -> bool:
    _, _, _, keys, _, details = span
    return as_text(details.name).startswith(_OWN_NAMES) or codex.USAGE_KEY in keys


def _model_spans(group: Group, spans: list[Span]) -> dict[ModelSpans, None]:
    return {
        ModelSpans(group.service, clip(group.scope), trace[:MAX_ID_LENGTH], openclaw.USAGE_KEY in keys): None
        for trace, _, _, keys, _, _ in spans
        if openclaw.MODEL_KEY in keys
    }


def _raw(service: str, span: Span, now: float) -> RawRecord:
    trace, span_id, parent, keys, values, details = span
    end, start = seconds_of(details.end_time_unix_nano) or now, seconds_of(details.start_time_unix_nano)
    return RawRecord(as_text(details.name), end, service, trace, span_id, positions_of(keys), values, start, parent)
