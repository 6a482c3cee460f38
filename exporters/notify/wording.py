"""Announcements in words. Text from outside goes only into `Part.facts`, which every channel shows literally."""

from collections import Counter
from collections.abc import Sequence
from urllib.parse import quote

from msgspec import Struct

from engine.failure_classes import FAILURE_CLASSES, MANUAL_STOP
from engine.findings import CRITICAL, SEVERITY_NAMES
from exporters.notify.history import Announcement, AnnouncementKind
from exporters.notify.situation import EVERYTHING, Cause, Situation
from exporters.text import LIFTINGS, OUTCOMES, dollars, printable

MAX_OTHER_CAUSES = 2
MAX_EVIDENCE = 4
SEVERITIES = ("info", "warning", "critical")

_COUNTED: dict[AnnouncementKind, str] = {
    "stop_ignored": "still spending after a stop",
    "tripped": "asked to stop",
    "escalated": "escalated",
    "firing": "firing",
    "resolved": "resolved",
    "resumed": "resumed",
}


class Part(Struct, frozen=True):
    """About one incident."""

    title: str
    facts: list[str]
    advice: str = ""
    link: str = ""


class Message(Struct, frozen=True):
    title: str
    severity: str
    time: float
    parts: list[Part]
    """The most urgent first. There are several only in a storm, or where incidents have one cause."""
    details: dict[str, object]
    """For programs."""


def compose(announcements: Sequence[Announcement], now: float, session_id: str, trace_url: str) -> Message:
    announcements = sorted(announcements, key=_urgency, reverse=True)
    parts = [_part(announcement, trace_url) for announcement in announcements]
    incidents = [_details(announcement, part) for announcement, part in zip(announcements, parts, strict=True)]
    title, kind, failure_class = parts[0].title, str(announcements[0].kind), incidents[0]["failure_class"]
    if len(announcements) > 1:
        counts = Counter(announcement.kind for announcement in announcements)
        tally = ", ".join(f"{counts[kind]:,} {words}" for kind, words in _COUNTED.items() if counts[kind])
        title, kind = f"{len(announcements):,} incidents: {tally}", "group"
        first = announcements[0].situation
        if first.cause and all(each.situation.cause == first.cause for each in announcements):
            title = f"{len(announcements):,} incidents with one cause: {tally}"
            parts.insert(0, Part("The cause", [printable(first.cause_title)]))
    details = {"type": failure_class, "event": kind, "session_id": session_id, "incidents": incidents}
    return Message(title, _severity(announcements[0]), now, parts, details)


def trial_message(now: float) -> Message:
    part = Part("Test message from loopsight", ["Incidents will be reported here."])
    return Message(part.title, "info", now, [part], {"type": "test", "event": "test", "incidents": []})


def _urgency(announcement: Announcement) -> tuple[int, float]:
    return SEVERITIES.index(_severity(announcement)), announcement.situation.wasted_usd


def _severity(announcement: Announcement) -> str:
    if announcement.kind in ("resolved", "resumed"):
        return "info"
    return SEVERITY_NAMES[
        CRITICAL if announcement.kind in ("tripped", "stop_ignored") else announcement.situation.level
    ].lower()


