"""Tool calls that only a prompt tells of, where a program traces its model client and not its tools.

MCP's own spans have neither arguments nor results by default, so a prompt that tells of their calls is preferred.
"""

from collections.abc import Iterable
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from engine.bounded_map import BoundedMap
from engine.steps import ToolCall
from otel_receiver.dialects.model import TOOL
from otel_receiver.dialects.tool_names import is_same_tool
from otel_receiver.spans.infer import waits
from otel_receiver.spans.infer.context import Context
from otel_receiver.spans.records import ImpliedCall, SpanRecord
from otel_receiver.spans.tool_evidence import is_bare_mcp

MAX_CALL_IDS = 4096
_MAX_TOOLS = 16
_MAX_MCP_TOOLS = 256
_MAX_UNTOLD = 8
"""Prompts may stop telling, as when they grow long enough to be cut short."""


class ImpliedTools(Struct, gc=False):
    _context: Context
    _with_spans: dict[str, None]
    """The names of the first few tools that had spans."""
    _call_ids: BoundedMap[int, None] | None = None
    _told: dict[str, SpanRecord] = {}
    """By tool, the last model call whose prompt told of it."""
    _counted_by_mcp: dict[str, int] = {}
    """By tool, the calls that MCP's spans gave before any prompt told of it."""
    _untold: int = 0
    """Calls that were left to a prompt since the last one that told of any."""

    def add(self, spans: Iterable[SpanRecord]) -> None:
        with_spans = self._with_spans
        for span in spans:
            if span.implied:
                self._take_new_calls(span)
            elif (
                span.role == TOOL
                and span.tool not in with_spans
                and len(with_spans) < _MAX_TOOLS
                and not is_bare_mcp(span)
            ):
                with_spans[span.tool] = None

    def take_over(self, span: SpanRecord) -> bool:
        """Whether a prompt will tell of this call. If not, the span counts, and one call of a prompt's does not."""
        has_tool_spans = self._context.tools.has_tool_spans
        is_told = any(is_same_tool(tool, span.tool) and not has_tool_spans(call) for tool, call in self._told.items())
        if is_told and self._untold < _MAX_UNTOLD:
            self._untold += 1
            return True
        if len(self._counted_by_mcp) < _MAX_MCP_TOOLS or span.tool in self._counted_by_mcp:
            self._counted_by_mcp[span.tool] = self._counted_by_mcp.get(span.tool, 0) + 1
        return False

    def _was_counted_by_mcp(self, tool: str) -> bool:
        for name, calls in self._counted_by_mcp.items():
            if calls and is_same_tool(name, tool):
                self._counted_by_mcp[name] -= 1
                return True
        return False

    def _take_new_calls(self, span: SpanRecord) -> None:
        """A retry, or a span around this one, has the same prompt, so each call is taken once."""
        shared = self._context.shared
        if self._call_ids is None:
            self._call_ids = BoundedMap(MAX_CALL_IDS, shared.counts.count_eviction)
        calls = []
        for call in span.implied:
            if call.id not in self._call_ids:
                self._call_ids.put(call.id, None)
                calls.append(call)
                if len(self._told) < _MAX_MCP_TOOLS:
                    self._told[call.tool] = replace(span, implied=())
        if calls:
            shared.scheduler.wait(waits.FOR_TOOL_SPANS, partial(self._emit, calls), span, span.start)

    def _emit(self, calls: list[ImpliedCall], span: SpanRecord) -> None:
        context, self._untold = self._context, 0
        # Where another trace stands for the model call, that one tells of its tools too.
        if context.tools.has_tool_spans(span) or context.calls.of(span).span.trace != span.trace:
            return
        # Where nothing holds a run together, a tool's span is a trace of its own.
        runs = context.history.run, *context.history.earlier()
        agent = context.owners.best_guess(span)
        where = span.service, context.ids.for_step(span), agent, span.trace, span.id
        instance = context.instances.of_work(span, agent)
        for call in calls:
            has_span = context.shared.strays.take_tool_call(span.service, call)
            has_span = has_span or any(call.tool in run.tools for run in runs) or self._was_counted_by_mcp(call.tool)
            if not has_span and not context.shared.agents.behind(span.service, call.tool):
                context.emit(ToolCall(span.start, *where, call.tool, 0.0, False, call.content, instance, call.error))
