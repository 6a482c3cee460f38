"""Stores a trail: each conversation's totals and steps, and the spend by the hour."""

import sqlite3
from functools import lru_cache

from msgspec import json

from engine.spend import Usage
from engine.steps import Dimensions, ModelCall, ToolCall
from engine.trail import Taken, Trail
from loopsight.history import sql
from loopsight.history.chunks import MAX_STEPS, Packer

HOUR = 3600

SpendKey = tuple[int, str, str, str, Dimensions]

_TOTALS = ("llm_calls", "input_tokens", "output_tokens", "usd", "unpriced_tokens")
_ADDED = ", ".join(f"{name} = {name} + excluded.{name}" for name in _TOTALS)
_CONVERSATIONS = f"""
    INSERT INTO conversations
        (id, service, dimensions, trace, began, last_step, arrived, steps, tool_calls, {", ".join(_TOTALS)})
    ROWS ON CONFLICT (id, service) DO UPDATE SET
        dimensions = coalesce(nullif(excluded.dimensions, '{{}}'), dimensions),
        trace = coalesce(nullif(excluded.trace, ''), trace),
        began = min(began, excluded.began), last_step = max(last_step, excluded.last_step), arrived = excluded.arrived,
        steps = steps + excluded.steps, tool_calls = tool_calls + excluded.tool_calls, {_ADDED}"""
_CHUNKS = """
    INSERT INTO chunks SELECT number, steps - column3 + 1, column4, column5
    FROM (ROWS) CROSS JOIN conversations ON id = column1 AND service = column2"""
_SPEND = f"""
    INSERT INTO spend ROWS ON CONFLICT (hour, service, agent, model, dimensions)
    DO UPDATE SET arrived = excluded.arrived, {_ADDED}"""


def store_trail(connection: sqlite3.Connection, trail: Trail, now: float, packer: Packer) -> None:
    conversations, chunks = [], []
    spend: dict[SpendKey, Usage] = {}
    for (id, service), steps in trail.steps.items():
        conversations.append((id, service, *_totals(steps, spend)))
        for at in range(0, len(steps), MAX_STEPS):
            chunks.append((id, service, len(steps) - at, steps[at].arrived, packer.pack(steps[at : at + MAX_STEPS])))
    sql.insert(connection, _CONVERSATIONS, conversations)
    sql.insert(connection, _CHUNKS, chunks)
    rows = [(*key[:-1], as_json(key[-1]), now, *_amounts(usage)) for key, usage in spend.items()]
    sql.insert(connection, _SPEND, rows)


def spend_key(taken: Taken, call: ModelCall) -> SpendKey:
    """A sender's clock that runs ahead cannot book spend in the future."""
    return int(min(call.time, taken.arrived) // HOUR), call.service, call.agent, call.model, call.dimensions


@lru_cache(maxsize=4096)
def as_json(dimensions: Dimensions) -> str:
    return json.encode(dict(dimensions), order="sorted").decode()


def _totals(steps: list[Taken], spend: dict[SpendKey, Usage]) -> tuple[object, ...]:
    usage, tool_calls, trace, arrived = Usage(), 0, "", steps[-1].arrived
    dimensions: Dimensions = ()
    times = []
    for taken in steps:
        step = taken.step
        times.append(step.time)
        trace, dimensions = step.trace or trace, step.dimensions or dimensions
        if type(step) is ModelCall:
            usage.add(step)
            key = spend_key(taken, step)
            (spend.get(key) or spend.setdefault(key, Usage())).add(step)
        elif type(step) is ToolCall:
            tool_calls += 1
    began, last = min(*times, arrived), min(max(times), arrived)
    return as_json(dimensions), trace, began, last, arrived, len(steps), tool_calls, *_amounts(usage)


def _amounts(usage: Usage) -> tuple[int, int, int, float, int]:
    return usage.llm_calls, usage.input_tokens, usage.output_tokens, usage.usd, usage.unpriced_tokens
