"""The narrowest setting that would have kept an incident quiet, in words and as a piece of a config file."""

from functools import partial
from typing import Any, Literal

from msgspec import Struct

from engine.inputs import Configuration
from loopsight.tune.edits import Edit, Scope, plain, snippet
from loopsight.tune.evidence import Evidence, load_evidence
from loopsight.tune.remedies import LIST_MISSES
from loopsight.tune.search import Applied, OutOfTime, Plan, Search, edits_of
from loopsight.tune.stored import Readable

MAX_NAMES_SHOWN = 4

Outcome = Literal["proven", "unproven", "already_quiet", "no_setting", "steps_gone"]


class Suggestion(Struct, frozen=True):
    """Its texts hold names from outside."""

    outcome: Outcome
    summary: str
    setting: str | None = None
    """With the next three, the first of `changes`."""
    value: Any = None
    scope: Scope | None = None
    name: str | None = None
    changes: tuple[Edit, ...] = ()
    config: str | None = None
    no_longer_caught: str | None = None
    steps_replayed: int = 0


def suggest(database: Readable, id: str, configuration: Configuration) -> Suggestion | None:
    """None for an unknown id. It blocks for up to about a second, and raises what the database's reads raise."""
    evidence = database.read_here(partial(load_evidence, root=database.path.parent, id=id))
    return suggest_from(evidence, configuration) if evidence else None


def suggest_from(evidence: Evidence, configuration: Configuration) -> Suggestion:
    if not evidence.alerts:
        return Suggestion("no_setting", "No setting would have kept it quiet: it was stopped by hand, with no alert.")
    if evidence.is_gone:
        return Suggestion("steps_gone", "Its steps are no longer in the history, so no setting can be tried on them.")
    search, steps = Search(evidence, configuration), len(evidence.steps)
    try:
        plan = search.narrowest()
    except OutOfTime:
        return _unproven(search.unproven(), configuration, "the search for a setting ran out of time", 0)
    if not evidence.is_whole:
        if plan:
            return _unproven(plan, configuration, f"only {steps:,} of its steps could be replayed", steps)
        return _unproven(search.unproven(), configuration, "too few of its steps could be replayed", 0)
    if plan:
        return _offer("proven", plan, configuration, f"A replay of its {steps:,} steps then raises no alert.", steps)
    if plan is not None:
        summary = "A replay of its steps raises no alert under the present settings, so they need no change."
        return Suggestion("already_quiet", summary, steps_replayed=steps)
    is_stall = any(alert.failure_class == "agent_stall" for alert in evidence.alerts)
    why = "the run has not been heard from since" if is_stall else "each one that was tried left an alert"
    return Suggestion("no_setting", f"No setting would have kept it quiet: {why}.", steps_replayed=steps)


def _unproven(plan: Plan | None, configuration: Configuration, why: str, steps: int) -> Suggestion:
    if not plan:
        return Suggestion("no_setting", f"No setting was found: {why}. Try one with `loopsight tune`.")
    return _offer(
        "unproven", plan, configuration, f"This is not proven, since {why}. Try it with `loopsight tune`.", steps
    )


def _offer(outcome: Outcome, plan: Plan, configuration: Configuration, proof: str, steps: int) -> Suggestion:
    edits = edits_of(plan)
    changes = tuple(Edit(edit.setting, plain(edit.value), edit.scope, edit.name) for edit in edits)
    todo, first = ", and ".join(map(_instruction, plan)), changes[0]
    return Suggestion(
        outcome,
        f"{todo[0].upper()}{todo[1:]}. {proof}",
        first.setting,
        first.value,
        first.scope,
        first.name or None,
        changes,
        snippet(configuration, edits),
        " ".join(map(_loss, plan)),
        steps,
    )


def _instruction(applied: Applied) -> str:
    remedy = applied.remedy
    if not remedy.threshold:
        return f"add {remedy.shown} to {remedy.setting} for {_where(applied)}"
    settings = " and ".join(dict.fromkeys(edit.setting for edit in applied.edits))
    return f"raise {settings} to {_value(applied)} for {_where(applied)}"


def _loss(applied: Applied) -> str:
    remedy = applied.remedy
    misses = remedy.threshold.misses if remedy.threshold else LIST_MISSES[remedy.setting]
    return f"For {_where(applied)}, it no longer catches {misses.format(value=_value(applied))}."


def _value(applied: Applied) -> str:
    return applied.remedy.shown or f"{applied.value:,.12g}"


def _where(applied: Applied) -> str:
    scope, names = applied.remedy.scope, applied.remedy.names
    if scope == "all":
        return applied.remedy.entry or "all services"
    more = f" and {len(names) - MAX_NAMES_SHOWN} more" if len(names) > MAX_NAMES_SHOWN else ""
    return f"the {scope}{'s' if len(names) > 1 else ''} {', '.join(names[:MAX_NAMES_SHOWN])}{more}"
