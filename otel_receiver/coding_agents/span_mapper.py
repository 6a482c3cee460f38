"""Makes steps of the coding agents' spans, once they have waited for the records that say more."""

from functools import partial

from msgspec.structs import replace

from engine.bounded_map import BoundedMap
from engine.seen_ids import SeenIds
from engine.steps import Content, Delegation, RunEnd, Step, ToolCall
from otel_receiver.coding_agents.openclaw import TurnTotals
from otel_receiver.coding_agents.subagents import Subagents
from otel_receiver.counts import Counts
from otel_receiver.observations.model import ClaudeRecord, ModelSpans, SpanObservation, ToolFailure, TurnTotal
from otel_receiver.observations.twins import REORDER_SECONDS, Twins
from otel_receiver.observations.waiting import MAX_WAITING, WaitQueue

MAX_SPAN_IDS = 200_000


class CodingSpanMapper:
    def __init__(self, waiting: WaitQueue, twins: Twins, subagents: Subagents, counts: Counts) -> None:
        self._waiting = waiting
        self._twins = twins
        self._subagents = subagents
        self._counts = counts
        self._seen = SeenIds(MAX_SPAN_IDS, counts.count_eviction)
        self._totals = TurnTotals(counts)
        self._errors: BoundedMap[str, Content | None] = BoundedMap(2 * MAX_WAITING, counts.count_eviction)

    def add(self, observations: list[SpanObservation], now: float) -> None:
        """Their steps come from the queue."""
        counts = self._counts
        for span in observations:
            if isinstance(span, ModelSpans):
                self._totals.note(span)
            elif not self._seen.add(span.id):
                counts.duplicate += 1
            elif isinstance(span, ToolFailure):
                counts.ignored += 1
                self._errors.put(span.tool_span, span.error)
            elif isinstance(span, TurnTotal):
                self._waiting.hold(partial(self._total, span), span.call.time, now + REORDER_SECONDS, counts)
            else:
                self._waiting.hold(partial(self._claude, span), span.time, now + self._twins.wait_of(span), counts)

    def has_seen(self, span: SpanObservation) -> bool:
        return not isinstance(span, ModelSpans) and self._seen.has(span.id)

    def _total(self, total: TurnTotal) -> list[Step]:
        return self._counts.count_outcome(self._totals.uncounted(total))

    def _claude(self, span: ClaudeRecord) -> list[Step]:
        if not self._twins.admit_claude_span(span):
            self._counts.duplicate += 1
            # No event tells that a turn has ended.
            return [step for step in span.steps if type(step) is RunEnd]
        for step in span.steps:
            if step.span in self._errors and isinstance(step, ToolCall | Delegation):
                step.failed = True
                if error := self._errors[step.span]:
                    step.content = replace(error, arguments=step.content.arguments if step.content else 0)
        return self._counts.count_outcome(self._subagents.named_steps(span))
