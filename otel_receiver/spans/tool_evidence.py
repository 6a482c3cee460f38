"""What the spans of one trace have shown of its tools. The read stage and the rules each keep their own."""

from collections.abc import Iterable
from math import inf

from msgspec import Struct

from engine.bounded_map import BoundedMap
from engine.content import digest_name
from otel_receiver.counts import Counts
from otel_receiver.dialects.mcp import MCP
from otel_receiver.dialects.model import MODEL, TOOL
from otel_receiver.dialects.tool_names import agent_key, tool_name
from otel_receiver.spans.records import SpanRecord

MAX_ANNOUNCED = 256
_MAX_SCOPES = 16


def is_bare_mcp(span: SpanRecord) -> bool:
    """Such a span says less of its call than the next prompt may."""
    return span.dialect == MCP.name and span.content is None


class ToolEvidence(Struct, gc=False):
    _counts: Counts
    _announced: BoundedMap[int, None] | None = None
    _first_model_calls: dict[str, float] = {}
    """By instrumentation scope."""
    _tool_scopes: tuple[str, ...] = ()
    _tools_start: float = inf
    _tools_end: float = -inf

    def add(self, spans: Iterable[SpanRecord]) -> None:
        first_calls = self._first_model_calls
        for span in spans:
            if span.role == MODEL:
                if span.start < first_calls.get(span.scope, inf) and len(first_calls) <= _MAX_SCOPES:
                    first_calls[span.scope] = span.start
                for tool in span.announced:
                    self._add_announced(tool)
            elif span.role == TOOL and (span.content or not is_bare_mcp(span)):
                if span.scope not in self._tool_scopes and len(self._tool_scopes) <= _MAX_SCOPES:
                    self._tool_scopes += (span.scope,)
                if span.start < self._tools_start:
                    self._tools_start = span.start
                if span.end > self._tools_end:
                    self._tools_end = span.end

    def was_asked_for(self, agent: str) -> bool:
        """Whether a model asked for a tool that is named after the agent."""
        return self._announced is not None and digest_name(agent_key(agent)) in self._announced

    def has_tool_spans(self, model_call: SpanRecord) -> bool:
        """Whether tools have spans where this call was made: in its own scope, or since its scope's first call."""
        return model_call.scope in self._tool_scopes or (
            self._tools_start <= model_call.end
            and self._tools_end >= self._first_model_calls.get(model_call.scope, -inf)
        )

    def _add_announced(self, tool: str) -> None:
        if not (name := tool_name(tool)).hands_off:
            if self._announced is None:
                self._announced = BoundedMap(MAX_ANNOUNCED, self._counts.count_eviction)
            self._announced.put(digest_name(name.key), None)
