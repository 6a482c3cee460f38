"""One thing that is told by both an event and a span counts once. The poorer form waits for the richer one."""

from engine.seen_ids import SeenIds
from engine.steps import ModelCall, Step, UserTurn
from otel_receiver.counts import Counts
from otel_receiver.observations.model import ClaudeRecord

TWIN_WAIT_SECONDS = 10.0
"""Twice the interval at which exporters send a batch."""
REORDER_SECONDS = 2.0
MAX_REMEMBERED = 20_000
"""Of each kind: sessions, traces, and calls or prompts that the poorer form told."""


class Twins:
    """Each `admit` says whether a record counts, and remembers it so that its twin does not."""

    def __init__(self, event_ids: SeenIds, counts: Counts) -> None:
        self._event_ids = event_ids
        self._sessions_with_events = SeenIds(MAX_REMEMBERED, counts.count_eviction)
        self._prompts_from_spans = SeenIds(MAX_REMEMBERED, counts.count_eviction)
        self._traces_with_model_spans = SeenIds(MAX_REMEMBERED, counts.count_eviction)
        self._calls_from_events = SeenIds(MAX_REMEMBERED, counts.count_eviction)

    # Claude Code's event is the richer form.

    def wait_of(self, span: ClaudeRecord) -> float:
        return TWIN_WAIT_SECONDS if self._sessions_with_events.has(span.session) else REORDER_SECONDS

    def admit_claude_event(self, event: ClaudeRecord) -> bool:
        # A prompt and its span share no id, only their moment.
        if self._prompts_from_spans and (second := _second_of_prompt(event)):
            for off in (-1, 0, 1):
                if self._prompts_from_spans.has((event.session, second + off)):
                    return False
        self._sessions_with_events.add(event.session)
        return True

    def admit_claude_span(self, span: ClaudeRecord) -> bool:
        if span.shared_id:
            return self._event_ids.add(span.shared_id)
        if self._sessions_with_events.has(span.session):
            return False
        if second := _second_of_prompt(span):
            self._prompts_from_spans.add((span.session, second))
        return True

    # In the GenAI conventions, a model call's span is the richer form.

    def admit_inference_event(self, call: ModelCall) -> bool:
        if self._traces_with_model_spans.has(call.trace):
            return False
        self._calls_from_events.add((call.trace, call.span))
        return True

    def admitted_span_steps(self, steps: list[Step]) -> list[Step]:
        for trace in dict.fromkeys([step.trace for step in steps if type(step) is ModelCall]):
            self._traces_with_model_spans.add(trace)
        if not (told := self._calls_from_events):
            return steps
        return [step for step in steps if not (type(step) is ModelCall and told.has((step.trace, step.span)))]


def _second_of_prompt(record: ClaudeRecord) -> int:
    return int(record.steps[0].time) if record.steps and type(record.steps[0]) is UserTurn else 0
