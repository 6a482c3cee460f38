"""Follows a conversation's progress: which step ends a stretch, and which begins a turn."""

from engine.bounded_map import make_room
from engine.content import digest_name
from engine.progress import WAIT
from engine.rules import Rules
from engine.state.conversation import Conversation
from engine.state.ledger import Ledger
from engine.steps import Delegation, Return, ToolCall, UserTurn

MAX_OPEN_TASKS = 10_000
MAX_BOUNCES = 4


def tool_call(step: ToolCall, conversation: Conversation, rules: Rules) -> None:
    conversation.work.tool_calls += 1
    _judge_call(step, step.tool, step.time, step.duration, conversation, rules)
    if step.duration >= rules.poll_interval and conversation.work.memory.verdict == WAIT and not step.failed:
        conversation.excuse_laps()


def agent_answer(step: Delegation | Return, conversation: Conversation, rules: Rules) -> bool:
    """Judge a call to another agent that has returned. Returns whether it is no sign of being stuck."""
    duration = step.duration if isinstance(step, Delegation) else 0.0
    progressed = _judge_call(step, step.target, step.time + duration, duration, conversation, rules)
    return progressed or (conversation.work.memory.verdict == WAIT and not step.failed)


def user_turn(step: UserTurn, conversation: Conversation) -> None:
    work = conversation.work
    if step.text and not work.memory.is_new(step.text):
        return
    work.memory.latest_work = step.text
    # A prompt that is reported after the steps that it caused must not wipe their counts while they go on.
    late = work.one_run_only and step.time < conversation.time
    work.one_run_only, work.turn_ends_with_run = False, late
    if not late:
        conversation.begin_turn(min(step.time, conversation.heard))


def run_end(conversation: Conversation) -> None:
    work = conversation.work
    conversation.ended, work.one_run_only = True, work.turn_ends_with_run
    if work.turn_ends_with_run:
        work.turn_ends_with_run = False
        conversation.begin_turn(conversation.turn.began)


def task_came_back(step: Delegation, conversation: Conversation, rules: Rules, ledger: Ledger) -> bool:
    """On /ingest the only evidence is the sender's id for a task. A new one that comes home is progress."""
    work = conversation.work
    tasks = work.open_tasks
    if len(tasks) >= MAX_OPEN_TASKS and step.task not in tasks:
        ledger.count_eviction("tasks", len(make_room(tasks, MAX_OPEN_TASKS)))
    if tasks.setdefault(step.task, step.agent) != step.target or step.agent == step.target:
        return False
    del tasks[step.task]
    conversation.content_seen = True
    bouncing, bounces = work.bouncing
    if not work.memory.is_new(digest_name(step.task)):
        work.bouncing = (step.task, min(bounces + 2, 2 * MAX_BOUNCES) if step.task == bouncing else 1)
        return False
    # While one task keeps coming back, those that finish beside it must not cover for it.
    work.bouncing = (bouncing, max(bounces - 1, 0))
    if bounces > MAX_BOUNCES:
        return False
    # Unrelated teams share the default conversation, and one's progress must not hide another's loop.
    graph, first = conversation.stretch.graph, not conversation.progressed
    conversation.progress(min(step.time, conversation.heard))
    if graph and graph.size > 1 and len(done := graph.component(step.target)) < graph.size:
        if first:
            conversation.turn.graph = None
        graph.remove(done, rules.half_life)
        conversation.stretch.graph = graph
    return True


def _judge_call(
    step: ToolCall | Delegation | Return,
    callee: str,
    ended: float,
    duration: float,
    conversation: Conversation,
    rules: Rules,
) -> bool:
    """Returns whether it was progress."""
    memory, content = conversation.work.memory, step.content
    memory.begin_call(ended, conversation.account.weight, rules)
    if content is None:
        verdict = memory.judge_blind()
    elif step.failed:
        verdict = memory.judge_failure(digest_name(callee), content, duration)
    else:
        verdict = (memory.judge_tool if type(step) is ToolCall else memory.judge_call)(digest_name(callee), content)
    conversation.content_seen |= content is not None
    if not memory.note(verdict, step.agent, callee, rules):
        return False
    # A call to an agent dates from its start, so that a loop inside it still counts if it is reported later.
    began, time, now = conversation.stretch.began, step.time, conversation.heard
    conversation.progress(began if time < began else time if time < now else now)
    return True
