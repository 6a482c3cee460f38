"""A trace as a Grafana data frame: the panel inspector's "DataFrame JSON", or an answer of `/api/ds/query`."""

import re
from typing import Annotated, Any

from msgspec import Meta, Struct, ValidationError, convert, field

from otel_receiver.decode import DecodeError, Fields, JsonSpan, key_values, parse
from otel_receiver.decode.otlp_json import KeyValue, Link, SpanEvent
from otel_receiver.files.exports.model import Export, Telemetry
from otel_receiver.files.exports.spans import Placed, failure, grouped, id_of, resource_of, scope_in
from otel_receiver.files.records import Record

_Milliseconds = Annotated[float, Meta(ge=0, le=2**43)]
_ERROR = 2
_PARENT_COLUMN = re.compile(rb'"name"\s*:\s*"parentSpanID"')


class _Column(Struct):
    name: str = ""
    values: list[Any] = []


class _Schema(Struct):
    fields: list[_Column] = []


class _Data(Struct):
    values: list[list[Any]] = []


class _Frame(_Schema):
    """Its values are in its fields, or apart from its schema."""

    schema: _Schema | None = None
    data: _Data = field(default_factory=_Data)


class _Result(Struct):
    frames: list[_Frame] = []


class _Answer(_Frame):
    results: dict[str, _Result] | None = None


class _Tag(Struct):
    key: str
    value: Any = None


class _Log(Struct):
    name: str | None = None
    fields: list[_Tag] | None = None


class _Reference(Struct):
    span: str = field(name="spanID", default="")
    tags: list[_Tag] | None = None


class _Row(Struct, rename="camel"):
    trace: str = field(name="traceID")
    span: str = field(name="spanID")
    start_time: _Milliseconds
    duration: _Milliseconds = 0
    parent: str | None = field(name="parentSpanID", default=None)
    operation_name: str | None = None
    service_name: str | None = None
    service_tags: list[_Tag] | None = None
    instrumentation_library_name: str | None = None
    status_code: int | None = None
    status_message: str | None = None
    tags: list[_Tag] | None = None
    logs: list[_Log] | None = None
    references: list[_Reference] | None = None


class GrafanaFrames(Export):
    @staticmethod
    def recognises(fields: Fields) -> bool:
        return any(_PARENT_COLUMN.search(fields[key]) for key in ("schema", "fields", "results") if key in fields)

    def read(self, record: Record) -> Telemetry:
        answer = parse(record.whole(), _Answer)
        frames = [frame for each in answer.results.values() for frame in each.frames] if answer.results else [answer]
        return Telemetry(grouped(_placed(row) for frame in frames for row in _rows(frame)))


def _rows(frame: _Frame) -> list[_Row]:
    """A frame of another kind, such as the node graph that comes with a trace, has none."""
    names = [column.name for column in (frame.schema or frame).fields]
    if not names:
        raise DecodeError("not a Grafana data frame")
    columns = frame.data.values if frame.schema else [column.values for column in frame.fields]
    try:
        rows = [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
        return convert(rows, list[_Row], strict=False) if "spanID" in names else []
    except ValidationError as error:
        raise DecodeError(f"invalid data frame: {error}") from None
    except ValueError:
        raise DecodeError("invalid data frame: its columns do not line up") from None


def _placed(row: _Row) -> Placed:
    tags = {tag.key: tag.value for tag in row.tags or ()}
    failed = row.status_code == _ERROR or tags.get("error") in (True, "true")
    span = JsonSpan(
        trace_id=id_of(row.trace).zfill(32),
        span_id=id_of(row.span).zfill(16),
        parent_span_id=id_of(row.parent).zfill(16) if row.parent else None,
        name=row.operation_name,
        start_time_unix_nano=round(row.start_time * 1000) * 1000,
        end_time_unix_nano=round((row.start_time + row.duration) * 1000) * 1000,
        attributes=key_values(tags),
        status=failure(row.status_message) if failed else None,
        events=[SpanEvent(log.name, _attributes(log.fields)) for log in row.logs or ()],
        links=[Link(id_of(reference.span), _attributes(reference.tags)) for reference in row.references or ()],
    )
    resource = resource_of({tag.key: tag.value for tag in row.service_tags or ()})
    return row.service_name, row.instrumentation_library_name or scope_in(tags), resource, span


def _attributes(tags: list[_Tag] | None) -> list[KeyValue]:
    return key_values({tag.key: tag.value for tag in tags or ()})
