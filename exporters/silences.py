"""Which incidents nobody wants to be told of for a while. Silences have the shape that Alertmanager gives them."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Annotated

from msgspec import Meta, Struct

from engine.failure_classes import MANUAL_STOP
from engine.findings import SEVERITY_NAMES, WARNING
from engine.steps import MAX_NAME_LENGTH
from engine.views import IncidentView
from exporters.causes import shared_cause

LABELS = ("service", "conversation_id", "failure_class", "severity", "agent", "tool", "cause")
"""Each dimension is one as well."""

Labels = Mapping[str, Sequence[str]]


class Matcher(Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    name: str
    value: Annotated[str, Meta(max_length=4 * MAX_NAME_LENGTH)]
    is_regex: bool = False
    is_equal: bool = True

    def __post_init__(self) -> None:
        if self.is_regex:
            _whole_match(self.value)

    def matches(self, labels: Labels) -> bool:
        """A label that is missing is empty. Of several values, such as the agents of a cycle, any one will do."""
        values = labels.get(self.name) or ("",)
        found = any(map(_whole_match(self.value), values)) if self.is_regex else self.value in values
        return found == self.is_equal


class Silence(Struct, frozen=True):
    id: str
    matchers: tuple[Matcher, ...]
    starts: float
    ends: float
    updated: float
    comment: str = ""
    created_by: str = ""

    def state(self, now: float) -> str:
        return "expired" if now >= self.ends else "active" if now >= self.starts else "pending"


def silencing(silences: Sequence[Silence], incident: IncidentView, now: float) -> list[str]:
    """The ids of the silences that keep it quiet. None does unless each of its open alerts is matched by one."""
    active = [silence for silence in silences if silence.state(now) == "active"]
    ids: dict[str, None] = {}
    for labels in _labels_of(incident) if active else ():
        matching = [silence.id for silence in active if all(matcher.matches(labels) for matcher in silence.matchers)]
        if not matching:
            return []
        ids |= dict.fromkeys(matching)
    return list(ids)


@lru_cache(maxsize=1024)
def _whole_match(pattern: str) -> Callable[[str], object]:
    """RE2, as in Alertmanager, since no pattern may hold up the service. Raises ValueError."""
    import re2  # type: ignore[import-untyped]

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options).fullmatch  # type: ignore[no-any-return]
    except re2.error as error:
        raise ValueError(f"the value is no regular expression: {error.args[0].decode(errors='replace')}") from None


def _labels_of(incident: IncidentView) -> list[Labels]:
    conversation, cause = incident.conversation, shared_cause(incident)
    shared: dict[str, Sequence[str]] = {name: (value,) for name, value in conversation.dimensions}
    shared |= {"service": (conversation.service,), "conversation_id": (conversation.id,)}
    shared["cause"] = (cause.id,) if cause else ()
    states = [state for state in incident.alerts if bool(state.alert.level) == bool(incident.head.level)]
    alerts = [state.alert for state in states if not state.covered_by] or [state.alert for state in states]
    return [
        shared
        | {
            "failure_class": (alert.finding.trigger.failure_class, alert.finding.key[0]),
            "severity": _spellings(SEVERITY_NAMES[max(alert.level or alert.severity, WARNING)]),
            "agent": alert.finding.agents,
            "tool": alert.finding.tools,
        }
        for alert in alerts
    ] or [shared | {"failure_class": (MANUAL_STOP,)}]


def _spellings(severity: str) -> tuple[str, str]:
    """Reports write it in capitals, and webhooks do not."""
    return severity, severity.lower()
