"""Chooses what a page shows of a summary. Every list has a cap, and the templates say what it left out."""

import json
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from msgspec import Struct, to_builtins

from engine.steps import ALL_CONVERSATIONS
from exporters.entries import Entry
from exporters.pages.chart import Chart, spend_chart
from exporters.pages.graph import Drawing, Link, draw, loop_links
from exporters.summary_types import DelegationRow, Incident, Summary

MIN_ALERTS_IN_CARD = 4
MAX_LOOPS_IN_CARD = 3
MAX_LOOPS_DRAWN = 50
MAX_EDGES_CONSIDERED = 3000
VELOCITY_CLASSES = ("token_velocity", "cost_velocity", "tool_chain")


class Caps(Struct, frozen=True):
    cards: int
    """Of each severity."""
    rows: int
    """Of each table, and of alerts in all cards together."""
    json_characters: int


class Card(Struct):
    incident: Incident
    alerts: list[Entry]
    """The likeliest cause first."""
    loops: list[Drawing]
    chart: Chart | None

    @property
    def cause(self) -> Entry | None:
        """A run that was stopped by hand may have none."""
        return self.alerts[0] if self.alerts else None


class LogLine(Struct):
    time: float
    tone: str
    delegation: DelegationRow | None = None
    alert: Entry | None = None


