"""What is left of a request, or of a poll of transcripts, once it is read. None of it is text.

The intake journal stores these by position, so a change to their fields needs a new version of its format.
"""

from msgspec import Struct

from engine.steps import Step
from otel_receiver.observations.model import LogObservation, SpanObservation
from otel_receiver.spans import SpanBatch

Positions = dict[str, tuple[int, int]]
"""For each transcript: the bytes read, and a digest of the last few of them."""


class _Entry(Struct, tag=True, array_like=True):
    pass


class SpansRead(_Entry):
    general: SpanBatch
    of_coding_agents: list[SpanObservation]


class LogsRead(_Entry):
    events: list[LogObservation]


class TimePassed(_Entry):
    """A tick while something waits."""


class Restarted(_Entry):
    """The time since the entry before this one was not spent waiting."""


class TranscriptsRead(_Entry):
    steps: list[Step]
    positions: Positions
    """Of the files that moved on."""


OtlpEntry = SpansRead | LogsRead | TimePassed | Restarted
