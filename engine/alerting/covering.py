"""Which alert explains which. Each failure class declares what it covers."""

from collections.abc import Iterable
from functools import cached_property

from engine.alerting.incident import Alert
from engine.failure_classes import FAILURE_CLASSES
from engine.findings import Finding

_COVERABLE = frozenset(name for each in FAILURE_CLASSES.values() for name in each.covers)


class Covers:
    def __init__(self, alerts: Iterable[Alert]) -> None:
        self._alerts = alerts

    def cause_of(self, alert: Alert) -> Finding | None:
        if alert.prevented or alert.finding.trigger.failure_class not in _COVERABLE:
            return None
        return next((cause.finding for cause in self._causes if _covers(cause, alert)), None)

    @cached_property
    def _causes(self) -> list[Alert]:
        return [alert for alert in self._alerts if alert.finding.tangle]


def _covers(cause: Alert, alert: Alert) -> bool:
    finding, name = alert.finding, alert.finding.trigger.failure_class
    if (
        not (cause.finding.tangle or frozenset()).issuperset(finding.agents)
        or name not in cause.finding.failure_class.covers
    ):
        return False
    # What went on after its cause had resolved, or was over before that fired, has some other cause.
    if (not cause.level and alert.detected >= cause.resolved) or (not alert.level and alert.resolved < cause.fired):
        return False
    if name == cause.finding.trigger.failure_class:
        # Of two in one tangle, the greater covers the other and never the reverse.
        return _rank(cause) > _rank(alert)
    return cause.severity >= alert.severity and (not cause.level or cause.level >= alert.level)


def _rank(alert: Alert) -> tuple[int, int, float, tuple[str, ...]]:
    return alert.severity, len(alert.finding.tangle or ()), alert.finding.count, alert.finding.key