class View:
    def __init__(self, summary: Summary, caps: Caps, *, live: bool) -> None:
        self._summary = summary
        self.caps = caps
        self.delegation_count = sum(edge.count for edge in summary.delegations)
        self.agent_count = len(
            {(edge.service, name) for edge in summary.delegations for name in (edge.source, edge.target)}
            | {(row.service, row.name) for row in summary.agents}
        )
        self.edges = sorted(summary.delegations, key=lambda edge: not (edge.criticals or edge.warnings))
        self._rows = {(edge.service, edge.source, edge.target): edge for edge in self.edges[:MAX_EDGES_CONSIDERED]}
        entries = {entry.event_id: entry for entry in summary.alerts}
        chosen = list(_chosen(summary.incidents, caps.cards, live=live))
        room = max(caps.rows // (len(chosen) or 1), MIN_ALERTS_IN_CARD)
        self.cards = [self._card(one, _alerts_of(one, entries, live=live)[:room]) for one in chosen]
        self.drawings = self._draw()
        drawn = [arrow.link for drawing in self.drawings for arrow in drawing.arrows if arrow.link.count]
        self.drawn_edges, self.drawn_agents = len(drawn), len({agent for link in drawn for agent in link.ends})
        self.chart = spend_chart(summary.spend_curve)
        self.log = self._log()
        self.tools = sorted(summary.tool_calls.items(), key=lambda item: -item[1])
        self.json_entries = list(_as_json(summary.alerts[::-1], caps.json_characters))[::-1]
        self.breach = _breach(summary)

    def _card(self, incident: Incident, alerts: list[Entry]) -> Card:
        cycles = islice(filter(_is_loop, alerts), MAX_LOOPS_IN_CARD)
        loops = [drawing for entry in cycles for drawing in draw([self._loop(entry)])]
        alerted = _alerted(incident) if alerts else None
        chart = spend_chart(incident.spend_curve, incident.last_progress, alerted, stuck=incident.stuck)
        return Card(incident, alerts, loops, chart)

    def _loop(self, entry: Entry, *, in_all_conversations: bool = False) -> list[Link]:
        path, counts = entry.topology.agents_involved, entry.topology.edge_frequency
        hops = zip(path, [*path[1:], path[0]], strict=True)
        links = loop_links(entry.service or "", path, [counts.get(f"{source}->{target}") for source, target in hops])
        for link in links:
            if row := self._rows.get((link.service, link.source, link.target)):
                link.first, link.count = row.first, row.count if in_all_conversations else link.count
        return links

    def _draw(self) -> list[Drawing]:
        cycles = {(e.service, e.coordination_fingerprint): e for card in self.cards for e in card.alerts if _is_loop(e)}
        entries = list(cycles.values())[:MAX_LOOPS_DRAWN]
        loops = [self._loop(entry, in_all_conversations=True) for entry in entries]
        drawn = {link.ends[0] for loop in loops for link in loop}
        folded = {(entry.service or "", agent) for entry in entries for agent in entry.topology.agents_involved} - drawn
        links = [
            Link(e.service, e.source, e.target, e.count, e.first, "alerted" if e.criticals or e.warnings else "")
            for e in self._rows.values()
        ]
        links.sort(key=lambda link: (not link.tone, drawn.isdisjoint(link.ends)))
        return draw(loops, (link for link in links if folded.isdisjoint(link.ends)))

    def _log(self) -> list[LogLine]:
        """A delegation is coloured by its own conversation's alerts, not by another's on the same edge."""
        recent = self._summary.recent_delegations[-self.caps.rows :]
        wanted = {row.conversation_id for row in recent}
        tones: dict[tuple[str | None, str], str] = {}
        for entry in self._summary.alerts:
            for conversation in wanted.intersection((entry.conversation_id, *entry.evidence.conversations)):
                for edge in entry.topology.edge_frequency:
                    if tones.get((conversation, edge)) != "critical":
                        tones[conversation, edge] = entry.severity.lower()
        lines = [LogLine(r.time, tones.get((r.conversation_id, f"{r.source}->{r.target}"), ""), r) for r in recent]
        since = min(row.time for row in recent) if 0 < len(recent) < self.delegation_count else 0
        alerts = [entry for entry in self._summary.alerts[-self.caps.cards :] if entry.timestamp >= since]
        lines += [LogLine(entry.timestamp, entry.severity.lower(), alert=entry) for entry in alerts]
        return sorted(lines, key=lambda line: line.time)


def _chosen(incidents: list[Incident], cap: int, *, live: bool) -> Iterator[Incident]:
    """Each severity has room of its own, so that no filter comes up empty."""

    def urgency(incident: Incident) -> tuple[bool, bool]:
        return live and bool(incident.active or incident.conversation.stop), incident.severity == "CRITICAL"

    shown: Counter[tuple[str | None, bool]] = Counter()
    for incident in sorted(incidents, key=urgency, reverse=True):
        kind = incident.severity, live and incident.conversation.stop is not None
        shown[kind] += 1
        if shown[kind] <= cap:
            yield incident


def _alerts_of(incident: Incident, entries: dict[str, Entry], *, live: bool) -> list[Entry]:
    """While a run goes on, what is wrong now comes before what was wrong earlier."""
    alerts = [entries[id] for id in incident.event_ids]
    return sorted(alerts, key=lambda entry: not entry.active) if live and not incident.conversation.stop else alerts


def _alerted(incident: Incident) -> float:
    """The chart runs on the sender's clock, so an alert on late telemetry is placed by what had been spent."""
    spent = (incident.conversation.usd or 0.0) - (incident.usd_after_alert or 0.0)
    passed = (second + 1 for second, _, usd in incident.spend_curve if incident.usd_after_alert and usd >= spent)
    return min(incident.fired, next(passed, incident.fired))


def _breach(summary: Summary) -> Entry | None:
    """The notice for the calm banner. Beside an incident's banner it would invite a click on the wrong run."""
    if summary.paused or any(incident.active for incident in summary.incidents):
        return None
    stopped = {(row.service, row.id) for row in summary.conversations if row.stop}
    breaches = [
        notice
        for notice in summary.notices
        if notice.failure_class in VELOCITY_CLASSES and (notice.service, notice.conversation_id) not in stopped
    ]
    return min(breaches, key=lambda notice: notice.conversation_id == ALL_CONVERSATIONS, default=None)


def _is_loop(entry: Entry) -> bool:
    return entry.failure_class == "cyclic_delegation" and bool(entry.topology.agents_involved)


def _as_json(entries: list[Entry], room: int) -> Iterator[str]:
    for entry in entries:
        text = json.dumps(to_builtins(entry), indent=2)
        room -= len(text)
        if room < 0:
            return
        yield text
