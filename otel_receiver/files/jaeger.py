"""The JSON that Jaeger's "Download JSON" button and its `/api/traces` give."""

from collections.abc import Iterable, Iterator
from typing import Annotated, Any

from msgspec import Meta, Raw, Struct, field

from otel_receiver.decode import Batch, DecodeError, Group, JsonSpan, Plain, parse
from otel_receiver.decode.otlp_json import AnyValue, HexId, KeyValue, Link, SpanEvent, Status
from otel_receiver.decode.values import UNKNOWN_SERVICE
from otel_receiver.files.records import Record, parts
from otel_receiver.scalars import name_of

_ERROR = 2
_Microseconds = Annotated[int, Meta(ge=0, le=2**53)]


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


class _Span(Struct, gc=False):
    trace: HexId = field(name="traceID")
    span: HexId = field(name="spanID")
    start: _Microseconds = field(name="startTime")
    duration: _Microseconds = 0
    name: str = field(name="operationName", default="")
    references: list[_Reference] | None = None
    tags: list[_Tag] | None = None
    logs: list[_Log] | None = None
    process_id: str = field(name="processID", default="")
    process: _Process | None = None


class _Trace(Struct):
    spans: list[_Span] | None = None
    processes: dict[str, _Process] | None = None


class _Download(Struct):
    data: list[Raw] | None = None


def traces_of(records: Iterable[Record]) -> Iterator[Record]:
    """Splits each download into its traces, so that one is decoded at a time and a bad one costs no other."""
    for record in records:
        try:
            traces = parse(record[1], _Download).data
        except DecodeError:
            traces = None
        yield from parts(record, traces) if traces else [record]


def batch_of(text: bytes) -> Batch:
    trace = parse(text, _Trace)
    if trace.spans is None:
        raise DecodeError("Jaeger's JSON holds no trace")
    groups: dict[tuple[str, str], list[JsonSpan]] = {}
    for span in trace.spans:
        process = span.process or (trace.processes or {}).get(span.process_id)
        tags = {tag.key: tag.value for tag in span.tags or ()}
        scope = name_of(tags.get("otel.scope.name") or tags.get("otel.library.name"))
        service = name_of(process and process.service) or UNKNOWN_SERVICE
        groups.setdefault((service, scope), []).append(_span(span, tags))
    return [Group(service, scope, map(JsonSpan.as_span, spans)) for (service, scope), spans in groups.items()]


def _span(span: _Span, tags: dict[str, Plain]) -> JsonSpan:
    # Jaeger may drop an id's leading zeros.
    trace = span.trace.zfill(32)
    references = span.references or []
    parent = next((ref for ref in references if ref.kind == "CHILD_OF" and ref.trace.zfill(32) == trace), None)
    failed = tags.get("otel.status_code") == "ERROR" or tags.get("error") in (True, "true")
    description = tags.get("otel.status_description")
    return JsonSpan(
        trace_id=trace,
        span_id=span.span.zfill(16),
        parent_span_id=parent.span.zfill(16) if parent else None,
        name=span.name,
        start_time_unix_nano=span.start * 1000,
        end_time_unix_nano=(span.start + span.duration) * 1000,
        attributes=_attributes(span.tags),
        status=Status(_ERROR, description if isinstance(description, str) else None) if failed else None,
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
