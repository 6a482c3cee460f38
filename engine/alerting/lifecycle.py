"""The life cycle of alerts: findings fire, escalate and keep them open; quiet resolves them.

    state      finding                                    change
    none       any                                        fired
    open       more severe                                escalated
    critical   count has doubled and grown by 30          repeated
    open       none for `resolve_after`, or three paces   resolved
    open       one that begins the next incident          resolved
    resolved   any                                        fired, as a regression

Notices go the same way outside any incident, and are forgotten when they resolve.
"""

from collections.abc import Callable, Mapping
from copy import copy

from engine.alerting.changes import Change, ChangeKind, Trip, states_of
from engine.alerting.incident import Alert, Incident, importance
from engine.alerting.incidents import Incidents
from engine.failure_classes import FAILURE_CLASSES
from engine.findings import CRITICAL, NOTICE, Finding
from engine.rules import RuleBook, Rules
from engine.state.conversation import Conversation, Subject
from engine.state.ledger import Ledger
from engine.state.timers import Timers

MAX_ALERTS_ON_EDGES = 1000
MAX_ALERTS = 2 * MAX_ALERTS_ON_EDGES
"""The rest is room that no number of noisy edges can take from a cycle."""
REPEAT_AFTER = 30
PACES_TO_RESOLVE = 3
MAX_PATIENCE = 3 * 3600.0

_PER_EDGE = frozenset(name for name, each in FAILURE_CLASSES.items() if each.per_edge)
_COUNTED = frozenset(name for name, each in FAILURE_CLASSES.items() if each.counts_repeats)


