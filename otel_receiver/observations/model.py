"""What is left of a log event or a coding agent's span once it is read: names, ids, counts, times and digests.

The intake journal stores these by position, so a change to their fields needs a new version of its format.
"""

from msgspec import Struct

from engine.steps import Content, ModelCall, Step


class Observation(Struct, tag=True, array_like=True, gc=False):
    id: int
    """A digest that is the same when the record is sent again."""


class PlainEvent(Observation):
    """An event that means the same whatever else arrives."""

    steps: list[Step]


class ForwardedSteps(Observation):
    """From another loopsight."""

    steps: list[Step]


class InferenceEvent(Observation):
    """A model call in a trace, whose spans may tell it too."""

    call: ModelCall


class ClaudeRecord(Observation):
    """An event or a span of Claude Code. Where a step's agent or target is empty, other records name it."""

    time: float
    session: str
    steps: list[Step]
    shared_id: int
    """The same for an event and its span, and also that event's `id`. Zero if they share none."""
    subagent: str
    """The id of the subagent that acted."""
    finished_subagent: str | None = None
    """The type of a subagent whose result comes next."""
    caller: str = ""
    """The id of the subagent that called the one which acted or finished. Empty for the main agent."""


class ToolFailure(Observation):
    """Claude Code states a tool's error in a span beneath the tool's own."""

    tool_span: str
    error: Content | None


class TurnTotal(Observation):
    """OpenClaw's sum of a turn's usage."""

    scope: str
    call: ModelCall


class ModelSpans(Struct, tag=True, array_like=True, frozen=True, gc=False):
    """OpenClaw told single model calls in this trace. The spans themselves are left to the general rules."""

    service: str
    scope: str
    trace: str
    with_usage: bool


LogObservation = PlainEvent | ForwardedSteps | InferenceEvent | ClaudeRecord
SpanObservation = ClaudeRecord | ToolFailure | TurnTotal | ModelSpans
