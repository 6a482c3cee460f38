"""Which alert explains which. Each failure class declares what it covers.

A cause *explains* what comes with it, and *covers* that unless it is more severe. What is covered is evidence on its
cause, and no alert of its own.
"""

from collections.abc import Iterable, Mapping
from functools import cached_property

from engine.alerting.incident import Alert
from engine.failure_classes import FAILURE_CLASSES, SYMPTOM
from engine.findings import Key

_COVERABLE = frozenset(name for each in FAILURE_CLASSES.values() for name in each.covers)
_PER_EDGE = tuple(name for name, each in FAILURE_CLASSES.items() if each.per_edge)


class Covers:
    """Among the alerts of one incident, at one moment."""

    def __init__(self, alerts: Mapping[Key, Alert]) -> None:
        self._alerts = alerts

    def cause_of(self, alert: Alert) -> Alert | None:
        """The one that covers it, and that nothing covers in turn."""
        cause = next((each for each in self._candidates(alert) if covers(each, alert)), None)
        return cause and (self.cause_of(cause) or cause)

    def open_cause_of(self, alert: Alert) -> Alert | None:
        """The most severe open alert that explains it. While the last one found still does, there is no search."""
        known = self._alerts.get(alert.cause) if alert.cause else None
        if known and known.level and explains(known, alert):
            return known
        causes = (each for each in self._candidates(alert) if each.level and explains(each, alert))
        return max(causes, key=lambda each: (each.level, each.finding.failure_class.rank), default=None)

    def explained_by(self, cause: Alert) -> list[Alert]:
        names = cause.finding.failure_class.covers
        return [each for key, each in self._alerts.items() if key[0] in names and explains(cause, each)]

    def _candidates(self, alert: Alert) -> Iterable[Alert]:
        name, *agents = alert.finding.key
        if name not in _COVERABLE:
            return ()
        if name not in _PER_EDGE:
            return self._alerts.values()
        return [*self._off_edges, *filter(None, (self._alerts.get((other, *agents)) for other in _PER_EDGE))]

    @cached_property
    def _off_edges(self) -> list[Alert]:
        return [alert for key, alert in self._alerts.items() if key[0] not in _PER_EDGE]


def covers(cause: Alert, alert: Alert) -> bool:
    as_severe = cause.severity >= alert.severity and (not cause.level or cause.level >= alert.level)
    return as_severe and explains(cause, alert)


def explains(cause: Alert, alert: Alert) -> bool:
    reason, finding = cause.finding, alert.finding
    if not _concerns(cause, alert) or alert.prevented or finding.enforced:
        return False
    # What went on after its cause had resolved, or was over before that fired, has some other cause.
    if (not cause.level and alert.detected >= cause.resolved) or (not alert.level and 0 < alert.resolved < cause.fired):
        return False
    if as_in_sidecar(cause, alert):
        if finding.trigger.failure_class not in (reason.failure_class.covers_in_sidecar or ()):
            return False
    elif not (reason.trigger.stuck or (reason.tangle and finding.failure_class.covers_in_sidecar is not None)):
        # A ceiling says nothing of why the run spends, though a cycle's does explain the counts of its edges.
        return False
    # Of two that could each explain the other, the greater does and never the reverse.
    return reason.trigger.failure_class not in finding.failure_class.covers or _standing(cause) > _standing(alert)


def as_in_sidecar(*alerts: Alert) -> bool:
    """The sidecar's routes bring no trace. There, the classes that the original has behave as they do in it."""
    return all(not alert.trace and alert.finding.failure_class.covers_in_sidecar is not None for alert in alerts)


def _concerns(cause: Alert, alert: Alert) -> bool:
    """A cycle or an edge accounts for the whole conversation's spending, but for the steps of only its own agents."""
    reason, finding = cause.finding, alert.finding
    kind = finding.failure_class
    if kind.name not in reason.failure_class.covers:
        return False
    if not (kind.per_edge or kind.rank > SYMPTOM):
        return True
    if reason.tangle:
        return reason.tangle.issuperset(finding.agents)
    return not reason.failure_class.per_edge or reason.key[1:] == finding.key[1:]


def _standing(alert: Alert) -> tuple[bool, int, int, float, Key]:
    finding = alert.finding
    severity, tangle = max(alert.severity, finding.severity), finding.tangle or ()
    size = finding.count if tangle else -alert.fired
    return finding.trigger.stuck or bool(tangle), severity, len(tangle), size, finding.key
