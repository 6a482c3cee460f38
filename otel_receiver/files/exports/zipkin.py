"""Zipkin's v2 JSON: the list of spans that an exporter posts, or the list of traces that the API answers."""

import re
from contextlib import suppress
from typing import Any

from msgspec import Struct

from otel_receiver.decode import DecodeError, Fields, JsonSpan, key_values, parse
from otel_receiver.decode.otlp_json import HexId, SpanEvent
from otel_receiver.files.exports.model import Export, Telemetry
from otel_receiver.files.exports.spans import Microseconds, failure, grouped, scope_in
from otel_receiver.files.records import Record

# Python writes `{"name": {...}}`, Java `"name":{...}`, Go `name: {...}` and the Collector `name|{...}|0`.
_EVENT = re.compile(r'\{"([^"]*)": ?(\{.*\})\}|"?([^"{|]*?)"?(?:: ?|\|)(\{.*\})(?:\|\d+)?', re.DOTALL)


class _Endpoint(Struct, rename="camel", gc=False):
    service_name: str | None = None


class _Annotation(Struct, gc=False):
    value: str


class _Span(Struct, rename="camel", gc=False):
    trace_id: HexId
    id: HexId
    parent_id: HexId | None = None
    name: str | None = None
    timestamp: Microseconds | None = None
    duration: Microseconds | None = None
    local_endpoint: _Endpoint | None = None
    tags: dict[str, Any] | None = None
    annotations: list[_Annotation] | None = None


class Zipkin(Export):
    def __init__(self) -> None:
        self._latest_start = 0.0
        """Stands in for the time of a span that has none, which Zipkin allows."""

    @staticmethod
    def recognises(fields: Fields) -> bool:
        telling = {"localEndpoint", "duration", "parentId"}
        return (
            fields.keys() >= {"traceId", "id"} and bool(fields.keys() & telling) and "binaryAnnotations" not in fields
        )

    def read(self, record: Record) -> Telemetry:
        span = parse(record.whole(), _Span)
        tags = span.tags or {}
        start = self._latest_start = span.timestamp or self._latest_start
        failed = tags.get("otel.status_code") == "ERROR" or tags.get("error", "false") not in ("false", False)
        description = tags.get("otel.status_description") or tags.get("error")
        if not start:
            raise DecodeError("the span has no timestamp")
        converted = JsonSpan(
            trace_id=span.trace_id.zfill(32),
            span_id=span.id.zfill(16),
            parent_span_id=span.parent_id and span.parent_id.zfill(16),
            name=span.name,
            start_time_unix_nano=round(start) * 1000,
            end_time_unix_nano=round(start + (span.duration or 0)) * 1000,
            attributes=key_values(tags),
            status=failure(None if description == "true" else description) if failed else None,
            events=[_event(annotation.value) for annotation in span.annotations or ()],
        )
        service = span.local_endpoint and span.local_endpoint.service_name
        return Telemetry(grouped([(service, scope_in(tags), (), converted)]))


def _event(value: str) -> SpanEvent:
    if found := _EVENT.fullmatch(value):
        with suppress(DecodeError):
            return SpanEvent(found[1] or found[3], key_values(parse((found[2] or found[4]).encode(), dict[str, Any])))
    return SpanEvent(value)
