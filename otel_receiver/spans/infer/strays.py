"""Model and tool spans that are a trace of their own, as when a program loses its trace's context in a thread.

Another trace of the service may tell of the same call. Only what the two say of it shows that, so it has to match.
"""

from collections import deque

from engine.bounded_map import BoundedMap
from otel_receiver.counts import Counts
from otel_receiver.dialects.model import MODEL, TOOL
from otel_receiver.spans.records import ImpliedCall, SpanRecord, Usage
from otel_receiver.spans.tree import OVERLAP_SECONDS

MAX_MODEL_CALLS = 20_000
MODEL_CALLS_PER_CONVERSATION = 256
MAX_TOOL_CALLS = 10_000


class Strays:
    def __init__(self, counts: Counts) -> None:
        self._model_calls: BoundedMap[tuple[str, str], deque[tuple[float, int]]] = BoundedMap(
            MAX_MODEL_CALLS, counts.count_eviction
        )
        """By service and conversation, the start and the input tokens of each."""
        self._tool_calls: BoundedMap[tuple[str, str, int], int] = BoundedMap(MAX_TOOL_CALLS, counts.count_eviction)
        """By service, tool and arguments, how many no prompt has told of yet."""

    def add(self, root: SpanRecord) -> None:
        if root.role == MODEL and root.usage:
            key = root.service, root.conversation
            calls = self._model_calls.get(key) or deque(maxlen=MODEL_CALLS_PER_CONVERSATION)
            calls.append((root.start, root.usage.input_tokens))
            self._model_calls.put(key, calls, len(calls) + 4)
        elif root.role == TOOL and root.content and root.content.arguments:
            call = root.service, root.tool, root.content.arguments
            self._tool_calls.put(call, self._tool_calls.get(call, 0) + 1)

    def add_up_to(self, total: Usage, agent: SpanRecord, conversation: str) -> bool:
        """Whether those that began while the agent ran have exactly its input tokens."""
        for key in {(agent.service, conversation), (agent.service, "")}:
            calls = self._model_calls.get(key, ())
            tokens = [tokens for start, tokens in calls if agent.start - OVERLAP_SECONDS <= start < agent.end]
            if tokens and sum(tokens) == total.input_tokens:
                return True
        return False

    def take_tool_call(self, service: str, call: ImpliedCall) -> bool:
        """Whether this call had a span. Each span stands for one call."""
        key = service, call.tool, call.content.arguments if call.content else 0
        left = self._tool_calls.discard(key) or 0
        if left > 1:
            self._tool_calls.put(key, left - 1)
        return left > 0
