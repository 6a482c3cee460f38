"""One thing that is told in two forms, such as an event and a span, counts once. The poorer waits for the richer."""

from collections import deque

from msgspec.structs import replace

from engine.bounded_map import BoundedMap
from engine.remainders import take_off
from engine.seen_ids import SeenIds
from engine.steps import ModelCall, Step
from otel_receiver.counts import Counts
from otel_receiver.observations.model import AgentRecord

TWIN_WAIT_SECONDS = 10.0
"""Twice the interval at which exporters send a batch."""
REORDER_SECONDS = 2.0
MAX_REMEMBERED = 20_000
"""Of each kind: sessions, traces, and calls or prompts that the poorer form told."""
MAX_CALL_IDS = 200_000
MAX_TWINS_APART_SECONDS = 60.0

_Told = tuple[float, int, int]
"""A time, and tokens of input and of output."""


class AgentTwins:
    """For the records of coding agents."""

    def __init__(self, event_ids: SeenIds, counts: Counts) -> None:
        self._event_ids = event_ids
        self._richer_sessions = SeenIds(MAX_REMEMBERED, counts.count_eviction)
        self._richer_calls = SeenIds(MAX_REMEMBERED, counts.count_eviction)
        self._poorer_calls = SeenIds(MAX_CALL_IDS, counts.count_eviction)
        self._told: BoundedMap[tuple[str, int], deque[_Told]] = BoundedMap(MAX_REMEMBERED, counts.count_eviction)

    def note_richer(self, record: AgentRecord) -> None:
        self._richer_sessions.add(record.session)
        if record.has_call_id and record.twin != record.id:
            self._richer_calls.add(record.twin)

    def has_richer(self, session: str) -> bool:
        return self._richer_sessions.has(session)

    def is_covered(self, poorer: AgentRecord) -> bool:
        if poorer.has_call_id:
            return self._event_ids.has(poorer.twin) or self._richer_calls.has(poorer.twin)
        return self._richer_sessions.has(poorer.session)

    def admit_poorer(self, record: AgentRecord) -> bool:
        """Says whether it counts, and remembers it so that a twin that comes too late does not."""
        if self.is_covered(record):
            return False
        if record.has_call_id:
            self._poorer_calls.add(record.twin)
        elif record.twin:
            key, step = (record.session, record.twin), record.steps[0]
            told = self._told.get(key) or deque(maxlen=MAX_REMEMBERED)
            tokens = (step.input_tokens, step.output_tokens) if type(step) is ModelCall else (0, 0)
            told.append((record.time, *tokens))
            self._told.put(key, told, len(told))
        return True

    def admit_richer(self, record: AgentRecord) -> bool:
        """Says whether anything of it counts. After its twin, only the tokens which that lacked are left of it."""
        if record.has_call_id:
            if is_told := self._poorer_calls.has(record.twin):
                self._poorer_calls.discard(hash(record.twin))
            return not is_told
        if not (told := self._told.get(key := (record.session, record.twin))):
            return True
        while told and told[0][0] < record.time - MAX_TWINS_APART_SECONDS:
            told.popleft()
        if not told:
            return True
        _, input_tokens, output_tokens = told.popleft()
        self._told.put(key, told, len(told) or 1)
        call = record.steps[0]
        record.steps = _beyond(call, input_tokens, output_tokens) if type(call) is ModelCall else []
        return bool(record.steps)


def _beyond(call: ModelCall, input_tokens: int, output_tokens: int) -> list[Step]:
    rest = replace(call, said=None, duration=0.0)
    return [rest] if take_off(rest, call.calls, call.input_tokens if input_tokens else 0, output_tokens) else []


class InferenceTwins:
    """In the GenAI conventions, a model call's span is the richer form."""

    def __init__(self, counts: Counts) -> None:
        self._traces_with_model_spans = SeenIds(MAX_REMEMBERED, counts.count_eviction)
        self._calls_from_events = SeenIds(MAX_REMEMBERED, counts.count_eviction)

    def admit_event(self, call: ModelCall) -> bool:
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
