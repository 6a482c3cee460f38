"""Stores excerpts of the steps that repeat an earlier one, and of no others."""

import sqlite3
from collections.abc import Iterator

from engine.content.excerpts import RecentExcerpts
from engine.steps import Delegation, ModelCall, Return, ToolCall
from engine.trail import Taken, Trail
from loopsight.history import chunks, sql
from loopsight.history.reading import steps as shown_steps

KEPT_AT_EACH_END = 50
"""Of a conversation's excerpts. Those between go."""
STEPS_TO_REPLY = 16
"""How far before its judgement a model's reply is looked for."""

_Excerpt = tuple[int, str | None, str | None]
"""A step's number, its arguments and its result."""

_THIN_OUT = """DELETE FROM excerpts WHERE conversation = :of
    AND step >= (SELECT step FROM excerpts WHERE conversation = :of ORDER BY step LIMIT 1 OFFSET :kept)
    AND step <= (SELECT step FROM excerpts WHERE conversation = :of ORDER BY step DESC LIMIT 1 OFFSET :kept)"""


def store_excerpts(recent: RecentExcerpts, connection: sqlite3.Connection, trail: Trail) -> None:
    """After the trail's steps."""
    query = "SELECT number, steps FROM conversations WHERE id = ? AND service = ?"
    for name, steps in trail.steps.items():
        repeats = [at for at, taken in enumerate(steps) if (judged := taken.judged) and judged.earlier and judged.signs]
        if not repeats:
            continue
        del repeats[KEPT_AT_EACH_END:-KEPT_AT_EACH_END]
        conversation, count = connection.execute(query, name).fetchone()
        numbered = {count - len(steps) + at + 1: steps[at] for at in repeats}
        found = [*_of_calls(recent, numbered), *_of_replies(recent, connection, conversation, numbered)]
        sql.insert(connection, "REPLACE INTO excerpts ROWS", [(conversation, *row) for row in found if any(row[1:])])
        connection.execute(_THIN_OUT, {"of": conversation, "kept": KEPT_AT_EACH_END})


def _of_calls(recent: RecentExcerpts, repeats: dict[int, Taken]) -> Iterator[_Excerpt]:
    for number, taken in repeats.items():
        if isinstance(taken.step, ToolCall | Delegation | Return) and (content := taken.step.content):
            yield number, recent.get(content.arguments), recent.get(content.result)


def _of_replies(
    recent: RecentExcerpts, connection: sqlite3.Connection, conversation: int, repeats: dict[int, Taken]
) -> Iterator[_Excerpt]:
    """A model call carries the judgement of an earlier one, which may be in an earlier trail."""
    judging = [number for number, taken in repeats.items() if type(taken.step) is ModelCall]
    if not judging:
        return
    last = judging[-1]
    first = max(judging[0] - STEPS_TO_REPLY, last - chunks.MAX_STEPS)
    steps = dict(chunks.between(connection, conversation, first, last))
    for row in shown_steps.page(connection, conversation, first, last - first):
        if row["kind"] == "model" and row["repeats"] and row["signs"]:
            yield row["number"], None, recent.get(_said(steps, row["number"]))


def _said(steps: dict[int, Taken], number: int) -> bytes | None:
    """Some inputs tell a call's words in the step after it."""
    call, following = steps[number].step, steps[number + 1].step
    assert isinstance(call, ModelCall)
    if call.said is None and type(following) is ModelCall and not following.calls:
        return following.said if (following.agent, following.instance) == (call.agent, call.instance) else None
    return call.said
