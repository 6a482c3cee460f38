"""A change to one setting in one scope: what it makes of a configuration, and how a config file says it."""

from collections.abc import Iterable, Iterator, Sequence
from math import inf
from typing import Any, Literal

from msgspec import Struct, structs, to_builtins

from engine.inputs import Configuration
from engine.rules import RuleBook, Rules

Scope = Literal["agent", "service", "all"]

_TABLES = {"agent": "agents", "service": "services"}


class Edit(Struct, frozen=True):
    setting: str
    value: Any
    """All of it: a list keeps what it held."""
    scope: Scope
    name: str = ""
    """Of the agent or the service."""


def rules_of(configuration: Configuration, service: str = "", agent: str = "") -> Rules:
    book = RuleBook()
    book.replace(configuration.rules.changed(configuration.changed), configuration.services, configuration.agents)
    return book.of(service, agent)


def edited(configuration: Configuration, edits: Iterable[Edit]) -> Configuration:
    for edit in edits:
        own, fields = {edit.setting: edit.value}, dict[str, Any]()
        if edit.scope == "all":
            fields["rules"] = configuration.rules.changed(own)
            fields["changed"] = {name: value for name, value in configuration.changed.items() if name not in own}
        else:
            table = getattr(configuration, _TABLES[edit.scope])
            fields[_TABLES[edit.scope]] = table | {edit.name: table.get(edit.name, {}) | own}
        configuration = structs.replace(configuration, **fields)
    return configuration


def snippet(configuration: Configuration, edits: Sequence[Edit]) -> str:
    """Each top-level key that the edits touch, whole, so that it takes the place of the one in the user's file."""
    import yaml  # It is slow to import, and few runs need it.

    after, document = edited(configuration, edits), {}
    for edit in edits:
        if edit.scope == "all":
            document[edit.setting] = plain(edit.value)
        else:
            table = getattr(after, _TABLES[edit.scope])
            document[_TABLES[edit.scope]] = {
                name: {setting: plain(value) for setting, value in own.items()} for name, own in table.items()
            }
    readable = all(text.isprintable() for text in _texts(document))
    return yaml.safe_dump(document, default_flow_style=None, sort_keys=False, allow_unicode=readable, width=inf)


def plain(value: object) -> Any:
    """A setting's value as a config file has it, where an agent that calls itself is a loop of two."""
    if not isinstance(value, tuple | list):
        return to_builtins(value)
    return [item if isinstance(item, str) else sorted(item) * (2 if len(item) == 1 else 1) for item in value]


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in (*value, *value.values()) if isinstance(value, dict) else value:
            yield from _texts(item)
