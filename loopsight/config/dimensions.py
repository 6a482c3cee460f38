"""Reads and checks the settings that name dimensions."""

import re
from collections.abc import Collection, Iterable

from engine.rules import DIMENSION_BUDGETS, Rules
from exporters.silences import LABELS

Attributes = dict[str, tuple[str, ...]]

MAX_DIMENSIONS = 10
"""Besides the default ones. Each multiplies the rows of spend that the history keeps."""
ANY_VALUE = "*"

_GROUPINGS = ("service", "agent", "model", "hour", "day", "conversation")
_PARAMETERS = ("q", "id", "ids", "all", "by", "since", "until", "sort", "order", "limit", "cursor", "state")
RESERVED = frozenset((*_GROUPINGS, *_PARAMETERS, *LABELS))
_NAME = re.compile(r"[\w./-]{1,64}")


def attributes_of(entries: Iterable[str], defaults: Attributes) -> Attributes:
    """Raises ValueError."""
    named: Attributes = {}
    for entry in entries:
        name, has_key, key = (part.strip() for part in entry.partition("="))
        key = key if has_key else name
        if not (name and key) or "=" in key:
            raise ValueError(f"dimensions: {entry!r:.60} is not KEY or NAME=KEY")
        if not _NAME.fullmatch(name):
            raise ValueError(
                f"dimensions: the name {name!r:.60} is not up to 64 letters, digits and . / - _; use NAME=KEY"
            )
        if name in RESERVED:
            raise ValueError(
                f"dimensions: the name {name} means something else in the API; use another, as in my_{name}={key:.60}"
            )
        named[name] = tuple(dict.fromkeys((*named.get(name, ()), key)))
    if len(named.keys() - defaults) > MAX_DIMENSIONS:
        raise ValueError(f"dimensions: there may be at most {MAX_DIMENSIONS} beside version and environment")
    return defaults | named


def check_budgets(rules: Rules, dimensions: Collection[str]) -> None:
    """Raises ValueError."""
    if unknown := rules.budgeted_dimensions.difference(dimensions):
        raise ValueError(
            f"a budget is set for {min(unknown)!r:.60}, which is not a dimension: "
            f"add it with --dimensions NAME=KEY (a running service needs a restart for that), "
            f"or use one of {', '.join(dimensions)}"
        )


def entries_of(setting: str, value: object) -> object:
    """Turns a config file's mappings into entries as a flag has them. Anything else is left to be refused."""
    if isinstance(value, list):
        found = (entries_of(setting, each) for each in value)
        return [entry for each in found for entry in (each if isinstance(each, list) else [each])]
    if not isinstance(value, dict):
        return value
    entries = []
    for name, given in value.items():
        if setting in DIMENSION_BUDGETS and isinstance(given, dict):
            entries += [f"{name}{'' if of == ANY_VALUE else f':{of}'}={amount}" for of, amount in given.items()]
        elif setting in DIMENSION_BUDGETS or isinstance(given, str):
            entries.append(f"{name}={given}")
        elif isinstance(given, list) and given and all(isinstance(key, str) for key in given):
            entries += [f"{name}={key}" for key in given]
        elif given is None:
            entries.append(name)
        else:
            return value
    return entries
