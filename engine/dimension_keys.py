"""Which attributes become a step's dimensions, and how their values are written. Equal dimensions are one object."""

from collections.abc import Callable, Container, Mapping
from functools import lru_cache

from engine.steps import Dimensions, clip

_OF_A_PROCESS = ("service.", "deployment.")
MAX_SHARED = 4096


class DimensionKeys:
    def __init__(self, attributes: Mapping[str, tuple[str, ...]]) -> None:
        """By the name of each dimension, the attributes that may state it, the preferred one first."""
        self._attributes = sorted(attributes.items())
        self.names = frozenset(attributes)
        self.keys = frozenset(key for keys in attributes.values() for key in keys)
        self.carried = frozenset(name for name, keys in attributes.items() if not keys[0].startswith(_OF_A_PROCESS))
        """The names of those that may describe a conversation, which no default does."""

    def read(self, present: Container[str], value_of: Callable[[str], object]) -> Dimensions:
        found = []
        for name, keys in self._attributes:
            for key in keys:
                if key in present and (text := _as_text(value_of(key))):
                    found.append((name, text))
                    break
        return shared(tuple(found))

    def of(self, attributes: Mapping[str, object]) -> Dimensions:
        return () if self.keys.isdisjoint(attributes) else self.read(attributes, attributes.get)


@lru_cache(maxsize=MAX_SHARED)
def shared(dimensions: Dimensions) -> Dimensions:
    return dimensions


@lru_cache(maxsize=MAX_SHARED)
def merged(weaker: Dimensions, stronger: Dimensions) -> Dimensions:
    return shared(tuple(sorted(dict(weaker + stronger).items())))


@lru_cache(maxsize=MAX_SHARED)
def only(names: frozenset[str], dimensions: Dimensions) -> Dimensions:
    return shared(tuple(pair for pair in dimensions if pair[0] in names))


def _as_text(value: object) -> str:
    """Empty for a list or an object, whose parts nobody named."""
    if isinstance(value, bool):
        return "true" if value else "false"
    return clip(str(value)) if isinstance(value, str | int | float) else ""
