"""Makes steps of the coding agents' records, once they have waited for those that say more.

A record is noted on arrival. After its wait it is held against its twin, put in its root's conversation, completed by
its program's joiner, and told apart from the records of other subagents.
"""

from functools import partial

from engine.bounded_map import BoundedMap
from engine.seen_ids import SeenIds
from engine.steps import RunEnd, Step
from otel_receiver.coding_agents.program import MAX_SESSIONS
from otel_receiver.coding_agents.registry import PROGRAMS
from otel_receiver.coding_agents.subagents import Subagents
from otel_receiver.coding_agents.thread_links import ThreadLinks
from otel_receiver.counts import Counts
from otel_receiver.observations.model import AgentRecord
from otel_receiver.observations.twins import REORDER_SECONDS, TWIN_WAIT_SECONDS, AgentTwins
from otel_receiver.observations.waiting import WaitQueue

MAX_SPAN_IDS = 200_000

_PROGRAMS = {program.name: program for program in PROGRAMS}


class AgentMapper:
    def __init__(self, waiting: WaitQueue, event_ids: SeenIds, log_counts: Counts, span_counts: Counts) -> None:
        self._waiting = waiting
        self._span_counts = span_counts
        self._span_ids = SeenIds(MAX_SPAN_IDS, span_counts.count_eviction)
        self._twins = AgentTwins(event_ids, log_counts)
        self._threads = ThreadLinks(log_counts)
        self._subagents = Subagents(log_counts)
        self._joiners = {program.name: program.joiner(log_counts) for program in PROGRAMS}
        self._first_heard: BoundedMap[str, float] = BoundedMap(MAX_SESSIONS, log_counts.count_eviction)

    def add(self, event: AgentRecord, now: float, counts: Counts) -> list[Step]:
        """For an event that is new. Gives its steps unless it has to wait."""
        if self._note(event, counts):
            return []
        if _PROGRAMS[event.program].has_threads:
            self._hold(event, now, counts)
            return []
        return self._release(event, counts)

    def add_spans(self, spans: list[AgentRecord], now: float) -> None:
        """Their steps come from the queue."""
        counts = self._span_counts
        for span in spans:
            if not self._span_ids.add(span.id):
                counts.duplicate += 1
            elif not self._note(span, counts):
                self._hold(span, now, counts)

    def has_seen_span(self, span: AgentRecord) -> bool:
        return self._span_ids.has(span.id)

    def flush(self) -> list[Step]:
        return [step for joiner in self._joiners.values() for step in joiner.flush()]

    def _note(self, record: AgentRecord, counts: Counts) -> bool:
        if record.link:
            self._threads.link(record.link)
        if record.twin and not record.is_poorer:
            self._twins.note_richer(record)
        is_done = self._joiners[record.program].note(record)
        counts.ignored += is_done
        return is_done

    def _hold(self, record: AgentRecord, now: float, counts: Counts) -> None:
        release, is_ready = partial(self._release, record, counts), partial(self._is_ready, record, now)
        self._waiting.hold(release, record.time, now + REORDER_SECONDS, counts, is_ready)

    def _is_ready(self, record: AgentRecord, arrived: float, now: float) -> bool:
        program, twins = _PROGRAMS[record.program], self._twins
        if not record.session:
            self._joiners[record.program].locate(record)
        first_heard = self._first_heard.put(record.session, self._first_heard.get(record.session, arrived))
        if now > arrived + TWIN_WAIT_SECONDS:
            return True
        if record.is_poorer and twins.has_richer(record.session):
            # The end of a run must not overtake the events of that run.
            return twins.is_covered(record) and not _run_ends(record)
        is_unplaced = program.has_threads and not self._threads.knows(record.session)
        if is_unplaced or (record.is_poorer and program.has_thin_spans):
            return bool(record.session) and now > first_heard + TWIN_WAIT_SECONDS
        return True

    def _release(self, record: AgentRecord, counts: Counts) -> list[Step]:
        joiner = self._joiners[record.program]
        _labelled(record.steps, record)  # The joiner may keep some back.
        if not record.session:
            joiner.locate(record)
            if not record.session:
                return counts.count_outcome([])
        if not (self._twins.admit_poorer(record) if record.is_poorer else self._twins.admit_richer(record)):
            counts.duplicate += 1
            # No event tells that a turn has ended.
            return _run_ends(record)
        self._threads.place(record)
        joiner.complete(record)
        return counts.count_outcome(_labelled(self._subagents.named_steps(record), record))


def _labelled(steps: list[Step], record: AgentRecord) -> list[Step]:
    for step in steps:
        step.dimensions = step.dimensions or record.dimensions
    return steps


def _run_ends(record: AgentRecord) -> list[Step]:
    return [step for step in record.steps if type(step) is RunEnd]
