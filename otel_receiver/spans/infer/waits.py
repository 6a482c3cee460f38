"""Every reason for which something waits. Spans are exported when they end, in any order, and some never are."""

from typing import Final

from msgspec import Struct


class Wait(Struct, frozen=True):
    holds_span: bool = False
    """The span counts as waiting, and as mapped only afterwards."""


class UntilBatchEnds(Wait, frozen=True):
    """Until all the spans of the present request have been taken up."""


class Delay(Wait, frozen=True):
    """For a short and fixed time."""


class UntilSpanArrives(Wait, frozen=True):
    """Until one particular span arrives, and then for a delay; or until its trace is closed."""


# A span is held, since one that is on its way could change what it means.
FOR_REST_OF_FILE: Final = Delay(holds_span=True)
"""A file is in no order, and nobody is waiting for its steps."""
FOR_CONVERSATION_ID: Final = Delay(holds_span=True)
"""Its trace has no conversation id yet, and the traces of its instrumentation usually get one."""
FOR_DIMENSIONS: Final = Delay(holds_span=True)
"""No span of its trace has stated a dimension yet, and in the traces of its instrumentation one usually does."""
FOR_USER_TURN: Final = Delay(holds_span=True)
"""A tool call in a run that a person may have begun. A backlog of a chat must not pass for one turn that repeats."""
FOR_SOURCE_OR_TARGET: Final = Delay(holds_span=True)
"""It states a delegation, and one of the two agents is not known yet."""
FOR_AGENT_INSIDE_TOOL: Final = Delay(holds_span=True)
"""A tool that may prove to be a call to an agent."""
FOR_OTHER_TURNS: Final = Delay(holds_span=True)
"""An agent's turn. How control came to it depends on the turns before and around it."""
FOR_OUTER_SPAN: Final = Delay(holds_span=True)
"""A client's or a server's record of a call, of which the framework's would know more. It may be repeated."""

# A rule puts off a decision.
FOR_EARLIER_RUNS: Final = UntilBatchEnds()
"""A run has ended, or shows no text. After a clear pause a person began it, and that need wait no longer."""
FOR_EARLIER_PROMPT: Final = Delay()
"""Only a trace's first prompt can be a person's."""
FOR_TOOL_SPANS: Final = Delay()
"""A prompt tells of tool calls, which count only if they have no spans of their own."""
FOR_MODEL_CALLS: Final = Delay()
"""An agent's total makes up for the token counts that its model calls lost, once they are all counted."""
FOR_EXACT_COUNTS: Final = Delay()
"""A model call's counts were evicted. They are estimated only if no other span has them."""
FOR_TOOLS_TO_END: Final = Delay()
"""Model calls have asked for tools that have not ended, which may be agents calling each other ever deeper."""
FOR_REST_OF_RUN: Final = Delay()
"""A run's end comes after all its steps."""

# A step cannot be told without one particular span.
FOR_NODE: Final = UntilSpanArrives()
"""The graph's node around a model call repeats the counts that the call lost."""
FOR_SOURCE_NAME: Final = UntilSpanArrives()
"""The agent that delegates is named only on a span that is still open."""
FOR_ENCLOSING_SPAN: Final = UntilSpanArrives()
"""A turn has none before it, and the span around it will tell whether it was called."""
FOR_LINKED_SPAN: Final = UntilSpanArrives()
"""A span says that it follows another, which names the agent that handed over."""
