"""context_cliff: a prompt is near the end of its model's window."""

from engine.detectors.base import Detector
from engine.findings import NOTICE, Finding, Trigger, grade
from engine.rules import Rules
from engine.state.conversation import Conversation
from engine.steps import ModelCall

CLIFF = Trigger("context_cliff", "window", "{agent} sent {tools} a prompt of {count} tokens", stuck=False)

RECENT_CALLS = 5


class ContextCliff(Detector):
    def on_model_call(self, step: ModelCall, conversation: Conversation, rules: Rules) -> Finding | None:
        tokens, window = step.input_tokens, step.context_window
        limit = window * rules.context_share
        # A prompt that was accepted although it is larger than the window shows that the window is not that one.
        if not limit <= tokens <= window or not window or step.calls != 1 or step.summed:
            return None
        judge = conversation.work.judge
        progressing = not conversation.stuck and 0 < judge.worked_at > judge.calls - RECENT_CALLS
        critical_at = (limit + window) / 2 if conversation.stuck else window
        severity = NOTICE if progressing else grade(tokens, limit, critical_at)
        return Finding(
            CLIFF, ("context_cliff",), severity, (step.agent,), tokens, limit, critical_at, tools=(step.model,)
        )
