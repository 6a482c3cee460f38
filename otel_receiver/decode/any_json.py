"""JSON that need not be OTLP."""

from collections.abc import Mapping
from typing import TypeVar

from msgspec import Raw

from otel_receiver.decode.model import DecodeError
from otel_receiver.decode.otlp_json import decode_json

T = TypeVar("T")
Fields = Mapping[str, Raw]


def parse(text: bytes, shape: type[T]) -> T:
    """`decode_json`, for JSON that need not be OTLP."""
    try:
        return decode_json(text, shape)
    except DecodeError as error:
        raise DecodeError(str(error).replace("OTLP/JSON", "JSON")) from None


def fields_of(text: bytes) -> Fields:
    return parse(text, dict[str, Raw])
