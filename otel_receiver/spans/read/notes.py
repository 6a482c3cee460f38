"""What the reader remembers of a trace, in order to digest only the text that can matter."""

from math import inf

from msgspec import Struct

from otel_receiver.dialects.model import MODEL
from otel_receiver.spans.records import SpanRecord
from otel_receiver.spans.tool_evidence import ToolEvidence


class TraceNotes(Struct, gc=False):
    """It is made from records alone, so replaying them restores it."""

    trace: str
    tools: ToolEvidence
    last_turn_start: float = -inf
    first_prompt_start: float = inf
    """Of a model call."""
    has_words: bool = False
    """The latest model call had its own."""
    _unsifted: list[SpanRecord] = []
    """`tools` is needed only once a batch has been read, so it is given the batch's spans together."""

    def add(self, span: SpanRecord) -> None:
        self._unsifted.append(span)
        if span.role == MODEL:
            self.has_words = span.said is not None
        if span.is_turn and span.start > self.last_turn_start:
            self.last_turn_start = span.start

    def end_batch(self) -> None:
        self.tools.add(self._unsifted)
        self._unsifted.clear()

    def add_prompt(self, span: SpanRecord) -> None:
        if span.prompt is not None and span.role == MODEL:
            self.first_prompt_start = min(self.first_prompt_start, span.start)
