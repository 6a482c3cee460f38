"""agent_stall: a model asked for a tool, and since then nothing has been heard.

A hang, an approval that the telemetry does not show and a lost last batch all leave the same silence. So a stall is
never critical, and stops no run. Where something points to a person, it is only a notice.
"""

import re

from engine.bounded_map import make_room
from engine.detectors.base import Detector
from engine.findings import NOTICE, WARNING, Finding, Trigger
from engine.judge.tools import words_of_name
from engine.rules import Rules
from engine.state.conversation import Conversation
from engine.state.scope import DetectorState
from engine.steps import Delegation, ModelCall, Return, RunEnd, ToolCall, UserTurn, known_at

STALL = Trigger(
    "agent_stall", "silent", "{agent} has waited {count} s for {tools}", stuck=False, thresholds=("stall_after",)
)
PERSON = Trigger(
    "agent_stall",
    "awaits_person",
    "{agent} has waited {count} s for {tools}, probably for a person",
    stuck=False,
    advice="Answer the question, or approve or refuse the call.",
)

GIVE_UP_MULTIPLE = 8
SLOW_SECONDS = 10.0
"""No framework takes this long to start a tool, unless it asks someone first."""
SLOWER_MULTIPLE = 3
REMEMBERED_TOOLS = 64

_ASKS_A_PERSON = re.compile(
    r"\b(elicit|elicitation|clarify|clarification|hitl|exit plan mode|(human|approval)$"
    r"|(user|human) (input|confirmation|feedback|response|approval|review|assistance|in the loop)"
    r"|(ask|request|await|wait) (for )?(user|human|customer|operator|approval|input|confirmation|permissions?"
    r"|question|followup))\b"
)


class Awaited(DetectorState):
    """It is there only while a tool is awaited."""

    kept_when_idle = True

    agent: str = ""
    tools: tuple[str, ...] = ()
    since: float = 0.0
    """When they were asked for, or the latest of them ended."""

    def names(self) -> int:
        return len(self.tools)


class SlowTools(DetectorState):
    """The tools that have kept this conversation waiting, and have come back."""

    longest: dict[str, tuple[float, float]] = {}
    """Seconds before a call began, and seconds that one ran."""

    def names(self) -> int:
        return len(self.longest)


class Stall(Detector):
    def on_model_call(self, step: ModelCall, conversation: Conversation, rules: Rules) -> None:
        if step.time < conversation.time or step.embeds:
            return
        if step.announced:
            conversation.states[Awaited] = Awaited(step.agent, step.announced, step.time)
            self.wake_at(conversation.key, conversation.heard + rules.stall_after)
        else:
            conversation.states.pop(Awaited, None)

    def on_tool_call(self, step: ToolCall, conversation: Conversation, rules: Rules) -> None:
        if awaited := conversation.states.get(Awaited):
            tools = awaited.tools
            if step.time - awaited.since >= SLOW_SECONDS and awaited.since and step.agent == awaited.agent:
                self._note_slow(step, awaited.since, conversation.state(SlowTools))
            if len(tools) == 1:
                del conversation.states[Awaited]
            else:
                at = tools.index(step.tool) if step.tool in tools else 0
                awaited.tools, awaited.since = tools[:at] + tools[at + 1 :], step.time

    def on_delegation(self, step: Delegation | Return, conversation: Conversation, rules: Rules) -> None:
        if Awaited in conversation.states and known_at(step) >= conversation.time:
            del conversation.states[Awaited]

    def on_boundary(self, step: UserTurn | RunEnd, conversation: Conversation, rules: Rules) -> None:
        conversation.states.pop(Awaited, None)

    def on_timer(self, now: float, conversation: Conversation, rules: Rules) -> Finding | None:
        awaited: Awaited | None = conversation.states.get(Awaited)
        if awaited is None:
            return None
        rules, tools = self.rules_of(conversation.service, awaited.agent), awaited.tools
        slow: SlowTools = conversation.states.get(SlowTools) or SlowTools()
        held, ran = map(max, zip(*(slow.longest.get(tool, (0.0, 0.0)) for tool in tools), strict=True))
        silence, limit = int(now - conversation.heard), max(rules.stall_after, SLOWER_MULTIPLE * ran)
        if silence < limit:
            self.wake_at(conversation.key, conversation.heard + limit)
            return None
        if silence >= GIVE_UP_MULTIPLE * limit:
            # The process is surely gone, and an alert that can never resolve helps nobody.
            del conversation.states[Awaited]
        self.wake_at(conversation.key, now + rules.resolve_after / 2)
        if any(map(_asks_a_person, tools)):
            trigger, severity, sign = PERSON, NOTICE, "The tool's name says that it asks a person"
        elif held >= SLOW_SECONDS:
            trigger, severity, sign = PERSON, NOTICE, f"An earlier call was held for {held:,.0f} s before it began"
        else:
            trigger, severity = STALL, WARNING
            sign = f"Its slowest earlier call took {ran:,.0f} s" if ran else "No earlier call of it was slow or held"
        key, agents = ("agent_stall",), (awaited.agent,)
        return Finding(trigger, key, severity, agents, silence, limit, limit, tools=tools, evidence=(sign,))

    def _note_slow(self, step: ToolCall, since: float, slow: SlowTools) -> None:
        held, ran = slow.longest.pop(step.tool, (0.0, 0.0))
        # Where the input gives no duration, the whole wait is taken for the tool's own.
        duration = step.duration or step.time - since
        slow.longest[step.tool] = (max(held, step.time - duration - since), max(ran, duration))
        self.count_eviction("names", len(make_room(slow.longest, REMEMBERED_TOOLS)))


def _asks_a_person(tool: str) -> bool:
    return _ASKS_A_PERSON.search(" ".join(words_of_name(tool)).lower()) is not None
