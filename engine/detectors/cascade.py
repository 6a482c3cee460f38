"""cascade_failure: the same error again and again, whatever the arguments and whatever came between."""

from engine.bounded_map import make_room
from engine.detectors.base import Detector
from engine.findings import Finding, Trigger, grade
from engine.rules import Rules
from engine.state.conversation import Conversation
from engine.state.scope import DetectorState
from engine.steps import Content, Delegation, Return, ToolCall

SAME_ERROR = Trigger(
    "cascade_failure",
    "same_error",
    "{agent} got the same error {count} times, last from {tools}",
    outlasts_progress=True,
)
IN_A_ROW = Trigger("cascade_failure", "in_a_row", "{tools} failed {count} times in a row", outlasts_progress=True)

CALLS_PER_ERROR = 25
"""An error that is rarer than one call in 25 is part of the job, however long the run."""
REMEMBERED_ERRORS = 72


class Errors(DetectorState):
    calls_by_text: dict[int, list[int]] = {}
    """For each error, the numbers of the recent calls that gave it."""
    in_a_row_by_tool: dict[str, tuple[int, int]] = {}
    """The shape of a tool's latest error, and how often it has given that since it last succeeded."""

    def names(self) -> int:
        return len(self.calls_by_text) + len(self.in_a_row_by_tool)


class Cascade(Detector):
    def on_tool_call(
        self, step: ToolCall | Delegation | Return, conversation: Conversation, rules: Rules
    ) -> Finding | None:
        if not (step.failed or Errors in conversation.turn.states):
            return None
        name = step.tool if isinstance(step, ToolCall) else step.target
        errors = conversation.turn.state(Errors)
        last_shape, in_a_row = errors.in_a_row_by_tool.pop(name, (0, 0))
        if not step.failed or name in rules.allow_tools:
            return None
        limit, content = rules.same_error_limit, step.content or Content()
        # Errors with no text, or that differ in what they quote, are alike only as long as the tool never succeeds.
        trigger, count = IN_A_ROW, in_a_row + 1 if content.result_shape == last_shape else 1
        errors.in_a_row_by_tool[name] = (content.result_shape, count)
        if content.result:
            oldest = conversation.work.memory.calls - CALLS_PER_ERROR * limit
            calls = [call for call in errors.calls_by_text.pop(content.result, ()) if call > oldest]
            errors.calls_by_text[content.result] = calls = [*calls[-4 * limit :], conversation.work.memory.calls]
            if len(calls) >= count:
                trigger, count = SAME_ERROR, len(calls)
        self.count_eviction("errors", len(make_room(errors.calls_by_text, REMEMBERED_ERRORS)))
        self.count_eviction("errors", len(make_room(errors.in_a_row_by_tool, REMEMBERED_ERRORS)))
        if count < limit:
            return None
        severity = grade(count, limit, 2 * limit)
        return Finding(trigger, ("cascade_failure",), severity, (step.agent,), count, limit, 2 * limit, tools=(name,))

    on_agent_answer = on_unjudged_answer = on_tool_call
