"""OTLP/JSON as typed structs. Unknown fields are skipped, and 64-bit integers may be strings or numbers."""

import re
from base64 import urlsafe_b64decode
from collections.abc import Mapping
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta, Struct

from otel_receiver.decode.model import DecodeError, Plain, Span

T = TypeVar("T")
HexId = Annotated[str, Meta(pattern=r"\A[0-9a-fA-F]{0,32}\Z")]
Id = Annotated[str, Meta(pattern=r"(?a)\A(?:[0-9a-fA-F]{0,32}|[\w+/-]{11}=|[\w+/-]{22}==)\Z")]
"""OTLP asks for hex, but protobuf's own JSON mapping, and so Tempo, writes base64."""
Nanoseconds = Annotated[int, Meta(ge=0)]

_PATTERN = re.compile(r"`str` matching regex .*?(?= - at `|$)")
_ESCAPES = re.compile(r"(\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w)|\\ud[89a-f]\w\w", re.IGNORECASE)


class Message(Struct, rename="camel", gc=False):
    """The base of every OTLP/JSON struct. In protobuf's JSON, null stands for any field's default."""


class ArrayValue(Message):
    values: "list[AnyValue] | None" = None


class KeyValueList(Message):
    values: "list[KeyValue] | None" = None


class AnyValue(Message):
    string_value: str | None = None
    int_value: int | None = None
    double_value: float | None = None
    bool_value: bool | None = None
    bytes_value: str | None = None
    array_value: ArrayValue | None = None
    kvlist_value: KeyValueList | None = None

    @classmethod
    def of(cls, value: Plain) -> "AnyValue":
        match value:
            case bool():
                return cls(bool_value=value)
            case int():
                return cls(int_value=value)
            case float():
                return cls(double_value=value)
            case list():
                return cls(array_value=ArrayValue([cls.of(item) for item in value]))
            case dict():
                return cls(kvlist_value=KeyValueList(key_values(value)))
        return cls(value)


class KeyValue(Message):
    key: str | None = None
    value: AnyValue | None = None


class Resource(Message):
    attributes: list[KeyValue] | None = None


class Scope(Message):
    name: str | None = None


class Status(Message):
    code: int | str | None = None
    message: str | None = None


class SpanEvent(Message):
    name: str | None = None
    attributes: list[KeyValue] | None = None


class Link(Message):
    span_id: Id | None = None
    attributes: list[KeyValue] | None = None

    def __post_init__(self) -> None:
        self.span_id = as_hex(self.span_id)


_NO_VALUE = AnyValue()


class JsonSpan(Message):
    """Other formats build these too, with `key_values` for their attributes."""

    trace_id: Id | None = None
    span_id: Id | None = None
    parent_span_id: Id | None = None
    name: str | None = None
    start_time_unix_nano: Nanoseconds | None = None
    end_time_unix_nano: Nanoseconds | None = None
    attributes: list[KeyValue] | None = None
    status: Status | None = None
    events: list[SpanEvent] | None = None
    links: list[Link] | None = None
    dropped_attributes_count: int | None = None

    def as_span(self) -> Span:
        pairs = self.attributes or ()
        keys = tuple([pair.key or "" for pair in pairs])
        values = [pair.value or _NO_VALUE for pair in pairs]
        trace, span, parent = self.trace_id or "", self.span_id or "", self.parent_span_id or ""
        if "=" in span or "=" in trace or "=" in parent:
            trace, span, parent = as_hex(trace), as_hex(span), as_hex(parent)
        return trace.lower(), span.lower(), parent.lower(), keys, values, self


class ScopeSpans(Message):
    scope: Scope | None = None
    spans: list[JsonSpan] | None = None


class ResourceSpans(Message):
    resource: Resource | None = None
    scope_spans: list[ScopeSpans] | None = None


class TracesRequest(Message):
    resource_spans: list[ResourceSpans] | None = None
    misspelt: msgspec.Raw = msgspec.field(name="resource_spans", default=msgspec.Raw())

    def __post_init__(self) -> None:
        refuse_snake_case(self.misspelt)


def refuse_snake_case(field: msgspec.Raw) -> None:
    """Unknown fields are skipped, so such a request would otherwise pass for an empty one."""
    if field:
        raise ValueError("keys must be in lowerCamelCase, such as resourceSpans and resourceLogs")


def as_hex(id: str | None) -> str:
    return urlsafe_b64decode(id).hex() if id and id[-1] == "=" else id or ""


def key_values(values: Mapping[str, Plain]) -> list[KeyValue]:
    return [KeyValue(key, AnyValue.of(value)) for key, value in values.items()]


def decode_json(body: bytes, shape: type[T], called: str = "OTLP/JSON") -> T:
    """Broken text inside a string, as left by cutting an emoji in half, costs that character and not the request."""
    try:
        try:
            return msgspec.json.decode(body, type=shape, strict=False)
        except msgspec.ValidationError:
            raise
        except ValueError:
            text = _ESCAPES.sub(lambda found: found[1] or "\ufffd", body.decode("utf-8-sig", "replace"))
            return msgspec.json.decode(text, type=shape, strict=False)
    except RecursionError:
        raise DecodeError(f"invalid {called}: nested too deeply") from None
    except ValueError as error:
        raise DecodeError(f"invalid {called}: {_PATTERN.sub('an id of 8 or 16 bytes in hex', str(error))}") from None
