"""A comparison in one line."""

from collections.abc import Iterator
from statistics import median

from exporters.pages.formats import counted, duration
from exporters.text import dollars
from loopsight.tune.comparison import Comparison, Difference


def verdict(comparison: Comparison) -> str:
    effects = list(_effects(comparison))
    if not effects:
        return f"No change: {counted(comparison.unchanged, 'incident')} would stay the same, and none would come."
    return f"{_opinion(comparison)}: {'; '.join(effects)}."


def shift(seconds: float) -> str:
    return f"{duration(abs(seconds)) if abs(seconds) >= 1 else 'under 1 s'} {'later' if seconds > 0 else 'earlier'}"


def _opinion(comparison: Comparison) -> str:
    if any(each.acknowledged and not each.dismissed for each in comparison.go):
        return "Risky"
    if comparison.go and comparison.come:
        return "Mixed"
    if comparison.go:
        return "Better" if all(each.dismissed for each in comparison.go) else "Quieter"
    return "Louder" if comparison.come else "The same incidents"


def _effects(comparison: Comparison) -> Iterator[str]:
    for differences, verb in ((comparison.go, "go"), (comparison.come, "come")):
        if differences:
            yield f"{counted(len(differences), 'incident')} would {verb}{_makeup(differences)}"
    changes = [(each.before, each.after) for each in comparison.change if each.before and each.after]
    for count, what in (
        (sum(old.severity != new.severity for old, new in changes), "change severity"),
        (sum(new.stopped > old.stopped for old, new in changes), "be stopped"),
        (sum(new.stopped < old.stopped for old, new in changes), "no longer be stopped"),
    ):
        if count:
            yield f"{count:,} would {what}"
    shifts = [each.later_seconds or 0.0 for each in (*comparison.change, *comparison.move)]
    for some in ([each for each in shifts if each > 0], [each for each in shifts if each < 0]):
        if some:
            yield f"{len(some):,} would fire {shift(median(some))}{' (median)' if len(some) > 1 else ''}"


def _makeup(differences: list[Difference]) -> str:
    others = [each for each in differences if not each.dismissed]
    dismissed, acknowledged = len(differences) - len(others), sum(each.acknowledged for each in others)
    waste = sum(each.wasted_usd for each in others)
    parts = (
        dismissed and f"{dismissed:,} dismissed",
        acknowledged and f"{acknowledged:,} acknowledged",
        waste and f"{dollars(waste)} of waste",
    )
    return f" ({', '.join(part for part in parts if isinstance(part, str))})" if any(parts) else ""
