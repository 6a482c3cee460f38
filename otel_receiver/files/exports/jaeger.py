"""The JSON that Jaeger's "Download JSON" button and its `/api/traces` give."""

from typing import Any

from msgspec import Struct, field

from otel_receiver.decode import DecodeError, Fields, JsonSpan, Plain, parse
from otel_receiver.decode.otlp_json import AnyValue, HexId, KeyValue, Link, SpanEvent
from otel_receiver.files.exports.model import Export, Telemetry, first_item
from otel_receiver.files.exports.spans import Microseconds, Placed, failure, grouped, resource_of, scope_in
from otel_receiver.files.records import Record
from otel_receiver.scalars import name_of


class _Tag(Struct, gc=False):
    key: str
    value: str | int | float | bool | list[Any] | dict[str, Any] | None = None


class _Reference(Struct, gc=False):
    span: HexId = field(name="spanID")
    trace: HexId = field(name="traceID", default="")
    kind: str = field(name="refType", default="CHILD_OF")


class _Log(Struct, gc=False):
    fields: list[_Tag] | None = None


class _Process(Struct, gc=False):
    service: str = field(name="serviceName", default="")
    tags: list[_Tag] | None = None


class _Span(Struct, gc=False):
    trace: HexId = field(name="traceID")
    span: HexId = field(name="spanID")
    start: Microseconds = field(name="startTime")
    duration: Microseconds = 0
    name: str = field(name="operationName", default="")
    references: list[_Reference] | None = None
    tags: list[_Tag] | None = None
    logs: list[_Log] | None = None
    process_id: str = field(name="processID", default="")
    process: _Process | None = None


class _Trace(Struct):
    spans: list[_Span] | None = None
    processes: dict[str, _Process] | None = None


class _Download(_Trace):
    """Or one trace by itself."""

    data: list[_Trace] | None = None
    errors: list[Any] | None = None


class Jaeger(Export):
    @staticmethod
    def recognises(fields: Fields) -> bool:
        if "data" in fields:
            return fields.keys() >= {"total", "errors"} or Jaeger.recognises(first_item(fields["data"]))
        return "spans" in fields and bool(fields.keys() & {"traceID", "processes"})

    def read(self, record: Record) -> Telemetry:
        download = parse(record.whole(), _Download)
        traces = [download] if download.data is None else download.data
        if any(trace.spans is None for trace in traces):
            raise DecodeError("Jaeger's JSON holds no trace")
        spans = grouped(_placed(span, trace) for trace in traces for span in trace.spans or ())
        return Telemetry(spans, loss="Jaeger's answer lists errors, so traces are missing" if download.errors else "")


def _placed(span: _Span, trace: _Trace) -> Placed:
    process = span.process or (trace.processes or {}).get(span.process_id)
    tags = {tag.key: tag.value for tag in span.tags or ()}
    resource = resource_of({tag.key: tag.value for tag in (process and process.tags) or ()})
    return process and process.service, scope_in(tags), resource, _span(span, tags)


def _span(span: _Span, tags: dict[str, Plain]) -> JsonSpan:
    # Jaeger may drop an id's leading zeros.
    trace = span.trace.zfill(32)
    references = span.references or []
    parent = next((ref for ref in references if ref.kind == "CHILD_OF" and ref.trace.zfill(32) == trace), None)
    failed = tags.get("otel.status_code") == "ERROR" or tags.get("error") in (True, "true")
    return JsonSpan(
        trace_id=trace,
        span_id=span.span.zfill(16),
        parent_span_id=parent.span.zfill(16) if parent else None,
        name=span.name,
        start_time_unix_nano=round(span.start) * 1000,
        end_time_unix_nano=round(span.start + span.duration) * 1000,
        attributes=_attributes(span.tags),
        status=failure(tags.get("otel.status_description")) if failed else None,
        events=[_event(log) for log in span.logs or ()],
        links=[Link(ref.span.zfill(16)) for ref in references if ref is not parent],
    )


def _event(log: _Log) -> SpanEvent:
    name = next((name_of(tag.value) for tag in log.fields or () if tag.key == "event"), "")
    return SpanEvent(name, _attributes(log.fields))


def _attributes(tags: list[_Tag] | None) -> list[KeyValue]:
    return [
        KeyValue(tag.key, AnyValue(tag.value) if type(tag.value) is str else AnyValue.of(tag.value))
        for tag in tags or ()
    ]
