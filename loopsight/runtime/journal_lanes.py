"""Chooses each entry's lane of the intake journal, so that other traffic cannot push out what agents sent."""

from compat_http.oma_trace import TraceEventRead
from engine.bounded_map import BoundedMap
from loopsight.storage.intake_journal import Lane
from otel_receiver.entries import OtlpEntry, SpansRead, TranscriptsRead
from otel_receiver.spans import SpanBatch

MAX_AGENT_TRACES = 30_000

Entry = OtlpEntry | TraceEventRead | TranscriptsRead


class JournalLanes:
    def __init__(self) -> None:
        self.evicted = 0
        self._agent_traces: BoundedMap[str, None] = BoundedMap(MAX_AGENT_TRACES, self._count_eviction)

    def split(self, entry: Entry) -> list[tuple[Lane, Entry]]:
        """Adding the parts one after the other is the same as adding the whole."""
        if not isinstance(entry, SpansRead):
            return [(Lane.TRANSCRIPTS if isinstance(entry, TranscriptsRead) else Lane.AGENTS, entry)]
        self.note(entry)
        batch = entry.general
        # A span that is not about agents still matters if it may lie between two that are.
        kept = {
            service: {trace: traces.pop(trace) for trace in list(filter(self._agent_traces.__contains__, traces))}
            for service, traces in batch.plain.items()
        }
        if not (batch.spans or entry.of_coding_agents or any(kept.values())):
            return [(Lane.OTHER_SPANS, entry)]
        others, batch.plain = SpansRead(SpanBatch(plain=batch.plain), []), kept
        return [(Lane.AGENTS, entry), *([(Lane.OTHER_SPANS, others)] if any(others.general.plain.values()) else [])]

    def note(self, entry: SpansRead) -> None:
        known = self._agent_traces
        for trace in {span.trace: None for span in entry.general.spans if span.trace not in known}:
            known.put(trace, None)

    def _count_eviction(self, _trace: str, _: None) -> None:
        self.evicted += 1
