"""Attribute values of either encoding, as plain Python values."""

from collections.abc import Iterable
from typing import Any

from otel_receiver.decode.model import Attribute, Plain, Value
from otel_receiver.decode.otlp_json import AnyValue
from otel_receiver.scalars import name_of

UNKNOWN_SERVICE = "unknown_service"


def plain(value: Value | None) -> Plain:
    if value is None:
        return None
    if (text := value.string_value) and type(text) is str:
        return text
    kind, held = _held(value)
    if kind == "array_value":
        return [plain(item) for item in (held.values or ())[:]]
    if kind == "kvlist_value":
        return attributes_of(held.values)
    result: Plain = as_text(held) if isinstance(held, bytes) else held
    return result


def attributes_of(pairs: Iterable[Attribute] | None) -> dict[str, Plain]:
    return {as_text(pair.key): plain(pair.value) for pair in pairs or ()}


def as_text(text: str | bytes | None) -> str:
    """Protobuf gives bytes for a string whose UTF-8 is broken."""
    return text if isinstance(text, str) else (text or b"").decode(errors="replace")


def service_of(resource_attributes: Iterable[Attribute] | None) -> str:
    for pair in resource_attributes or ():
        if pair.key == "service.name" and (value := pair.value) is not None and (name := value.string_value):
            return name_of(as_text(name))
    return UNKNOWN_SERVICE


def _held(value: Any) -> tuple[str, Any]:
    if isinstance(value, AnyValue):
        for kind in value.__struct_fields__:
            if (held := getattr(value, kind)) is not None:
                return kind, held
    else:
        for field, held in value.ListFields():
            return field.name, held
    return "", None
