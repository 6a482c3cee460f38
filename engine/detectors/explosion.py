"""subagent_explosion: calls to subagents pile up, in depth or in breadth, and bring no new answer."""

from engine.detectors.base import Detector
from engine.findings import Finding, Trigger, grade
from engine.rules import Rules
from engine.state.conversation import Conversation
from engine.state.scope import DetectorState
from engine.steps import Delegation, Return, RunEnd, UserTurn

DEPTH = Trigger(
    "subagent_explosion", "depth", "Subagents are nested {count} deep, down to {path}", outlasts_progress=True
)
FAN_OUT = Trigger(
    "subagent_explosion",
    "fan_out",
    "{count} calls to subagents brought no new answer, the latest {path}",
    outlasts_progress=True,
)

REMEMBERED_AGENTS = 1000


class Subagents(DetectorState):
    running: int = 0
    unanswered: dict[str, int] = {}
    """How far below a caller each agent is."""
    heights: dict[str, int] = {}
    """How far each caller's unanswered calls reach down."""
    latest_task: int = 0

    def names(self) -> int:
        return len(self.unanswered)


class Explosion(Detector):
    def on_agent_call(self, step: Delegation | Return, conversation: Conversation, rules: Rules) -> Finding | None:
        state: Subagents | None = conversation.turn.states.get(Subagents)
        if isinstance(step, Return):
            if state:
                state.running = max(state.running - 1, 0)
                state.unanswered.pop(step.target, None)
                state.heights.pop(step.agent, None)
            return None
        if not (step.running or step.content):
            return None
        state = conversation.turn.state(Subagents)
        if step.content and step.content.result and not step.running:
            earlier, state.latest_task = state.latest_task, step.content.arguments
            if not earlier or earlier != state.latest_task:
                return None
        state.running += step.running
        # A chain shows from the top while it runs, and from the bottom as it unwinds.
        nested = step.running or step.target not in state.unanswered
        depth = state.unanswered.get(step.agent, 0) + 1 if nested else 1
        height = state.heights.get(step.target, 0) + 1 if nested and not step.running else 1
        if len(state.unanswered) < REMEMBERED_AGENTS and len(state.heights) < REMEMBERED_AGENTS:
            state.unanswered[step.target] = depth
            state.heights[step.agent] = max(height, state.heights.get(step.agent, 0))
        for trigger, count, limit in (
            (DEPTH, max(depth, height), rules.subagent_depth),
            (FAN_OUT, max(state.running, len(state.unanswered)), rules.subagent_fan_out),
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
