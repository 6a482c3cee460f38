"""The settings that the user gives, as changes on top of those that the service ran with."""

from collections.abc import Collection, Iterator
from typing import Any

from msgspec import Struct, structs

from engine.inputs import Configuration
from engine.rules import Limits, Rules
from loopsight.tune.edits import Edit, Scope, edited, plain, rules_of


class Changed(Struct, frozen=True):
    setting: str
    scope: Scope
    name: str | None
    before: Any
    after: Any


def overlaid(
    present: Configuration, given: Configuration, names: Collection[str]
) -> tuple[Configuration, list[Changed]]:
    """Of the general settings in `given`, only those in `names` were given. Also returns what really differs."""
    new, changes = present, []
    for edit in _edits(given, names):
        service, agent = (edit.name if edit.scope == scope else "" for scope in ("service", "agent"))
        before, new = getattr(rules_of(new, service, agent), edit.setting), edited(new, [edit])
        after = getattr(rules_of(new, service, agent), edit.setting)
        if before != after:
            changes.append(Changed(edit.setting, edit.scope, edit.name or None, plain(before), plain(after)))
    for name in Limits.__struct_fields__:
        if name in names and (before := getattr(new.limits, name)) != (after := getattr(given.limits, name)):
            new = structs.replace(new, limits=structs.replace(new.limits, **{name: after}))
            changes.append(Changed(name, "all", None, before, after))
    return new, changes


def _edits(given: Configuration, names: Collection[str]) -> Iterator[Edit]:
    yield from (Edit(name, getattr(given.rules, name), "all") for name in Rules.__struct_fields__ if name in names)
    for name, own in given.services.items():
        yield from (Edit(setting, value, "service", name) for setting, value in own.items())
    for name, own in given.agents.items():
        yield from (Edit(setting, value, "agent", name) for setting, value in own.items())
