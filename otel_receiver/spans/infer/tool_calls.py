"""Tool spans that are ordinary work: they reach no agent, and do not record another span's call again."""

from msgspec import Struct

from engine.steps import ToolCall
from otel_receiver.dialects import dialect_named
from otel_receiver.dialects.model import TOOL
from otel_receiver.dialects.tool_names import tool_name
from otel_receiver.spans.infer.context import Context
from otel_receiver.spans.infer.implied_tools import ImpliedTools
from otel_receiver.spans.records import SpanRecord
from otel_receiver.spans.tool_evidence import is_bare_mcp


class ToolCalls(Struct, gc=False):
    _context: Context
    _implied: ImpliedTools
    _handing_off: tuple[str, str] | None = None
    """The agent, and the span around it, that last used a handoff tool which names no target."""

    def may_hold_agent(self, span: SpanRecord) -> bool:
        """Whether an agent's span may yet turn up inside it."""
        context = self._context
        return span.id not in context.tree.turns and context.shared.agents.may_be_behind(span.service, span.tool)

    def is_stated_outside(self, span: SpanRecord) -> bool:
        """Whether another record of the call states its delegation."""
        outer = self._context.calls.of(span).span if span.role == TOOL else span
        return outer.id != span.id and outer.target is not None

    def emit(self, span: SpanRecord) -> None:
        context = self._context
        call = context.calls.of(span)
        if call.span.id != span.id:
            return
        call.is_taken_up = True
        if call.counted or self._reaches_agent(span):
            return
        call.counted = (1,)
        if call.inner:
            if any(inner.id in context.tree.turns or (inner.target and inner.target.explicit) for inner in call.inner):
                return
            span = call.at_its_best()
        if span.content is None and is_bare_mcp(span) and self._implied.take_over(span):
            return
        agent = span.agent or context.owners.best_guess(span)
        context.emit(
            ToolCall(
                span.end,
                span.service,
                context.ids.for_step(span),
                agent,
                span.trace,
                span.id,
                span.tool,
                span.end - span.start,
                span.failed,
                span.content or span.call_content,
                context.instances.of_work(span, agent),
                span.error,
            )
        )

    def _reaches_agent(self, span: SpanRecord) -> bool:
        tree = self._context.tree
        turns = tree.turns.get(span.id)
        if turns and not (dialect_named(span.dialect).tools_follow_turns and turns[-1].agent == span.agent):
            return True
        name = tool_name(span.tool)
        if not name.hands_off or name.subject or span.failed:
            return False
        # The order of turns will tell to whom. A second try in the same turn shows that it was to nobody.
        above = tree.place(span)[1]
        previous, self._handing_off = self._handing_off, (span.agent, above.id if above else "")
        return previous != self._handing_off
