"""Compares a call to another agent, whose model words each answer anew."""

from engine.judge.comparison import MUCH_THE_SAME, Comparison
from engine.judge.instance import Instance
from engine.judge.memory import ASKED, EXCHANGE
from engine.secret import MARK_BYTES
from engine.steps import SHORT_ANSWER_BYTES, Content

PANEL_SIZE = 8
"""So many agents may give one answer to one task. More are one agent under new names."""
FEW_WORDS = 3
"""Different tasks rightly get the same few words in answer."""


def compare_answer(
    call: Comparison, content: Content, asked: int, share: float, inside: float | None, instance: Instance
) -> None:
    """`share` is how much of the answer was seen before, and `inside` how much of the work behind it."""
    memory = instance.memory
    if content.task:
        call.task_seen = memory.share_seen(content.task, "task")
    if len(content.gist) <= FEW_WORDS * MARK_BYTES:
        share = 0.0
    elif content.result_size >= SHORT_ANSWER_BYTES:
        share *= share  # A long answer is often mostly a frame that is always the same.
    seen = max(share, inside or 0.0)
    call.asked_before = memory.last_seen(asked << ASKED) if content.gist and content.arguments else 0
    if not call.asked_before:
        call.result_seen = seen
    elif seen > MUCH_THE_SAME:
        call.earlier = call.asked_before
    exchange = content.arguments ^ content.result_shape << EXCHANGE
    with_anyone = memory.seen.get(exchange, 0)
    if content.result and memory.count(exchange) > PANEL_SIZE:
        call.earlier = call.earlier or with_anyone
    # A new answer to an old task may be news or a rewording. Only asking twice in a row is held against the caller.
    if call.asked_before and inside is None and not (call.earlier or call.failed or call.is_unproven):
        call.is_unproven, call.is_neutral = True, call.asked_before != instance.judged_at
