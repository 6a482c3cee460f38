"""What someone has called a false alarm raises no new one in that conversation, or the next step would undo it."""

from engine.alerting.covering import concerns
from engine.alerting.incident import WHOLE_INCIDENTS
from engine.failure_classes import CAUSE
from engine.findings import Finding
from engine.state.conversation import Subject

EXCUSED_SECONDS = 86_400


def is_excused(finding: Finding, subject: Subject, now: float) -> bool:
    """Budgets never are, nor is a ceiling or a loop of other tools that was not itself dismissed."""
    return not finding.failure_class.cumulative and any(
        _is_same_trouble(finding, alert.finding) or _comes_with(finding, alert.finding)
        for incident in subject.incidents[-WHOLE_INCIDENTS:]
        if incident.dismissed and now - incident.dismissed < EXCUSED_SECONDS
        for alert in incident.alerts.values()
    )


def _is_same_trouble(finding: Finding, dismissed: Finding) -> bool:
    kind = finding.failure_class
    return (
        dismissed.trigger.failure_class in (kind.name, kind.same_trouble_as)
        and finding.key[1:] == dismissed.key[1:]
        and finding.trigger.stuck == dismissed.trigger.stuck
        and (not finding.trigger.stuck or set(dismissed.tools).issuperset(finding.tools))
    )


def _comes_with(finding: Finding, dismissed: Finding) -> bool:
    is_symptom = finding.trigger.stuck and (bool(dismissed.tangle) or finding.failure_class.rank < CAUSE)
    return is_symptom and not finding.enforced and concerns(dismissed, finding)
