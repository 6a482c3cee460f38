"""Floods `loopsight serve` with default settings, and plants a slow loop in each flood.

python -m benchmarks.flood [SCALE [FLOOD...]], where a scale of 1 is ten million spans for the first flood.
Floods that are named go to one process in turn.
"""

import http.client
import json
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import count
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import confirm, resident_mb
from benchmarks.wire import Request, chat, export, post, span, tool
from tests.service import Service, running

MAX_MB = 640
PLANTED_HOPS = 40
MAX_HOP_GAP = 20_000
"""Events of the flood between two hops of the planted loop."""
FATES = ("mapped", "ignored", "duplicate", "waiting", "dropped")

_numbers = count(1)


def _name(kind: str) -> str:
    return f"{kind}-{next(_numbers)}-".ljust(64, "x")


def _agent(name: str, conversation: str) -> dict[str, str | int]:
    return {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name, "gen_ai.conversation.id": conversation}


def _run(planner: str, coder: str, model: str, tool_name: str) -> bytes:
    trace = next(_numbers)
    return (
        span(trace, 3, 2, chat(model))
        + span(trace, 4, 2, tool(tool_name, trace))
        + span(trace, 2, 1, _agent(coder, f"run-{trace}"))
        + span(trace, 5, 1, chat(model))
        + span(trace, 1, 0, _agent(planner, f"run-{trace}"))
    )


def _hop_span(conversation: str, trace: int, hop: int) -> bytes:
    return span(trace, hop + 2, 1, _agent(("writer", "reviewer")[hop % 2], conversation))


def conversations() -> list[Request]:
    return [export(b"".join(_run("planner", "coder", "gpt-4o", "search") for _ in range(100)))]


def orphans() -> list[Request]:
    """Half are alone in their trace, and half share one that never ends."""
    lone = (span(next(_numbers), 2, 1, chat("gpt-4o")) for _ in range(250))
    shared = (span(2**64, next(_numbers), next(_numbers), _agent("worker", "")) for _ in range(250))
    return [export(b"".join((*lone, *shared)))]


def names() -> list[Request]:
    runs = (_run(_name("agent"), _name("agent"), _name("model"), _name("tool")) for _ in range(100))
    return [Request("/v1/traces", b"".join(export(run, _name("service")).body for run in runs))]


def loops() -> list[Request]:
    traces = [next(_numbers) for _ in range(25)]
    return [export(b"".join(_hop_span(f"run-{trace}", trace, hop) for trace in traces for hop in range(20)))]


def ingest() -> list[Request]:
    """Half are in conversations of their own, and half in the default one."""
    own = [{"sessionId": _name("run"), "taskId": _name("task"), "label": _name("label")} for _ in range(250)]
    bodies = ({"source": _name("agent"), "target": _name("agent"), "metadata": each} for each in own + [{}] * 250)
    return [Request("/ingest", json.dumps(body).encode()) for body in bodies]


def trace() -> list[Request]:
    common = {"type": "agent", "model": "gpt-4o", "turns": 1, "tokens": {"input_tokens": 900, "output_tokens": 80}}
    events = (
        common | {"runId": run, "agent": _name("agent"), "spanId": id, "parentId": parent}
        for run in (_name("run") for _ in range(250))
        for id, parent in ("21", "10")
    )
    return [Request("/trace", json.dumps(event).encode()) for event in events]


class Flood(NamedTuple):
    events: int
    next_500: Callable[[], list[Request]]


FLOODS = {
    "conversations": Flood(10_000_000, conversations),
    "orphans": Flood(1_000_000, orphans),
    "names": Flood(500_000, names),
    "ingest": Flood(300_000, ingest),
    "trace": Flood(300_000, trace),
    "loops": Flood(1_000_000, loops),
}
ONE_PROCESS_EACH = [["conversations", "orphans", "names"], ["ingest", "trace"], ["loops"]]


def peak_mb(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def _rounds(name: str, scale: float) -> int:
    return max(int(FLOODS[name].events * scale) // 500, PLANTED_HOPS)


def _pour(service: Service, name: str, scale: float) -> Iterator[float]:
    """Gives the resident memory after each quarter. The loop is planted at the end, when every table is full."""
    rounds = _rounds(name, scale)
    gap = min(MAX_HOP_GAP // 500, rounds // PLANTED_HOPS)
    planted, hops = next(_numbers), count()
    with closing(http.client.HTTPConnection("127.0.0.1", service.port)) as connection:
        for left in reversed(range(rounds)):
            for request in FLOODS[name].next_500():
                post(connection, request)
            if left < gap * PLANTED_HOPS and not left % gap:
                post(connection, export(_hop_span(f"planted-{name}", planted, next(hops)), "shop"))
            if left in (rounds * quarter // 4 for quarter in range(4)):
                yield resident_mb(service.process.pid)


def _confirm_fates(health: dict[str, int]) -> None:
    confirm("spans by their fate", sum(health[f"spans_{fate}"] for fate in FATES), health["spans_received"])


def flood(service: Service, name: str, scale: float) -> str:
    """A row of the table. Exits if a promise is broken."""
    started = time.monotonic()
    quarters = ", ".join(f"{each:.0f}" for each in _pour(service, name, scale))
    seconds = time.monotonic() - started
    _confirm_fates(service.summary()["health"])
    summary = service.settled_summary()
    health, peak = summary["health"], peak_mb(service.process.pid)
    _confirm_fates(health)
    row = f"| {name} | {_rounds(name, scale) * 500:,} | {seconds:.0f} | {quarters} | {peak:.0f} |"
    found = {(alert["conversation_id"], alert["failure_class"]) for alert in summary["alerts"]}
    if (f"planted-{name}", "cyclic_delegation") not in found:
        raise SystemExit(f"{row} the planted loop was missed")
    if health["faults"] or health["spans_errors"]:
        raise SystemExit(f"{row} there were faults:\n{service.output[-3000:]}")
    if peak > MAX_MB:
        raise SystemExit(f"{row} memory passed {MAX_MB} MB")
    return row


if __name__ == "__main__":
    print("| Flood | Events | Seconds | MB after each quarter | Peak MB so far |\n|---|---|---|---|---|")
    for group in [sys.argv[2:]] if sys.argv[2:] else ONE_PROCESS_EACH:
        with running("serve") as served:
            for chosen in group:
                print(flood(served, chosen, float(sys.argv[1]) if sys.argv[1:] else 1.0), flush=True)
