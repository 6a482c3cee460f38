"""Migrates a checkpoint of format 1, which held one struct for each conversation or group, with its alerts and stop."""

from collections.abc import Iterator
from typing import Any

from msgspec import convert, msgpack, to_builtins

from engine.findings import Finding, ring_edges
from engine.judge.comparison import Comparison
from engine.judge.memory import PROBLEM
from engine.judge.score import graded
from engine.steps import clip_id
from loopsight.storage import records
from loopsight.storage.snapshot import SubjectRecord

Fields = dict[str, Any]

QUIET_SECONDS = 60.0
"""Format 1 did not say when an alert resolved. By default that was this long after its last finding."""
BASE_BYTES = 3600


def migrate(frames: Iterator[bytes]) -> tuple[records.Overview, list[SubjectRecord]]:
    head: Fields = msgpack.decode(next(frames))
    old: dict[str, Fields] = {each["id"]: each for each in map(msgpack.decode, frames)}
    trips = {id: each["trip"] for id, each in old.items() if each.get("trip")}
    for id, each in old.items():
        if (owner := each.get("stopped_by")) in trips and id == old[owner].get("stop_through"):
            trips[owner]["through"] = clip_id(id)
    incidents = [id for id in head["incidents"] if old[id].get("alerts") or id in trips]
    kept = dict.fromkeys((*incidents, *head["open"]))
    overview = {
        "subjects": len(kept),
        "totals": head["ledger"],
        "fleet": head["ledger"],
        "recent": head["recent"],
        "open": {id: old[id].get("size", BASE_BYTES) for id in head["open"]},
        "incidents": [(id, 1) for id in incidents],
        "due": {id: old[id]["due"] for id in kept if old[id].get("due")},
        "trips": trips,
        "paused": head["paused"],
    }
    # A trace led to the last conversation that had it.
    holders = {trace: id for id in kept for trace in old[id].get("traces", ())}
    for id in kept:
        old[id]["traces"] = [trace for trace in old[id].get("traces", ()) if holders[trace] == id]
    with_incident = set(incidents)
    return convert(overview, records.Overview), [_subject(old[id], id in with_incident) for id in kept]


def _subject(old: Fields, has_incident: bool) -> SubjectRecord:
    stretch, turn, agents = old["stretch"], old["turn"], old.get("agents", {})
    budget = {name: old.get(f"budget_{name}_spent", 0) for name in ("usd", "tokens")}
    detectors = {"budget": budget | {"day": old.get("budget_day", 0)}, "agent_budgets": {"used": agents}}
    if old.get("awaited"):
        detectors["awaited"] = {"agent": old.get("awaited_by", ""), "tools": old["awaited"]}
    in_turn = {"subagents": old["subagents"]} if old.get("subagents") else {}
    in_turn["same_tool"] = {"tool": old.get("same_tool", ""), "calls": old.get("same_tool_calls", 0)}
    # The records pick their own fields out of the old struct.
    fields = old | {
        "key": old["id"],
        "id": clip_id(old["id"]),
        "detectors": detectors,
        "account": old,
        "work": old | {"tool_calls": old.get("tool_calls", 0) - turn["tool_calls"], "judge": _judge(old)},
        "stretch": _stretch(stretch, {"unproven_calls": {"calls": stretch["unproven_calls"]}}),
        "turn": _stretch(turn, in_turn),
        "incidents": [_incident(old)] if has_incident else [],
        "notices": {key: _alert(notice) for key, notice in old.get("notices", {}).items()},
        "passed_over": old.get("reprieves", 0),
    }
    return convert(fields, records.Group) if old.get("shared") else convert(fields, records.Conversation)


