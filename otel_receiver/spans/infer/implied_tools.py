"""Tool calls that only a prompt tells of, where a program traces its model client and not its tools."""

from collections.abc import Iterable
from functools import partial

from msgspec import Struct

from engine.bounded_map import BoundedMap
from engine.steps import ToolCall
from otel_receiver.dialects.model import TOOL
from otel_receiver.spans.infer import waits
from otel_receiver.spans.infer.context import Context
from otel_receiver.spans.records import ImpliedCall, SpanRecord

MAX_CALL_IDS = 4096
_MAX_TOOLS = 16


class ImpliedTools(Struct, gc=False):
    _context: Context
    _with_spans: dict[str, None]
    """The names of the first few tools that had spans."""
    _call_ids: BoundedMap[int, None] | None = None

    def add(self, spans: Iterable[SpanRecord]) -> None:
        for span in spans:
            if span.implied:
                self._take_new_calls(span)
            elif span.role == TOOL and len(self._with_spans) < _MAX_TOOLS:
                self._with_spans[span.tool] = None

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
        if calls:
            shared.scheduler.wait(waits.FOR_TOOL_SPANS, partial(self._emit, calls), span, span.start)

    def _emit(self, calls: list[ImpliedCall], span: SpanRecord) -> None:
        context = self._context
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
            has_span = has_span or any(call.tool in run.tools for run in runs)
            if not has_span and not context.shared.agents.behind(span.service, call.tool):
                context.shared.emit(ToolCall(span.start, *where, call.tool, 0.0, False, call.content, instance))
