"""OTLP logs in either encoding, decoded to records with the same field names."""

from collections.abc import Iterable, Sequence

from msgspec import Raw, Struct, field

from otel_receiver.decode import Encoding, decode_json, service_of
from otel_receiver.decode.keys import Keys
from otel_receiver.decode.model import Attribute, Value
from otel_receiver.decode.otlp_json import (
    AnyValue,
    Id,
    KeyValue,
    Message,
    Nanoseconds,
    Resource,
    Scope,
    as_hex,
    refuse_snake_case,
)
from otel_receiver.decode.otlp_protobuf import Request, RequestType
from otel_receiver.decode.values import as_text

_INSTANCE = "service.instance.id"


class LogRecord(Message):
    time_unix_nano: Nanoseconds | None = None
    observed_time_unix_nano: Nanoseconds | None = None
    event_name: str | None = None
    body: AnyValue | None = None
    attributes: list[KeyValue] | None = None
    trace_id: Id | None = None
    span_id: Id | None = None


class _ScopeLogs(Message):
    scope: Scope | None = None
    log_records: list[LogRecord] | None = None


class _ResourceLogs(Message):
    resource: Resource | None = None
    scope_logs: list[_ScopeLogs] | None = None


class _JsonRequest(Message):
    resource_logs: list[_ResourceLogs] | None = None
    misspelt: Raw = field(name="resource_logs", default=Raw())

    def __post_init__(self) -> None:
        refuse_snake_case(self.misspelt)


_PROTOBUF = RequestType(
    "logs",
    {
        1: "fixed64 time_unix_nano",
        5: "AnyValue body",
        6: "Columns attributes",
        9: "bytes trace_id",
        10: "bytes span_id",
        11: "fixed64 observed_time_unix_nano",
        12: "string event_name",
    },
)

Records = Iterable[tuple[LogRecord, Keys, Sequence[Value | None]]]
"""Each with the keys and the values of its attributes. In protobuf its ids are bytes."""
_Resources = Iterable[tuple[Sequence[Attribute], Iterable[tuple[Scope | None, Records]]]]


class LogGroup(Struct):
    """The records of one instrumentation scope in one process. They can be read once."""

    service: str
    instance: object
    scope: str
    records: Records
    resource: Sequence[Attribute] = ()


def decode_logs(body: bytes, encoding: Encoding) -> list[LogGroup]:
    resources: _Resources = _json_resources(body) if encoding == "json" else Request(body, _PROTOBUF).resources()
    groups = []
    for pairs, scopes in resources:
        service = service_of(pairs)
        instance = next((pair.value.string_value for pair in pairs if pair.key == _INSTANCE and pair.value), None)
        groups += [
            LogGroup(service, instance, as_text(scope.name) if scope else "", each, pairs) for scope, each in scopes
        ]
    return groups


def _json_resources(body: bytes) -> _Resources:
    for each in decode_json(body, _JsonRequest).resource_logs or ():
        scopes = [(logs.scope, json_records(logs.log_records or ())) for logs in each.scope_logs or ()]
        yield (each.resource.attributes if each.resource else None) or (), scopes


def json_records(records: Iterable[LogRecord]) -> Records:
    for record in records:
        if record.trace_id or record.span_id:
            record.trace_id, record.span_id = as_hex(record.trace_id), as_hex(record.span_id)
        pairs = record.attributes or ()
        yield record, tuple([pair.key or "" for pair in pairs]), [pair.value for pair in pairs]