def _part(announcement: Announcement, trace_url: str) -> Part:
    situation, causes, trip = announcement.situation, announcement.causes, announcement.situation.trip
    explanation = FAILURE_CLASSES[causes[0].failure_class] if causes else None
    subject = explanation.title if explanation else "All conversations" if situation.id == EVERYTHING else "One run"
    level = SEVERITY_NAMES.get(situation.level, "")
    remedy = causes[0].advice or explanation.remedy if explanation else ""
    how = "by hand" if trip and trip.by_hand else "automatically"
    ending = "The stop stays in force until it is resumed." if trip else OUTCOMES[situation.outcome or "quiet"]
    heading, advice = {
        "firing": (level, remedy),
        "escalated": (f"NOW {level}", remedy),
        "tripped": ("STOP REQUESTED", f"The breaker was tripped {how}. You will hear again if the spending goes on."),
        "stop_ignored": ("STOP IGNORED", "The stop has not reached the agent. End its process another way."),
        "resolved": ("RECOVERED" if situation.outcome == "recovered" else "RESOLVED", ending),
        "resumed": ("RESUMED", LIFTINGS.get(situation.lifting, "")),
    }[announcement.kind]
    facts = [cause.summary for cause in causes[:1]]
    if situation.id != EVERYTHING:
        facts += [_place(situation), _spend(situation)]
    if trip and announcement.kind == "stop_ignored":
        facts.append(f"Since the stop: {_amount(trip.tokens_after, trip.usd_after, situation)}")
    if causes and situation.level:
        facts += [f"Evidence: {sign}" for sign in causes[0].evidence[:MAX_EVIDENCE]]
    facts += [f"Also: {cause.summary}" for cause in causes[1 : 1 + MAX_OTHER_CAUSES]]
    link = ""
    if situation.trace and trace_url:
        # Brackets and bars would end the link early in a chat's markup.
        link = quote(trace_url.replace("{trace_id}", situation.trace), safe="%/:?#@!$&'+,;=")
    elif situation.trace:
        facts.append(f"Trace: {situation.trace}")
    return Part(f"{heading}: {subject}", [printable(fact) for fact in facts if fact], advice, link)


def _place(situation: Situation) -> str:
    place = f"{'Incident' if situation.conversations else 'Conversation'}: {situation.shown_id or situation.id}"
    return f"{place} (service {situation.service})" if situation.service else place


def _spend(situation: Situation) -> str:
    if not (situation.tokens or situation.usd):
        return "Spent: no token usage was reported"
    text = f"Spent: {_amount(situation.tokens, situation.usd, situation)}"
    if situation.wasted_tokens:
        text += f"; {_amount(situation.wasted_tokens, situation.wasted_usd, situation)} since the last progress"
    if situation.level and situation.usd_per_minute:
        text += f"; lately {dollars(situation.usd_per_minute)} a minute"
    return text


def _amount(tokens: int, usd: float, situation: Situation) -> str:
    if not usd:
        return f"{tokens:,} tokens"
    return f"{'at least ' if situation.unpriced else ''}{dollars(usd)} ({tokens:,} tokens)"


def _cause_details(cause: Cause) -> dict[str, object]:
    return {
        "failure_class": cause.failure_class,
        "summary": cause.summary,
        "evidence": cause.evidence,
        "score": round(cause.score, 3) or None,
        "advice": cause.advice or FAILURE_CLASSES[cause.failure_class].remedy,
    }


def _details(announcement: Announcement, part: Part) -> dict[str, object]:
    situation, causes = announcement.situation, announcement.causes
    unknown = situation.unpriced and not situation.usd
    return {
        "event": announcement.kind,
        "severity": _severity(announcement),
        "timestamp": situation.time,
        "failure_class": causes[0].failure_class if causes else MANUAL_STOP,
        "causes": [_cause_details(cause) for cause in causes],
        "outcome": situation.outcome,
        "incident_id": situation.incident_id or None,
        "cause": {"id": situation.cause, "title": situation.cause_title} if situation.cause else None,
        "dimensions": dict(situation.dimensions),
        "conversation_id": situation.shown_id or situation.id or None,
        "conversations": situation.conversations,
        "service": situation.service or None,
        "trace_id": situation.trace or None,
        "trace_url": part.link or None,
        "tokens": situation.tokens,
        "usd": None if unknown else round(situation.usd, 6),
        "wasted_tokens": situation.wasted_tokens,
        "wasted_usd": None if unknown else round(situation.wasted_usd, 6),
        "usd_per_minute": None if unknown else round(situation.usd_per_minute, 6),
    }
