"""Compares a call with its agent's earlier ones by the digests of its arguments and its result.

Digests are combined with shifts, so that equal ones do not cancel, and each use of them has keys of its own.
"""

from engine.content import digest_name
from engine.content.problems import ABSENT, OTHER
from engine.judge import tools
from engine.judge.by_size import count_failure
from engine.judge.comparison import Comparison
from engine.judge.instance import Instance
from engine.judge.memory import Memory
from engine.secret import MARK_BYTES
from engine.steps import SUBSTANTIAL_BYTES, Content

PANEL_SIZE = 8
"""So many agents may give one answer to one task. More are one agent under new names."""
RARE_CALLS = 25
"""An error that is rarer than one call in so many is part of the job, however long the run."""
STILL_CALLS = 10
MUCH_THE_SAME = 0.8


def compare(call: Comparison, content: Content, inside: float | None, instance: Instance, number: int) -> int:
    """Fills in `call`. Returns the number of the earlier call that it repeats in some way, or zero.

    For a call to an agent, `inside` is the share of the work behind its answer that had been done before.
    """
    memory, name = instance.memory, digest_name(call.callee)
    asked = name ^ content.arguments
    earlier = _same_outcome(call, content, asked, memory, number)
    if call.is_neutral:
        return 0
    asked_before = memory.last_seen(asked << 3, number) if content.gist else 0
    share = memory.share_seen(content.gist, "result") if content.gist else 0.0
    if content.about:
        call.new_subject = memory.share_seen(content.about, "about") < 1
    if call.kind == tools.AGENT:
        earlier = _compare_answer(call, content, share, inside, asked_before, memory, number) or earlier
    elif content.gist and not (content.problem or call.failed):
        call.is_receipt = not _looks_up(share, name, call.kind, memory, number)
        # The same call with a result of another size has news, however small a part of the result that is.
        has_news = asked_before and not memory.last_seen(asked << 3 ^ content.result_size, number)
        call.result_seen = 0.0 if call.is_receipt or has_news else share
    call.repeat = earlier > 0
    call.is_setback = call.repeat or (asked_before > 0 and share > 0.5)
    if call.failed and not content.result:
        call.problem, call.is_setback = OTHER, True
        count_failure(call, instance, number)
        # Without its text, an error is the same one only if nothing has changed.
        call.met_before = call.repeat and earlier > instance.worked_at
    elif content.problem or call.failed:
        earlier = _meet_problem(call, content, name, memory, number) or earlier
        if not earlier and asked_before and share > MUCH_THE_SAME:
            earlier, call.met_before = asked_before, True
    call.work_between = 0 < earlier < instance.worked_at
    if call.new_subject and call.problem in ABSENT:
        call.is_work = not (call.repeat or (call.failed and call.met_before))
    else:
        told_before = call.result_seen * (call.task_seen or 1.0) > MUCH_THE_SAME and not call.new_subject
        call.is_work = not (earlier or call.failed or told_before)
    if call.is_work:
        memory.last_seen(~name, number)
    return earlier


def _same_outcome(call: Comparison, content: Content, asked: int, memory: Memory, number: int) -> int:
    writes = call.kind == tools.WRITES
    # A change that is made again is the same change, whatever the receipt says.
    by_arguments = writes and content.arguments and not (call.failed or content.gist)
    outcome = asked if by_arguments else asked ^ content.result_shape << 1
    earlier = memory.last_seen(outcome, number)
    if not earlier:
        call.is_neutral = call.kind == tools.MUSES and not call.failed
    elif not writes:
        # A figure that has moved one way may also stand still, for longer the more often it has moved.
        moves = memory.count(~outcome, number) if content.moved else memory.times.get(~outcome, 0)
        call.is_neutral = content.moved or (moves > 0 and number - memory.seen[~outcome] <= min(3 * moves, STILL_CALLS))
    # Without the arguments, "ok" twice may well answer two different calls.
    return earlier if content.arguments or content.problem or content.result_size >= SUBSTANTIAL_BYTES else 0


def _compare_answer(
    call: Comparison,
    content: Content,
    share: float,
    inside: float | None,
    asked_before: int,
    memory: Memory,
    number: int,
) -> int:
    """An agent words its answer anew each time, so the same task is a repeat unless new work lies behind that."""
    call.task_seen = memory.share_seen(content.task, "task") if content.task else 0.0
    # Different tasks rightly get the same word or two in answer.
    call.result_seen = max(share if len(content.gist) > 2 * MARK_BYTES else 0.0, inside or 0.0)
    if asked_before and content.arguments and (inside is None or inside > 0.5):
        return asked_before
    exchange = content.arguments ^ content.result_shape << 2
    anywhere = memory.seen.get(exchange, 0)
    return anywhere if content.result and memory.count(exchange, number) > PANEL_SIZE else 0


def _looks_up(share: float, name: int, kind: str, memory: Memory, number: int) -> bool:
    """A tool whose name tells nothing gives receipts until it has shown that it has more than one thing to say."""
    if kind != tools.UNKNOWN:
        return kind == tools.LOOKS
    return (memory.count(name << 4, number) if share < 0.5 else memory.times.get(name << 4, 0)) > 1


def _meet_problem(call: Comparison, content: Content, name: int, memory: Memory, number: int) -> int:
    call.problem, problem = content.problem or OTHER, content.result_shape << 5
    earlier = memory.last_seen(problem, number)
    call.met_before, tool_worked = earlier > 0, memory.seen.get(~name, 0) > earlier
    # A tool that fails for every subject is broken, whatever it is asked about.
    call.new_subject &= tool_worked or call.problem in ABSENT or call.kind == tools.AGENT
    call.is_setback = not call.new_subject
    if call.failed or call.problem not in ABSENT:
        call.errors = memory.count(problem, number, afresh=tool_worked or number - earlier > RARE_CALLS)
    return earlier
