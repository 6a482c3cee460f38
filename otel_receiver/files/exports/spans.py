"""What the readers share when they build spans."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Annotated, Any

from msgspec import Meta
from xxhash import xxh3_128_hexdigest

from otel_receiver.decode import Batch, DecodeError, Group, JsonSpan, Plain, key_values
from otel_receiver.decode.model import Attribute, Span
from otel_receiver.decode.otlp_json import Status
from otel_receiver.decode.values import UNKNOWN_SERVICE
from otel_receiver.scalars import name_of, time_of

Microseconds = Annotated[float, Meta(ge=0, le=2**53)]
"""Grafana works them out from milliseconds, so its downloads have fractions."""
Resource = Sequence[Attribute]
Placed = tuple[object, object, Resource, JsonSpan]
"""A span after its service, its instrumentation scope and its resource, as the export names them."""
_ERROR = 2
_HEX = re.compile("[0-9a-f]{0,32}")


def grouped(spans: Iterable[Placed]) -> Batch:
    return in_groups(
        (name_of(service) or UNKNOWN_SERVICE, name_of(scope), resource, span.as_span())
        for service, scope, resource, span in spans
    )


def in_groups(spans: Iterable[tuple[str, str, Resource, Span]]) -> Batch:
    groups: dict[tuple[str, str, int], tuple[Resource, list[Span]]] = {}
    for service, scope, resource, span in spans:
        groups.setdefault((service, scope, id(resource)), (resource, []))[1].append(span)
    return [Group(service, scope, group, resource) for (service, scope, _), (resource, group) in groups.items()]


def resource_of(attributes: Mapping[str, object]) -> Resource:
    """Equal ones are one object, so that their spans stay in one group."""
    return _resource(tuple([pair for pair in attributes.items() if isinstance(pair[1], str | int | float)]))


@lru_cache(maxsize=64)
def _resource(pairs: tuple[tuple[str, Any], ...]) -> Resource:
    return key_values(dict(pairs))


def scope_in(tags: Mapping[str, Plain]) -> Plain:
    """Formats that have no place for the scope keep it in a tag."""
    return tags.get("otel.scope.name") or tags.get("otel.library.name")


def failure(description: object) -> Status:
    return Status(_ERROR, description if isinstance(description, str) else None)


def nanoseconds_of(stamp: object) -> int | None:
    if not stamp:
        return None
    if seconds := time_of(stamp):
        return round(seconds * 1e6) * 1000
    raise DecodeError("a time is not in ISO 8601 or epoch time")


def id_of(id: str) -> str:
    """In hex. A UUID keeps its digits, so that its owner can find it again."""
    digits = id.lower().removeprefix("0x").replace("-", "")
    return digits if _HEX.fullmatch(digits) else xxh3_128_hexdigest(id.encode(errors="replace"))
