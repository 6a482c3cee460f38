"""What the reader remembers of a trace, in order to digest only the text that can matter."""

from math import inf

from msgspec import Struct

from otel_receiver.dialects.model import MODEL, TOOL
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

    def add(self, span: SpanRecord) -> None:
        if span.role == MODEL:
            self.tools.add_model_call(span)
            self.has_words = span.said is not None
        elif span.role == TOOL:
            self.tools.add_tool(span)
        if span.is_turn and span.start > self.last_turn_start:
            self.last_turn_start = span.start

    def add_prompt(self, span: SpanRecord) -> None:
        if span.prompt is not None and span.role == MODEL:
            self.first_prompt_start = min(self.first_prompt_start, span.start)
