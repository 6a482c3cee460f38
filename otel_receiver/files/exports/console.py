"""What the Python SDK's console exporters print: spans and log records, among whatever else the program prints."""

import re
from typing import Any

from msgspec import Struct

from otel_receiver.decode import Batch, DecodeError, Fields, JsonSpan, fields_of, key_values, parse
from otel_receiver.decode.otlp_json import AnyValue, Link, SpanEvent
from otel_receiver.decode.values import UNKNOWN_SERVICE
from otel_receiver.files.exports.model import Export, Telemetry, from_python
from otel_receiver.files.exports.scopes import Scopes
from otel_receiver.files.exports.spans import failure, grouped, id_of, nanoseconds_of, resource_of
from otel_receiver.files.records import Record
from otel_receiver.logs.decode import LogGroup, LogRecord, json_records
from otel_receiver.scalars import name_of

_REMAINS = re.compile(rb'"span_id": "0x|\A\{ *\n +"(?:name|body)": ')
"""Shows that broken text was the exporter's, and not the program's own."""


class _Context(Struct, gc=False):
    trace_id: str
    span_id: str


class _Status(Struct, gc=False):
    status_code: str = ""
    description: str | None = None


class _Event(Struct, gc=False):
    name: str = ""
    attributes: dict[str, Any] | None = None


class _Link(Struct, gc=False):
    context: _Context
    attributes: dict[str, Any] | None = None


class _Printed(_Event):
    resource: dict[str, Any] | str | None = None
    instrumentation_scope: _Event | None = None

    @property
    def resource_attributes(self) -> dict[str, Any]:
        """Older versions print the attributes bare, or as Python text."""
        resource = self.resource if isinstance(self.resource, dict) else {}
        attributes = resource.get("attributes", resource)
        return attributes if isinstance(attributes, dict) else {}

    def of_resource(self, key: str) -> str:
        return name_of(self.resource_attributes.get(key))

    @property
    def scope(self) -> str:
        return self.instrumentation_scope.name if self.instrumentation_scope else ""


class _Span(_Printed, kw_only=True):
    context: _Context
    parent_id: str | None = None
    start_time: str | float | None = None
    end_time: str | float | None = None
    status: _Status | None = None
    events: list[_Event] | None = None
    links: list[_Link] | None = None


class _Log(_Printed):
    body: Any = None
    event_name: str | None = None
    timestamp: str | float | None = None
    observed_timestamp: str | float | None = None
    trace_id: str | None = None
    span_id: str | None = None


class Console(Export):
    def __init__(self) -> None:
        self._scopes = Scopes()

    @staticmethod
    def recognises(fields: Fields) -> bool:
        return _is_span(fields) or _is_log(fields)

    def read(self, record: Record) -> Telemetry:
        try:
            fields = fields_of(text := from_python(record))
        except DecodeError:
            if _REMAINS.search(record.text):
                raise
            return Telemetry()
        if _is_span(fields) or fields.keys() >= {"parent_id", "start_time", "resource"}:
            return _span(parse(text, _Span))
        return _log(parse(text, _Log)) if _is_log(fields) else Telemetry()

    def completed(self, spans: Batch) -> Batch:
        return self._scopes.restored(spans)


def _is_span(fields: Fields) -> bool:
    return "name" in fields and b'"span_id"' in bytes(fields.get("context", b""))


def _is_log(fields: Fields) -> bool:
    return fields.keys() >= {"body", "severity_number", "attributes"}


def _span(span: _Span) -> Telemetry:
    status = span.status
    converted = JsonSpan(
        trace_id=id_of(span.context.trace_id),
        span_id=id_of(span.context.span_id),
        parent_span_id=id_of(span.parent_id or ""),
        name=span.name,
        start_time_unix_nano=nanoseconds_of(span.start_time),
        end_time_unix_nano=nanoseconds_of(span.end_time),
        attributes=key_values(span.attributes or {}),
        status=failure(status.description) if status and status.status_code == "ERROR" else None,
        events=[SpanEvent(event.name, key_values(event.attributes or {})) for event in span.events or ()],
        links=[Link(id_of(link.context.span_id), key_values(link.attributes or {})) for link in span.links or ()],
    )
    return Telemetry(
        grouped([(span.of_resource("service.name"), span.scope, resource_of(span.resource_attributes), converted)])
    )


def _log(log: _Log) -> Telemetry:
    record = LogRecord(
        time_unix_nano=nanoseconds_of(log.timestamp),
        observed_time_unix_nano=nanoseconds_of(log.observed_timestamp),
        event_name=log.event_name,
        body=AnyValue.of(log.body),
        attributes=key_values(log.attributes or {}),
        trace_id=id_of(log.trace_id or ""),
        span_id=id_of(log.span_id or ""),
    )
    service, instance = log.of_resource("service.name") or UNKNOWN_SERVICE, log.of_resource("service.instance.id")
    return Telemetry(
        logs=[LogGroup(service, instance, log.scope, json_records([record]), resource_of(log.resource_attributes))]
    )
