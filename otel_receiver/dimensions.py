"""Reads dimensions from a resource, and from the attributes of a span or a log record."""

from collections.abc import Iterable, Mapping, Sequence

from engine.dimension_keys import DimensionKeys
from engine.steps import Dimensions
from otel_receiver.decode.model import Attribute, Plain, Value
from otel_receiver.decode.values import plain


def of_resource(keys: DimensionKeys, resource: Iterable[Attribute]) -> Dimensions:
    wanted = keys.keys
    return keys.of({key: _scalar(pair.value) for pair in resource if (key := pair.key) in wanted})


def of_record(keys: DimensionKeys, positions: Mapping[str, int], values: Sequence[Value | None]) -> Dimensions:
    if positions.keys().isdisjoint(keys.keys):
        return ()
    return keys.read(positions, lambda key: _scalar(values[positions[key]]))


def _scalar(value: Value | None) -> Plain:
    try:
        return plain(value)
    except RecursionError:
        return None
