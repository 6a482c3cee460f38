"""What the commands print for a person."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from time import monotonic

from engine.failure_classes import FAILURE_CLASSES
from exporters.entries import Entry
from exporters.pages.formats import counted
from exporters.summary_types import Incident, Summary
from exporters.text import OUTCOMES, dollars, printable

MAX_ROWS = 10
MAX_INCIDENTS = 20
MAX_ENTRIES = 6
MAX_EVIDENCE = 6
PROGRESS_SECONDS = {True: 0.5, False: 10.0}
"""By whether standard error is a terminal."""
_STYLES = {"CRITICAL": "bold red", "WARNING": "bold yellow"}

Line = list[tuple[str, str]]
"""Pieces of text, and the style of each."""


@contextmanager
def progress_bar() -> Iterator[Callable[[int, int], None]]:
    """Silent for an input that is soon read."""
    terminal = sys.stderr.isatty()
    shown = started = monotonic()

    def show(done: int, total: int) -> None:
        nonlocal shown
        if monotonic() - shown > PROGRESS_SECONDS[terminal]:
            shown = monotonic()
            share = f" of {total >> 20:,} MB ({done / total:.0%})" if done <= total else " MB"
            print(f"Read {done >> 20:,}{share}", end="\x1b[K\r" if terminal else "\n", file=sys.stderr, flush=True)

    try:
        yield show
    finally:
        if terminal and shown != started:
            print(end="\x1b[K", file=sys.stderr, flush=True)


def print_summary(summary: Summary, *, trial: bool) -> None:
    """A trial ends with what these settings would have saved."""
    from rich.console import Console
    from rich.text import Text

    console = Console(highlight=False, soft_wrap=True)
    for line in _lines(summary, trial):
        console.print(Text.assemble(*((printable(text), style) for text, style in line)))


def _lines(summary: Summary, trial: bool) -> Iterator[Line]:
    tokens = f"{summary.input_tokens:,} input and {summary.output_tokens:,} output tokens"
    calls = f"{counted(summary.llm_calls, 'model call')}, {counted(sum(summary.tool_calls.values()), 'tool call')}"
    conversations = counted(summary.conversation_count, "conversation")
    yield [(f"{conversations}, {calls}, {tokens}, {dollars(summary.usd)}", "bold")]
    if summary.unpriced_models:
        names = ", ".join(name or "(not named)" for name in summary.unpriced_models[:MAX_ROWS])
        yield [(f"Unpriced: {names}. Add rates under `prices:` in a config file.", "yellow")]
    yield from _table("Delegations", [(f"{e.count:,}", f"{e.source} -> {e.target}") for e in summary.delegations])
    spenders = [(dollars(a.usd), f"{a.name or '(not named)'} in {a.service}") for a in summary.agents]
    yield from _table("Spend by agent", spenders)
    yield from _coverage(summary)
    entries = {entry.event_id: entry for entry in summary.alerts}
    incidents = [incident for incident in summary.incidents if incident.event_ids]
    for incident in incidents[:MAX_INCIDENTS]:
        yield from _incident(incident, [entries[id] for id in incident.event_ids])
    yield []
    if len(incidents) > MAX_INCIDENTS:
        yield [(f"{len(incidents) - MAX_INCIDENTS:,} more incidents are not shown; --json lists them all.", "dim")]
    if summary.evicted:
        dropped = ", ".join(f"{count:,} {kind}" for kind, count in summary.evicted.items())
        yield [(f"Dropped to stay within the memory limits: {dropped}.", "dim")]
    if not incidents:
        yield [("No incidents: these settings would have raised none." if trial else "No incidents.", "bold green")]
    elif trial:
        after = [incident.usd_after_alert for incident in incidents if incident.usd_after_alert is not None]
        spent = f"{sum(incident.tokens_after_alert for incident in incidents):,} tokens"
        spent += f", {dollars(sum(after) if after else None)}"
        yield [(f"These settings would have raised {counted(len(incidents), 'incident')}. ", "bold")]
        yield [(f"Spent after they would have fired: {spent}.", "bold")]


def _table(title: str, rows: Sequence[tuple[str, str]]) -> Iterator[Line]:
    if rows:
        yield []
        yield [(title, "bold")]
    for amount, name in rows[:MAX_ROWS]:
        yield [(f"  {amount:>9}  {name}", "")]
    if len(rows) > MAX_ROWS:
        yield [(f"  {'':>9}  and {len(rows) - MAX_ROWS:,} more", "dim")]


def _coverage(summary: Summary) -> Iterator[Line]:
    services = sorted(summary.coverage, key=lambda service: not (service["missing"] and service["dialects"]))
    if services:
        yield []
        yield [("Telemetry", "bold")]
    for service in services[:MAX_ROWS]:
        yield [(f"  {service['service']}: {', '.join(service['dialects']) or 'nothing about agents'}", "")]
        for gap in service["missing"]:
            yield [(f"    missing {gap['what']}: ", "yellow"), (gap["remedy"], "")]
    if len(services) > MAX_ROWS:
        yield [(f"  and {len(services) - MAX_ROWS:,} more services", "dim")]


def _incident(incident: Incident, entries: list[Entry]) -> Iterator[Line]:
    cause, where = entries[0], incident.conversation
    explanation = FAILURE_CLASSES[cause.failure_class]
    severity = incident.severity or cause.severity
    yield []
    yield [(severity, _STYLES[severity]), (f" {explanation.title}", "bold"), (f"  {where.service} {where.id}", "dim")]
    for entry in entries[:MAX_ENTRIES]:
        yield [(f"  {entry.failure_class}: ", "cyan"), (entry.summary, "")]
        for sign in (*entry.evidence.signs, *entry.evidence.covers)[:MAX_EVIDENCE]:
            yield [(f"    - {sign}", "")]
    if len(entries) > MAX_ENTRIES:
        yield [(f"  and {len(entries) - MAX_ENTRIES:,} more alerts", "dim")]
    if incident.wasted_tokens:
        waste = f"{incident.wasted_tokens:,} tokens, {dollars(incident.wasted_usd)}"
        after = f"{incident.tokens_after_alert:,} tokens, {dollars(incident.usd_after_alert)}"
        yield [(f"  Since the last progress: {waste}. After the first alert: {after}.", "")]
    if cause.trace_id:
        yield [(f"  Trace {cause.trace_id}", "dim")]
    if incident.outcome:
        yield [(f"  {OUTCOMES[incident.outcome]}", "green" if incident.outcome == "recovered" else "")]
    if incident.outcome not in ("recovered", "allowed"):
        yield [(f"  {cause.advice}", "dim")]
