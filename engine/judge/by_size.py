"""Compares a call that has no content by how much it asked and got back, in tokens or in bytes."""

from engine.content import digest_name
from engine.judge import tools
from engine.judge.comparison import Comparison
from engine.judge.instance import Instance
from engine.judge.memory import Memory
from engine.judge.replies import NOT_CAPTURED, Reply
from engine.rules import Rules
from engine.steps import Content

WOBBLE = 2
TELLING_TOKENS = 50
"""Shorter texts are often of one length by chance."""
BYTES_PER_TOKEN = 4
TALK_CALLS = 2
"""A prompt that has grown so many times in a row is one history, and no batch of separate questions."""
SILENT_TOKENS = 3


def compare_bytes(call: Comparison, content: Content, memory: Memory) -> None:
    _compare(call, call.callee, content.arguments_size, content.result_size, TELLING_TOKENS * BYTES_PER_TOKEN, memory)


def compare_reply(reply: Reply, following: Reply, memory: Memory, rules: Rules) -> Comparison | None:
    """The next prompt has grown by the model's own output, and by what its tools gave back."""
    growth = following.prompt - reply.prompt if following.prompt and reply.prompt else 0
    asked = reply.unread or reply.announced
    if not asked:
        return _compare_talk(reply, following, growth, memory)
    if not (following.prompt and reply.prompt):
        return None
    call = Comparison(asked[-1], tools.kind_of(asked[-1], rules.write_tools), reply.failed)
    _compare(call, " ".join(asked), reply.output, growth - reply.output, TELLING_TOKENS, memory)
    call.is_work &= growth != 0
    return call


def count_failure(call: Comparison, instance: Instance, number: int) -> None:
    """Errors with no text are alike as long as their agent does no new work, and their tool never succeeds."""
    memory = instance.memory
    if call.failed:
        tool = digest_name(call.callee) << 5
        call.errors = memory.count(tool, number, afresh=memory.seen.get(tool, 0) < instance.worked_at)
    elif memory.times:
        memory.times.pop(digest_name(call.callee) << 5, None)


def _compare(call: Comparison, callees: str, asked: int, answered: int, telling: int, memory: Memory) -> None:
    differences = memory.size_differences(digest_name(callees), asked, answered)
    for more_asked, more_answered in differences:
        if -WOBBLE <= more_asked <= WOBBLE:
            call.same_sizes |= abs(more_asked + more_answered) <= WOBBLE
            call.same_output |= asked >= telling and more_asked == 0
        if -WOBBLE < more_answered < WOBBLE:
            call.same_result_size |= answered >= telling
    call.is_work = not (call.failed or call.same_sizes or call.same_output or call.same_result_size)
    if call.kind == tools.WRITES and not (call.failed or answered >= telling):
        # Bulk work varies by a token or two, and draws receipts of one size.
        call.same_sizes = differences[-1:] == [(0, 0)]
        call.same_output &= call.same_sizes


def _compare_talk(reply: Reply, following: Reply, growth: int, memory: Memory) -> Comparison:
    call, one_history = Comparison(), following.grown >= TALK_CALLS
    if reply.phrases == 0 or (reply.phrases == NOT_CAPTURED and 0 < reply.output <= SILENT_TOKENS and one_history):
        call.idle_talk = float(one_history or growth == 0)
    elif reply.phrases != NOT_CAPTURED:
        call.idle_talk = reply.words_seen * (one_history or (growth == 0 and reply.phrases > 1))
    elif one_history:
        _compare(call, "", reply.output, growth - reply.output, TELLING_TOKENS, memory)
        call.same_output = call.same_result_size = False
    # A model's own words are never progress, but a batch of prompts that bring something from elsewhere is.
    has_news = growth != 0 and (not one_history or growth - reply.output >= TELLING_TOKENS)
    call.is_neutral = not (call.idle_talk or call.same_sizes or following.alone > TALK_CALLS)
    call.is_work = has_news and not (call.is_neutral or call.same_sizes or call.idle_talk > 0.5)
    return call
