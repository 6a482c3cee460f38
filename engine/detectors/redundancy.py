"""redundant_work: an agent's latest calls brought nothing new. If all of those failed, it is a cascade_failure."""

from engine.detectors.base import Detector
from engine.findings import Finding, Trigger, grade
from engine.progress import FAILURE, RECHECK, RETRY, STALENESS
from engine.rules import Rules
from engine.state.conversation import Conversation
from engine.steps import BaseStep

REPEATING = Trigger("redundant_work", "repeating", "{agent} made {count} calls that brought nothing new: {tools}")
FAILING = Trigger("cascade_failure", "failing", "{agent} made {count} calls that failed: {tools}")


class Redundancy(Detector):
    def on_tool_call(self, step: BaseStep, conversation: Conversation, rules: Rules) -> Finding | None:
        memory = conversation.work.memory
        window = memory.windows.get(step.agent) if STALENESS[memory.verdict] else None
        if window is None or window.staleness < min(rules.stale_calls, rules.stale_window):
            return None
        stale = [(verdict, name) for verdict, name in window.calls if STALENESS[verdict]]
        # Running a few checks again after each change is how work is done.
        if len(stale) < len(window.calls) and all(verdict == RECHECK for verdict, _ in stale):
            return None
        trigger = FAILING if all(verdict in (FAILURE, RETRY) for verdict, _ in stale) else REPEATING
        count = max(len(stale), window.stale_since_progress)
        warning_at, critical_at = (
            min(rules.stale_calls, len(stale)),
            max(rules.critical_threshold, rules.stale_window + 1),
        )
        severity, tools = grade(count, warning_at, critical_at), tuple(name for _, name in stale)
        key = (trigger.failure_class,)
        return Finding(trigger, key, severity, (step.agent,), count, warning_at, critical_at, tools=tools)

    on_agent_answer = on_tool_call
