"""What is left of a log event or a coding agent's span once it is read: names, ids, counts, times and digests.

The intake journal stores these by position, so a change to their fields needs a new version of its format.
"""

from msgspec import Struct

from engine.steps import Dimensions, ModelCall, Step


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


class Link(Struct, array_like=True, frozen=True, gc=False):
    """Where a thread belongs. With neither a parent nor a type, it is one that a person talks to."""

    thread: str
    parent: str = ""
    subagent_type: str = ""


class AgentRecord(Observation):
    """An event or a span of a coding agent. Where a step's agent or target is empty, other records name it."""

    program: str
    time: float
    session: str
    """As the record states it. In some programs each subagent has one of its own, which a `link` places."""
    steps: list[Step]
    twin: int = 0
    """The same for two records that tell of one thing. Zero if there is no other form."""
    is_poorer: bool = False
    """It counts only if its twin does not come."""
    has_call_id: bool = False
    """`twin` is that of one call. Otherwise it is the same for all calls of a kind, which pair off in order."""
    subagent: str = ""
    """The id of the subagent that acted or finished."""
    caller: str = ""
    """The id of the subagent that called that one. Empty for the main agent."""
    subagent_type: str | None = ""
    """Empty if it is not known, and None if a later record will tell."""
    finished_subagent: str | None = None
    """The type of a subagent whose result comes next."""
    link: Link | None = None
    alias: int = 0
    """A digest of the name by which a caller addresses the subagent that it calls."""
    resumes: bool = False
    """Its call goes to a subagent that exists."""
    never_returns: bool = False
    """Its call runs in the background, and nothing will tell of its end."""
    awaits_subagents: bool = False
    """Its returns are those of its agent's subagents, and not that agent's own."""
    role: str = ""
    """What it is to its program's `Joiner`."""
    size: int = 0
    """A figure that goes with the role."""
    dimensions: Dimensions = ()
    """For its steps, and for those that are made from it later."""


LogObservation = PlainEvent | ForwardedSteps | InferenceEvent | AgentRecord
