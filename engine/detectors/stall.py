"""agent_stall: a model asked for a tool, and since then nothing has been heard."""

from engine.detectors.base import Detector
from engine.findings import Finding, Trigger, grade
from engine.rules import Rules
from engine.state.conversation import Conversation
from engine.state.scope import DetectorState
from engine.steps import Delegation, ModelCall, Return, RunEnd, ToolCall, UserTurn, known_at

STALL = Trigger("agent_stall", "silent", "{agent} has waited {count} s for {tools}", stuck=False)

CRITICAL_MULTIPLE = 4
GIVE_UP_MULTIPLE = 8


class Awaited(DetectorState):
    """It is there only while a tool is awaited."""

    kept_when_idle = True

    agent: str = ""
    tools: tuple[str, ...] = ()

    def names(self) -> int:
        return len(self.tools)


class Stall(Detector):
    def on_model_call(self, step: ModelCall, conversation: Conversation, rules: Rules) -> None:
        if step.time < conversation.time:
            return
        if step.announced:
            conversation.states[Awaited] = Awaited(step.agent, step.announced)
            self.wake_at(conversation.key, conversation.heard + rules.stall_after)
        else:
            conversation.states.pop(Awaited, None)

    def on_tool_call(self, step: ToolCall, conversation: Conversation, rules: Rules) -> None:
        if awaited := conversation.states.get(Awaited):
            tools = awaited.tools
            at = tools.index(step.tool) if step.tool in tools else 0
            awaited.tools = tools[:at] + tools[at + 1 :]
            if not awaited.tools:
                del conversation.states[Awaited]

    def on_delegation(self, step: Delegation | Return, conversation: Conversation, rules: Rules) -> None:
        if Awaited in conversation.states and known_at(step) >= conversation.time:
            del conversation.states[Awaited]

    def on_boundary(self, step: UserTurn | RunEnd, conversation: Conversation, rules: Rules) -> None:
        conversation.states.pop(Awaited, None)

    def on_timer(self, now: float, conversation: Conversation, rules: Rules) -> Finding | None:
        awaited: Awaited | None = conversation.states.get(Awaited)
        if awaited is None:
            return None
        rules = self.rules_of(conversation.service, awaited.agent)
        silence, limit = int(now - conversation.heard), rules.stall_after
        if silence < limit:
            self.wake_at(conversation.key, conversation.heard + limit)
            return None
        if silence >= GIVE_UP_MULTIPLE * limit:
            # The process is surely gone, and an alert that can never resolve helps nobody.
            del conversation.states[Awaited]
        self.wake_at(conversation.key, now + rules.resolve_after / 2)
        critical_at = CRITICAL_MULTIPLE * limit
        severity, agents = grade(silence, limit, critical_at), (awaited.agent,)
        return Finding(STALL, ("agent_stall",), severity, agents, silence, limit, critical_at, tools=awaited.tools)
