"""JSON that need not be OTLP."""

from collections.abc import Mapping
from typing import TypeVar

from msgspec import Raw

from otel_receiver.decode.otlp_json import decode_json

T = TypeVar("T")
Fields = Mapping[str, Raw]


def parse(text: bytes, shape: type[T]) -> T:
    return decode_json(text, shape, "JSON")


def fields_of(text: bytes) -> Fields:
    return parse(text, dict[str, Raw])
