"""What one channel has been told. No I/O and no clock; all of it is stored.

An announcement is the difference between a situation and what was delivered, so a restart or an outage
neither repeats nor skips one.
"""

from typing import Literal

from msgspec import Struct

from engine.failure_classes import FAILURE_CLASSES
from engine.views import Trip
from exporters.notify.situation import Cause, Situation

AnnouncementKind = Literal["firing", "escalated", "tripped", "stop_ignored", "resolved", "resumed"]

RETRY_REFUSED_AFTER = 300.0


class Policy(Struct, frozen=True):
    min_level: int
    cooldown: float


class Told(Struct, omit_defaults=True, gc=False):
    level: int = 0
    """Of the incident that the destination believes to be open."""
    incident: int = 1
    causes: tuple[Cause, ...] = ()
    tripped: float = 0.0
    complained: float = 0.0
    cooling: dict[str, tuple[float, int]] = {}
    """For each failure class, when it was last announced and at which severity."""
    refused: float = 0.0
    """When the destination last refused a message about this conversation."""


class Announcement(Struct, frozen=True):
    kind: AnnouncementKind
    situation: Situation
    causes: tuple[Cause, ...]


class History:
    def __init__(self, policy: Policy) -> None:
        self.told: dict[str, Told] = {}
        self._policy = policy

    def review(self, id: str, level: int, trip: Trip | None, now: float) -> bool:
        """Whether the conversation may have news. Forgets one that is over and cooled."""
        told, policy = self.told.get(id) or Told(), self._policy
        if now - told.refused < RETRY_REFUSED_AFTER:
            return False
        if not (level or trip or told.level or told.tripped):
            if all(now - announced >= policy.cooldown for announced, _ in told.cooling.values()):
                self.told.pop(id, None)
            return False
        same_level = level == told.level or (level < policy.min_level and not told.level)
        same_trip = ((trip.time, trip.complained) if trip else (0.0, 0.0)) == (told.tripped, told.complained)
        return not (same_level and same_trip)

    def delivered(self, announcement: Announcement) -> None:
        situation, trip = announcement.situation, announcement.situation.trip
        told = self.told.setdefault(situation.id, Told())
        if announcement.kind == "resumed":
            # Someone let the run go on, and must hear if it fails again.
            told.cooling = {}
        if situation.level:
            told.causes = situation.causes
            told.cooling |= {cause.failure_class: (situation.time, cause.severity) for cause in situation.causes}
        told.level, told.incident, told.refused = situation.level, situation.incident, 0.0
        told.tripped, told.complained = (trip.time, trip.complained) if trip else (0.0, 0.0)

    def forget(self, id: str, incident: int) -> None:
        """The incident was a false alarm, so no more is said of it, and it must not hide a real one."""
        if id in self.told and self.told[id].incident <= incident:
            del self.told[id]

    def refused(self, announcement: Announcement, now: float) -> None:
        if announcement.kind in ("resolved", "resumed"):
            # An incident left open in the record would hide the next one.
            self.delivered(announcement)
        else:
            self.told.setdefault(announcement.situation.id, Told()).refused = now

    def announcement(self, situation: Situation) -> Announcement | None:
        told = self.told.get(situation.id) or Told()
        kind = _kind(situation, told, self._policy)
        if kind is None or _is_unwanted(kind, situation):
            return None
        if situation.level:
            return Announcement(kind, situation, situation.causes)
        # Of all that ever fired in the conversation, only what was announced is being closed.
        latest = {FAILURE_CLASSES[cause.failure_class].same_trouble_as: cause for cause in situation.causes}
        latest |= {cause.failure_class: cause for cause in situation.causes}
        announced = told.causes if told.level or kind != "tripped" else ()
        return Announcement(kind, situation, tuple(latest.get(cause.failure_class, cause) for cause in announced))


def _is_unwanted(kind: AnnouncementKind, situation: Situation) -> bool:
    """The end of what a channel was told of always goes out, or it would stay open there."""
    if kind in ("resolved", "resumed"):
        return False
    return situation.silenced or (situation.acknowledged and kind in ("firing", "escalated"))


def _kind(situation: Situation, told: Told, policy: Policy) -> AnnouncementKind | None:
    trip = situation.trip
    if trip and trip.time != told.tripped:
        return "stop_ignored" if trip.complained else "tripped"
    if trip and trip.complained > told.complained and trip.complained - told.complained >= policy.cooldown:
        return "stop_ignored"
    if told.tripped and not trip:
        return "resumed"
    if told.level and not situation.level:
        return "resolved"
    if told.level and told.incident == situation.incident:
        return "escalated" if situation.level > told.level else None
    for cause in situation.causes if situation.level else ():
        announced, severity = told.cooling.get(cause.failure_class, (0.0, 0))
        is_news = cause.severity > severity or situation.time - announced >= policy.cooldown
        if is_news and cause.severity >= policy.min_level:
            return "firing"
    return None
