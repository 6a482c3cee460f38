"""What is particular to one coding agent: how its records are read, and how they complete one another."""

import re
from collections.abc import Callable

from msgspec import Struct

from engine.content import Digester
from engine.steps import Step
from otel_receiver.counts import Counts
from otel_receiver.coverage import Coverage
from otel_receiver.decode.keys import Keys
from otel_receiver.observations.model import AgentRecord
from otel_receiver.observations.raw_record import RawRecord

MAX_SESSIONS = 20_000
"""In each table of a joiner."""


class Reader:
    """Sees the text, and one record at a time. It keeps no state, since a restart does not read anything again."""

    def __init__(self, digester: Digester, coverage: Coverage) -> None:
        self._digester = digester
        self._coverage = coverage

    def event(self, event: RawRecord) -> AgentRecord | None:
        """Unless the record has an id, it gets the event's."""
        return None

    def identified_event(self, event: RawRecord) -> AgentRecord | None:
        if record := self.event(event):
            record.id = record.id or event.event_digest(self._digester)
            self._coverage.saw(event.service, record.program)
        return record

    def span(self, span: RawRecord) -> AgentRecord | None:
        return None


class Joiner:
    """Sees the records that were read, each once, and keeps what one must know of another."""

    def __init__(self, counts: Counts) -> None:
        pass

    def note(self, record: AgentRecord) -> bool:
        """On its arrival. True if it was only there to be noted."""
        return False

    def locate(self, record: AgentRecord) -> None:
        """Gives a record that states no session one, if the others have told it by now."""

    def complete(self, record: AgentRecord) -> None:
        """After its wait, in order of time, if it counts. This may change its steps."""

    def flush(self) -> list[Step]:
        """The steps that it has kept back, at the end of the input."""
        return []


class Program(Struct, frozen=True, kw_only=True):
    name: str
    senders: re.Pattern[str]
    """Matches the start of its instrumentation scopes, in lower case."""
    prefix: str
    """Of its events' names, which some records leave out."""
    reader: type[Reader]
    joiner: type[Joiner] = Joiner
    events: tuple[str, ...] = ()
    reads_span: Callable[[str, Keys], bool]
    """By the span's name and its attributes' keys."""
    is_internal: Callable[[Keys], bool]
    """Whether any other span says nothing. The rest are left to the general rules."""
    repeats_inference: bool = False
    """Its GenAI inference events only repeat its own."""
    has_threads: bool = False
    """Each subagent has a session of its own, so a record waits until it is known where its session belongs."""
    has_thin_spans: bool = False
    """They say far less than its events, so they wait longer to see whether a new session sends those."""