def _judge(old: Fields) -> Fields:
    """A loop that had begun goes on. Format 1 had one memory for all agents, and a verdict for each recent call."""
    memory, errors = old.get("memory", {}), (old.get("errors") or {}).get("in_a_row_by_tool", {})
    calls, times = memory.get("calls", 0), {shape << PROBLEM: count for shape, count in errors.values()}
    instances = {}
    for agent, window in memory.get("windows", {}).items():
        recent = [
            graded(Comparison(callee, failed=verdict in ("failure", "retry"), repeat=verdict in ("repeat", "retry")))
            for verdict, callee in window.get("calls", ())
        ]
        instances[agent, ""] = {
            "agent": agent,
            "memory": {"seen": memory.get("seen", {}) | dict.fromkeys(times, calls), "times": times},
            "worked_at": memory.get("progressed_at", 0),
            "recent": to_builtins(recent),
            "stuck_calls": window.get("stale_since_progress", 0) if old.get("level") else 0,
        }
    return {"instances": instances, "calls": calls, "worked_at": memory.get("progressed_at", 0)}


def _stretch(old: Fields, detectors: Fields) -> Fields:
    return old | {"detectors": detectors, "graph": old["graph"] and _graph(old["graph"])}


def _graph(old: Fields) -> Fields:
    edges = [edge for targets in old["successors"].values() for edge in targets.values()]
    rates = {tuple(edge["ends"]): edge["rate"] for edge in edges}
    # Only the followed cycles are kept. The other edges are new when they are used again, and the tangles grow back.
    loops = {name: loop | {"tangle": loop["path"]} for name, loop in old["loops"].items() if name in loop["path"]}
    followed = [ends for loop in loops.values() for ends in ring_edges(tuple(loop["path"]))]
    cycles = {
        "first_lap": bool(old["first_lap"]),
        "busy": dict.fromkeys(followed, True),
        "senders": [source for source, _ in followed],
        "receivers": [target for _, target in followed],
        "loops": loops,
        "loop_of": {agent: name for name, loop in loops.items() for agent in loop["path"]},
    }
    return old | {
        "edge_rows": [[edge[name] for name in ("ends", "time", "count", "weight", "gap")] for edge in edges],
        "detectors": {
            "rates": {"by_edge": rates, "overall": old["rate"], "busy_edge": old["busy_edge"]},
            "cycles": cycles,
        },
    }


def _incident(old: Fields) -> Fields:
    stretch, usage = old["stretch"], convert(old.get("usage", {}), records.Usage)
    alerts = {key: _alert(alert) for key, alert in old.get("alerts", {}).items()}
    for alert in alerts.values():
        if alert["stretch"] == stretch["number"]:
            alert["spent"] = (usage.input_tokens + usage.output_tokens - stretch["tokens"], usage.usd - stretch["usd"])
    stuck = [alert for alert in alerts.values() if alert["finding"]["trigger"]["stuck"]]
    latest, spent = max(((alert["stretch"], alert["spent"]) for alert in alerts.values()), default=(-1, (0, 0.0)))
    wasted = {alert["stretch"]: alert["spent"] for alert in stuck}.values()
    return {
        "subject": old["id"],
        "number": 1,
        "began": min(alert["fired"] for alert in alerts.values()) if alerts else old["trip"]["time"],
        "spent_before": (old.get("tokens_at_first_alert", 0), old.get("usd_at_first_alert", 0.0)),
        "alerts": alerts,
        "level": old.get("level", 0),
        "stopped": bool(old.get("trip")),
        "turn": min(old["turn"]["number"], latest),
        "stretch": latest,
        "spent": spent,
        "stuck_in": max((alert["stretch"] for alert in stuck), default=-1),
        "stuck_alert_open": any(alert["level"] for alert in stuck),
        "wasted": (sum(tokens for tokens, _ in wasted), sum(usd for _, usd in wasted)),
    }


def _alert(old: Fields) -> Fields:
    finding = old["finding"]
    trigger = finding["trigger"] | {"summary": convert(finding, Finding).summary()}
    return old | {
        "finding": finding | {"trigger": trigger},
        "resolved": 0.0 if old["level"] else old["detected"] + QUIET_SECONDS,
        "spent": (old["wasted_tokens"], old["wasted_usd"]),
    }