class Lifecycle:
    def __init__(
        self,
        incidents: Incidents,
        timers: Timers,
        ledger: Ledger,
        rules: RuleBook,
        trips: Mapping[str, Trip],
        consider_trip: Callable[[Subject, Alert, float, Rules], None],
    ) -> None:
        self._consider_trip = consider_trip
        self.changes: list[Change] = []
        self._incidents = incidents
        self._timers = timers
        self._ledger = ledger
        self._trips = trips
        self._rules = rules

    def report(self, subject: Subject, finding: Finding, now: float, rules: Rules) -> None:
        severity, stretch = finding.severity, subject.stretch.number
        incident: Incident | None = None
        if severity == NOTICE:
            table = subject.notices
        else:
            incident = subject.incidents[-1] if subject.incidents else None
            if incident is None or incident.stuck_in != stretch:
                incident = self.incident_for(subject, finding, now, rules)
            table = incident.alerts
        alert = table.get(finding.key)
        kind: ChangeKind | None = None
        if alert is None:
            if len(table) >= (MAX_ALERTS_ON_EDGES if finding.key[0] in _PER_EDGE and finding.key[1:] else MAX_ALERTS):
                self._ledger.count_eviction("alerts")
                return
            alert = table[finding.key] = Alert(
                finding, severity, 0, now, now, finding.count, incident.id if incident else ""
            )
            kind = "fired"
        elif severity == alert.level:
            if finding.key[0] in _COUNTED and finding.count >= 2 * alert.announced_count and _has_grown(alert, finding):
                kind = "repeated"
        elif not alert.level:
            alert.patience = PACES_TO_RESOLVE * (now - alert.detected) if alert.stretch == stretch else 0.0
            alert.regression, kind = True, "fired"
        elif severity > alert.level:
            kind = "escalated"
        elif finding.trigger.name != alert.finding.trigger.name:
            # A milder sign of the same failure keeps the alert open, but does not replace its cause.
            finding = alert.finding
        alert.finding, alert.detected = finding, now
        if kind or alert.stretch != stretch:
            self._locate(alert, subject, incident)
            if kind:
                self._announce(kind, alert, subject, incident, now, rules)
        if severity > NOTICE and (rules.prevent or rules.prevent_cyclic_delegation):
            self._consider_trip(subject, alert, now, rules)

    def incident_for(self, subject: Subject, finding: Finding | None, now: float, rules: Rules) -> Incident:
        incident = self._incidents.current(subject, finding)
        if incident is None:
            last = subject.incidents[-1] if subject.level else None
            # A budget that is still exceeded has not resolved, so its alert moves on.
            going_on = [alert for alert in last.open_alerts() if alert.finding.failure_class.cumulative] if last else []
            if last:
                for alert in going_on:
                    alert.spent = last.spent_by(last.alerts.pop(alert.finding.key))
                self._resolve(subject, last.open_alerts(), now, rules)
            incident = self._incidents.begin(subject, now)
            incident.alerts = {alert.finding.key: alert for alert in going_on}
            incident.level = max((alert.level for alert in going_on), default=0)
        return incident

    def resolve_quiet(self, subject: Subject, now: float, rules: Rules) -> list[Alert]:
        """Returns the alerts, notices aside, that it resolved."""
        for notice in self._quiet(subject, list(subject.notices.values()), now):
            del subject.notices[notice.finding.key]
        quiet = self._quiet(subject, subject.incidents[-1].open_alerts(), now) if subject.level else []
        if quiet:
            self._resolve(subject, quiet, now, rules)
        return quiet

    def resolve_all(self, subject: Subject, now: float, rules: Rules) -> None:
        if subject.level:
            self._resolve(subject, subject.incidents[-1].open_alerts(), now, rules)

    def publish(self, kind: ChangeKind, subject: Subject, alert: Alert | None, now: float, rules: Rules) -> None:
        incident = subject.incidents[-1] if alert and alert.severity > NOTICE else None
        state = states_of([alert], subject, incident, now, rules)[0] if alert else None
        trip = copy(self._trips.get(subject.key))
        self.changes.append(
            Change(kind, now, subject.key, subject.id, subject.service, state, subject.level, trip, subject.trace)
        )

    def _quiet(self, subject: Subject, alerts: list[Alert], now: float) -> list[Alert]:
        """Those that have been quiet for long enough. The subject is woken again for the others."""
        call_pace = subject.work.memory.gap if isinstance(subject, Conversation) and subject.stuck else 0.0
        quiet = []
        for alert in alerts:
            patience = min(max(PACES_TO_RESOLVE * (alert.finding.pace or call_pace), alert.patience), MAX_PATIENCE)
            rules = self._rules.of(subject.service, *alert.finding.agents[:1])
            deadline = alert.detected + max(rules.resolve_after, patience)
            if deadline <= now:
                quiet.append(alert)
            else:
                self._timers.wake_at(subject.key, deadline)
        return quiet

    def _resolve(self, subject: Subject, alerts: list[Alert], now: float, rules: Rules) -> None:
        incident = subject.incidents[-1]
        for alert in alerts:
            alert.level, alert.resolved = 0, now
        still_open = incident.open_alerts()
        incident.stuck_alert_open = any(alert.finding.trigger.stuck for alert in still_open)
        alerts = sorted(alerts, key=importance)
        for alert in alerts[:-1]:
            self.publish("resolved", subject, alert, now, rules)
        # The incident is over only with the last of its alerts.
        incident.level = max((alert.level for alert in still_open), default=0)
        for alert in alerts[-1:]:
            self.publish("resolved", subject, alert, now, rules)
        if len(incident.alerts) >= MAX_ALERTS_ON_EDGES:
            self._drop_resolved(incident)

    def _locate(self, alert: Alert, subject: Subject, incident: Incident | None) -> None:
        if incident:
            self._incidents.follow(incident, subject, stuck=alert.finding.trigger.stuck)
        else:
            alert.spent = subject.spent_since_progress()
        alert.trace, alert.span = subject.trace, subject.span
        alert.stretch, alert.last_progress = subject.stretch.number, subject.stretch.began

    def _announce(
        self, kind: ChangeKind, alert: Alert, subject: Subject, incident: Incident | None, now: float, rules: Rules
    ) -> None:
        alert.level = max(alert.level, alert.finding.severity)
        alert.severity = max(alert.severity, alert.level)
        alert.announced_count = alert.finding.count
        if incident:
            incident.level = max(incident.level, alert.level)
        self._timers.wake_at(subject.key, now + rules.resolve_after)
        self.publish(kind, subject, alert, now, rules)

    def _drop_resolved(self, incident: Incident) -> None:
        over = [alert for alert in incident.alerts.values() if not (alert.level or alert.prevented)]
        over.sort(key=lambda alert: not alert.finding.failure_class.per_edge)
        for alert in over[: MAX_ALERTS_ON_EDGES // 2]:
            del incident.alerts[alert.finding.key]
            self._ledger.count_eviction("alerts")


def _has_grown(alert: Alert, finding: Finding) -> bool:
    return finding.severity == CRITICAL and finding.count >= alert.announced_count + REPEAT_AFTER
