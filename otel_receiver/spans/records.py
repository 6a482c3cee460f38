"""What spans say, once they have been read: names, ids, counts, times and digests, and never text.

Records are immutable and mean the same in any process, so they can be written to disk and replayed.
"""

from msgspec import Struct

from engine.steps import Content, Dimensions

SOME_TOOL = "?"
"""For a model call that asked for a tool and does not say which."""


class Record(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    pass


class Remains(Record, frozen=True):
    """What is left to go by where a model call's counts were evicted. Sizes are in characters."""

    prompt: int
    """Its messages and tools, with a guess for the messages that are gone."""
    whole_prompt: int
    """Zero unless it survives as one text."""
    message: int
    """The usual size of one."""
    answer: int
    attributes: int
    """How many the span was given. Zero if it lost none, and states only a total."""
    total_tokens: int


class Usage(Record, frozen=True):
    """Input and output tokens may be `UNKNOWN`."""

    model: str
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    usd: float | None
    provider: str = ""
    server: str = ""
    cache_write_1h_tokens: int = 0
    remains: Remains | None = None
    embeds: bool = False


class Target(Record, frozen=True):
    """The agent to which a span says that it delegates."""

    name: str
    call: bool = False
    explicit: bool = False
    """It comes from an attribute, so it is spelled as the agent's name is."""
    guessed: bool = False
    """It comes from the tool's name alone, so it holds only if such an agent exists."""


class Prompt(Record, frozen=True):
    """The user's words at the end of a prompt. All is zero for a model's prompt that ends with something else."""

    digest: int = 0
    shape: int = 0
    """A digest without the digits."""
    phrases: bytes = b""
    """See `phrases.sample`."""


class ImpliedCall(Record, frozen=True):
    """A tool call whose result ends a prompt."""

    id: int
    tool: str
    content: Content | None
    error: str = ""


class SpanRecord(Record, frozen=True):
    trace: str
    id: str
    parent: str
    """Empty for a root."""
    role: str
    service: str = ""
    start: float = 0.0
    end: float = 0.0
    scope: str = ""
    dialect: str = ""
    agent: str = ""
    conversation: str = ""
    is_turn: bool = False
    """It stands for a turn of `agent`."""
    tool: str = ""
    """For a model call, the first tool that it asked for."""
    usage: Usage | None = None
    announced: tuple[str, ...] = ()
    """The tools that a model call asked for."""
    content: Content | None = None
    """A tool's arguments and result."""
    failed: bool = False
    call_content: Content | None = None
    """The task and the answer, where the span may be a call to an agent."""
    target: Target | None = None
    follows: tuple[str, ...] = ()
    """Ids of the spans whose agents handed over to this one."""
    creates_agent: bool = False
    prompt: Prompt | None = None
    """Only where it may be the first of its trace."""
    answer: bytes | None = None
    """A sample of its phrases, only where it may be the last of its trace."""
    implied: tuple[ImpliedCall, ...] = ()
    """Only where the calls may have no spans of their own."""
    said: bytes | None = None
    """See `ModelCall.said`."""
    invocation: str = ""
    """The same for the spans of one invocation of an agent, where the framework says which they are."""
    error: str = ""
    """See `ToolCall.error`."""
    resource: Dimensions = ()
    stated: Dimensions = ()
    """The dimensions among its own attributes."""


class PlainSpan(Record, frozen=True):
    """A span that is not about agents. It matters only if it proves to lie around some that are."""

    parent: str
    end: float
    stated: Dimensions = ()


PlainSpans = dict[str, PlainSpan]
"""Those of one trace, by id."""

CoverageNote = tuple[str, str, str, bool, bool, bool]
"""A service, a dialect and a role; whether such a span named its agent, had its role's tokens or arguments, and
lost token counts."""


class SpanBatch(Struct, array_like=True):
    """One request, read."""

    spans: list[SpanRecord] = []
    plain: dict[str, dict[str, PlainSpans]] = {}
    """By service and trace. Every service of the request is here."""
    coverage: list[CoverageNote] = []
    received: int = 0
    own: int = 0
    """Spans that loopsight itself exported."""
    repeated: int = 0
    """Plain spans that it has twice."""
    dropped: int = 0
    errors: int = 0
    runs: dict[str, str] = {}
    """By trace, the id under which the same run may be sent to /trace."""
