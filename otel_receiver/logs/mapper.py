"""Makes steps of the log events that were read, each once."""

from collections import Counter
from functools import partial

from msgspec.structs import astuple

from engine.seen_ids import SeenIds
from engine.steps import ModelCall, Step
from otel_receiver.coding_agents.mapper import AgentMapper
from otel_receiver.counts import Counts
from otel_receiver.observations.model import AgentRecord, ForwardedSteps, InferenceEvent, LogObservation
from otel_receiver.observations.twins import TWIN_WAIT_SECONDS, InferenceTwins
from otel_receiver.observations.waiting import WaitQueue

MAX_EVENT_IDS = 200_000
MAX_FORWARDED_STEPS = 200_000


class LogMapper:
    def __init__(
        self, seen: SeenIds, waiting: WaitQueue, twins: InferenceTwins, agents: AgentMapper, counts: Counts
    ) -> None:
        self._seen = seen
        self._waiting = waiting
        self._twins = twins
        self._agents = agents
        self._counts = counts
        self._forwarded = SeenIds(MAX_FORWARDED_STEPS, counts.count_eviction)

    def add(self, events: list[LogObservation], now: float) -> list[Step]:
        """The steps that need not wait. The others come from the queue."""
        steps: list[Step] = []
        for event in events:
            if not self._seen.add(event.id):
                self._counts.duplicate += 1
            elif isinstance(event, AgentRecord):
                steps += self._agents.add(event, now, self._counts)
            elif isinstance(event, InferenceEvent):
                call = event.call
                self._waiting.hold(partial(self._inference, call), call.time, now + TWIN_WAIT_SECONDS, self._counts)
            elif isinstance(event, ForwardedSteps):
                steps += self._counted(self._new_steps(event.steps) or None)
            else:
                steps += self._counted(event.steps)
        return steps

    def _inference(self, call: ModelCall) -> list[Step]:
        return self._counted([call] if self._twins.admit_event(call) else None)

    def _new_steps(self, steps: list[Step]) -> list[Step]:
        """A sender that restarts may send a step again in another record. Equal steps in one record are distinct."""
        occurrences: Counter[int] = Counter()
        new = []
        for step in steps:
            key = _key_of(step)
            occurrences[key] += 1
            if self._forwarded.add((key, occurrences[key])):
                new.append(step)
        return new

    def _counted(self, steps: list[Step] | None) -> list[Step]:
        """None stands for an event whose steps another record has given."""
        if steps is None:
            self._counts.duplicate += 1
            return []
        return self._counts.count_outcome(steps)


def _key_of(step: Step) -> int:
    time, service, conversation, agent, trace, span, *what, _dimensions = astuple(step)
    # A sender that shuts down stops waiting for a span's conversation, agent and dimensions, and may know them later.
    return hash((type(step), time, service, trace, span or (conversation, agent), *what))
