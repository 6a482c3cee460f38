"""subagent_explosion, by counts: calls nest ever deeper, or one task goes to ever more subagents."""

from engine.bounded_map import make_room
from engine.detectors.base import Detector
from engine.findings import Finding, Trigger, grade
from engine.rules import Rules
from engine.state.conversation import Conversation
from engine.state.scope import DetectorState
from engine.steps import Content, Delegation, ModelCall, Return, RunEnd, UserTurn

DEPTH = Trigger(
    "subagent_explosion", "depth", "Subagents are nested {count} deep, down to {path}", outlasts_progress=True
)
SAME_TASK = Trigger(
    "subagent_explosion",
    "fan_out",
    "{count} calls to subagents had the same task and no new answer, the latest {path}",
    outlasts_progress=True,
)

REMEMBERED_AGENTS = 1000
REMEMBERED_CALLS = 256
REMEMBERED_TASKS = 64


class Subagents(DetectorState):
    running: int = 0
    unanswered: dict[str, int] = {}
    """How far below a caller each agent is."""
    begun: dict[str, list[int]] = {}
    """The same for each running call to an agent whose instance has not been heard from, the earliest first."""
    depths: dict[tuple[str, str], int] = {}
    """The same for each instance, so that copies side by side are not taken for a chain."""
    heights: dict[str, int] = {}
    """How far each caller's unanswered calls reach down."""
    tasks: dict[int, int] = {}
    """How often each task drew the same answer, or none."""

    def names(self) -> int:
        return len(self.unanswered) + len(self.begun) + len(self.depths) + len(self.tasks) // 2

    def count_task(self, content: Content) -> int:
        exchange = content.arguments ^ content.result << 1
        if exchange not in self.tasks:
            make_room(self.tasks, REMEMBERED_TASKS, int)
        count = self.tasks[exchange] = self.tasks.get(exchange, 0) + 1
        return count

    def nest(self, step: Delegation) -> int:
        """A chain shows from the top while it runs, and from the bottom as it unwinds. Returns its length."""
        nested = step.running or step.target not in self.unanswered
        above = self.depths.get((step.agent, step.instance), self.unanswered.get(step.agent, 0))
        depth = above + 1 if nested else 1
        height = self.heights.get(step.target, 0) + 1 if nested and not step.running else 1
        if max(len(self.unanswered), len(self.heights), len(self.begun)) < REMEMBERED_AGENTS:
            self.unanswered[step.target] = depth
            self.heights[step.agent] = max(height, self.heights.get(step.agent, 0))
            if step.running and len(begun := self.begun.setdefault(step.target, [])) < REMEMBERED_CALLS:
                begun.append(depth)
        return max(depth, height)


class Explosion(Detector):
    def on_model_call(self, step: ModelCall, conversation: Conversation, rules: Rules) -> None:
        state: Subagents | None = conversation.turn.states.get(Subagents) if step.instance else None
        if state and (step.agent, step.instance) not in state.depths and (begun := state.begun.get(step.agent)):
            make_room(state.depths, REMEMBERED_AGENTS)
            state.depths[step.agent, step.instance] = begun.pop(0)

    def on_agent_call(self, step: Delegation | Return, conversation: Conversation, rules: Rules) -> Finding | None:
        content = step.content
        if isinstance(step, Delegation) and not (step.running or content):
            return None
        state = conversation.turn.state(Subagents)
        copies = depth = 0
        if content and content.arguments and not rules.allows_loop((step.agent, step.target)):
            # An agent that keeps giving the same answer is judged as any repeated call is.
            is_new_agent = isinstance(step, Delegation) and step.target not in state.unanswered
            copies = state.count_task(content) if is_new_agent or not content.result else 0
        if isinstance(step, Return):
            state.running = max(state.running - 1, 0)
            state.heights.pop(step.agent, None)
            state.unanswered.pop(step.target, None)
            if not state.running:
                state.begun.clear()
        elif step.running or copies > 1 or not (content and content.result):
            state.running += step.running
            depth = state.nest(step)
        for trigger, count, limit in (
            (DEPTH, depth, rules.subagent_depth),
            (SAME_TASK, copies, rules.subagent_fan_out),
        ):
            if count >= limit:
                severity = grade(count, limit, 2 * limit)
                return Finding(
                    trigger, ("subagent_explosion",), severity, (step.agent, step.target), count, limit, 2 * limit
                )
        return None

    def on_boundary(self, step: UserTurn | RunEnd, conversation: Conversation, rules: Rules) -> None:
        if isinstance(step, RunEnd):
            conversation.turn.states.pop(Subagents, None)


def is_fanning_out(conversation: Conversation) -> bool:
    state: Subagents | None = conversation.turn.states.get(Subagents)
    return state is not None and state.running > 1
