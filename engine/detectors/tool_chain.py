"""tool_chain: many tool calls since the user spoke. Counts also decide where the judge has nothing to go by."""

from engine.detectors.base import Detector
from engine.detectors.velocity import CRITICAL_MULTIPLE, over_threshold
from engine.findings import WARNING, Finding, Trigger, grade
from engine.judge.tools import is_listed
from engine.rules import Rules
from engine.state.conversation import Conversation
from engine.state.scope import DetectorState
from engine.steps import ToolCall

CHAIN = Trigger("tool_chain", "threshold", "{count} tool calls since the user spoke (threshold {limit})", stuck=False)
SAME_TOOL = Trigger("tool_chain", "same_tool", "{agent} called {tools} {count} times in a row")
UNPROVEN = Trigger("tool_chain", "unproven", "{count} tool calls with no evidence of progress")
CEILING = Trigger("tool_chain", "ceiling", "{count} tool calls since the user spoke", stuck=False)


class SameTool(DetectorState):
    """Calls in a row to one tool, of which nothing is known."""

    tool: str = ""
    calls: int = 0

    def suspects_loop(self) -> bool:
        return self.calls > 1


class UnprovenCalls(DetectorState):
    calls: int = 0


class ToolChain(Detector):
    def on_tool_call(self, step: ToolCall, conversation: Conversation, rules: Rules) -> Finding | None:
        in_a_row = unproven = 0
        judge = conversation.work.judge
        is_allowed = rules.allow_tools and is_listed(step.tool, rules.allow_tools)
        if step.content or is_allowed or judge.has_just_rested():
            conversation.turn.states.pop(SameTool, None)
            if UnprovenCalls in conversation.stretch.states:
                unproven = conversation.stretch.state(UnprovenCalls).calls
        else:
            same = conversation.turn.state(SameTool)
            same.tool, same.calls = step.tool, same.calls + 1 if step.tool == same.tool else 1
            if judge.can_go_by_tokens():
                # Counts take over if calls begin to arrive out of order, but must not alert on the spot.
                same.calls = min(same.calls, rules.same_tool_limit // 2)
            else:
                stretch = conversation.stretch.state(UnprovenCalls)
                stretch.calls += 1
                in_a_row, unproven = same.calls, stretch.calls
        if not rules.tool_chain_enabled:
            return None
        if in_a_row >= rules.same_tool_limit:
            return _blind(SAME_TOOL, step, in_a_row, rules.same_tool_limit)
        if unproven >= rules.unproven_calls:
            return _blind(UNPROVEN, step, unproven, rules.unproven_calls)
        calls = conversation.work.tool_calls
        if calls >= rules.ceiling_calls:
            return Finding(
                CEILING, ("tool_chain",), WARNING, (step.agent,), calls, rules.ceiling_calls, rules.ceiling_calls
            )
        if calls >= rules.tool_chain_threshold:
            enforced = rules.tool_chain_enforce
            return over_threshold(
                CHAIN, calls, rules.tool_chain_threshold, (step.agent,), conversation, enforced, rules
            )
        return None


def _blind(trigger: Trigger, step: ToolCall, calls: int, limit: int) -> Finding:
    critical_at = CRITICAL_MULTIPLE * limit
    severity = grade(calls, limit, critical_at)
    return Finding(trigger, ("tool_chain",), severity, (step.agent,), calls, limit, critical_at, tools=(step.tool,))
