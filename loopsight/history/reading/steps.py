"""A page of a conversation's steps as they are shown: with names, figures and judgements, but no digests."""

import sqlite3
from collections.abc import Iterable

from msgspec import Struct

from engine.steps import Delegation, ModelCall, Return, Step, ToolCall
from engine.trail import Judged, Taken
from loopsight.history import chunks
from loopsight.history.reading.excerpts import excerpts_between
from loopsight.history.sql import Row

STEPS_BEFORE = 2000
"""How far before a page the steps that it repeats are looked for."""
STEPS_AFTER = 256
"""The same for the model calls that tell how its last steps came out."""

_FIELDS: dict[type, tuple[str, ...]] = {
    Delegation: ("target", "call", "running", "duration"),
    Return: ("target",),
    ToolCall: ("tool", "duration"),
    ModelCall: (
        *("model", "provider", "calls", "input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens"),
        *("usd", "tokens_estimated", "announced", "duration"),
    ),
}


class _Reply(Struct):
    """An instance's latest model call, and the calls without content that came of it."""

    number: int
    prompt: int
    unread: list[int] = []


def page(connection: sqlite3.Connection, conversation: int, first: int, limit: int) -> list[Row]:
    steps = dict(chunks.between(connection, conversation, first - STEPS_BEFORE, first + limit + STEPS_AFTER))
    judgements = _judgements(steps)
    excerpts = excerpts_between(connection, conversation, first, first + limit - 1)
    return [
        _shown(number, steps[number].step, *judgements.get(number, (None, None))) | {"excerpt": excerpts.get(number)}
        for number in range(first, first + limit)
        if number in steps
    ]


def _judgements(steps: dict[int, Taken]) -> dict[int, tuple[Judged, int | None]]:
    """By the number of the step that each is about, with the number of the step that this repeats."""
    found: dict[int, tuple[Judged, int | None]] = {}
    calls: dict[int, list[int]] = {}
    """The steps of each call. A new turn numbers its calls anew, and so replaces those of the last."""
    for judged, about, is_compared in _subjects(steps.items()):
        earlier = calls.get(judged.earlier, []) if judged.earlier and is_compared else []
        for number in about:
            name = _callee(steps[number].step)
            alike = [each for each in earlier if each < number and _callee(steps[each].step) == name]
            found[number] = judged, next(iter(alike or [each for each in earlier if each < number]), None)
        calls[judged.call] = about
    return found


def _subjects(steps: Iterable[tuple[int, Taken]]) -> Iterable[tuple[Judged, list[int], bool]]:
    """Each judgement, the steps that it is about, and whether they were found to be like the earlier call."""
    replies: dict[tuple[str, str], _Reply] = {}
    for number, taken in steps:
        step, judged = taken.step, taken.judged
        if isinstance(step, ModelCall):
            reply = replies.get((step.agent, step.instance))
            if judged and reply:
                yield judged, reply.unread or [reply.number], bool(judged.signs)
            # Neither more tokens of a counted call nor a small call on the side takes its place.
            if judged or not reply or (step.calls and 2 * step.input_tokens >= reply.prompt):
                replies[step.agent, step.instance] = _Reply(number, step.input_tokens)
        elif isinstance(step, ToolCall | Delegation | Return):
            content = step.content
            has_text = bool(content and (content.arguments or content.result))
            if judged:
                yield judged, [number], has_text or bool(judged.signs)
            has_returned = not isinstance(step, Delegation) or (step.call and not step.running)
            is_unread = has_returned and not (has_text or (content and content.result_size))
            if is_unread and (reply := replies.get((step.agent, step.instance))):
                reply.unread.append(number)


def _callee(step: Step) -> str:
    return getattr(step, "tool", "") or getattr(step, "target", "")


def _shown(number: int, step: Step, judged: Judged | None, repeats: int | None) -> Row:
    content = getattr(step, "content", None)
    return {
        "number": number,
        "kind": step.__struct_config__.tag,
        "time": step.time,
        "agent": step.agent,
        "instance": getattr(step, "instance", ""),
        "trace_id": step.trace or None,
        "span_id": step.span or None,
        **{name: getattr(step, name) for name in _FIELDS.get(type(step), ())},
        "failed": getattr(step, "failed", False),
        "error": getattr(step, "error", "") or (content and content.problem) or None,
        "judged": judged and judged.verdict,
        "score": judged and round(judged.score, 3),
        "signs": judged.signs if judged else (),
        "repeats": repeats,
    }
