"""Sees agents calling each other ever deeper while none of those calls has returned.

Until then only model calls are exported, each under a different parent that is still open, and each asking for a tool
that has not ended. A short chain waits for the real spans; a long one may never unwind.
"""

from collections.abc import Iterable
from itertools import pairwise

from msgspec import Struct

from engine.bounded_map import BoundedMap
from engine.steps import Delegation
from otel_receiver.dialects import dialect_named
from otel_receiver.dialects.model import MODEL, TOOL, WRAPPER
from otel_receiver.dialects.tool_names import tool_name
from otel_receiver.spans.infer import waits
from otel_receiver.spans.infer.context import Context
from otel_receiver.spans.records import SOME_TOOL, SpanRecord
from otel_receiver.spans.tree import MISSING, OVERLAP_SECONDS

DEPTH = 5
UNNAMED_DEPTH = 12
"""From here on, a tool's own name stands for an agent that nothing else names."""
MAX_OPEN_CALLS = 1024


class OpenCalls(Struct, gc=False):
    _context: Context
    _asking: BoundedMap[str, SpanRecord] | None = None
    """By the open span around it, each model call whose tool has not ended."""
    _reported: dict[str, tuple[str, str, str]] = {}
    """By that span, the caller, the callee and the caller's instance of a call that was reported before it returned."""
    _look_is_due: bool = False

    def add(self, spans: Iterable[SpanRecord]) -> None:
        for span in spans:
            if span.role == MODEL and (span.tool or self._asking):
                self._note_model_call(span, span.parent)
            if self._asking:
                call = self._asking.pop(span.id, None)
                if span.role == TOOL:
                    self._asking.pop(span.parent, None)
                elif call is not None and dialect_named(call.dialect).tools_follow_turns:
                    self._note_model_call(call, span.id)

    def take_reported(self, tool: SpanRecord) -> tuple[str, str, str] | None:
        """What was reported, if the call through this tool was reported while it ran."""
        if self._reported:
            for ancestor in self._context.tree.ancestors(tool):
                if ancestor.id in self._reported:
                    return self._reported.pop(ancestor.id)
                if ancestor.role != WRAPPER or not dialect_named(tool.dialect).tools_follow_turns:
                    break
        return None

    def trim(self) -> None:
        self._reported = self._context.tree.kept(self._reported)

    def _note_model_call(self, call: SpanRecord, parent: str) -> None:
        around = self._context.tree.spans.get(parent)
        if around is None:
            return
        if around.role not in (MISSING, TOOL) and dialect_named(call.dialect).tools_follow_turns:
            around = self._around_tools(around)
        if call.tool and around.role == MISSING:
            if self._asking is None:
                self._asking = BoundedMap(MAX_OPEN_CALLS, self._context.shared.counts.count_eviction)
            self._asking.put(around.id, call)
            if len(self._asking) >= DEPTH and not self._look_is_due:
                self._look_later(call)
        elif self._asking:
            self._asking.discard(around.id)

    def _around_tools(self, step: SpanRecord) -> SpanRecord:
        """Where tools run after the step that asked for them, the span that is open meanwhile lies further up."""
        around = step
        for around in self._context.tree.ancestors(step):
            if around.role == TOOL:
                break
        return around

    def _look_later(self, newest: SpanRecord) -> None:
        self._look_is_due = True
        self._context.shared.scheduler.wait(waits.FOR_TOOLS_TO_END, self._look, newest, newest.end)

    def _look(self, until: SpanRecord) -> None:
        """Report the calls that were open when `until` began, and still are."""
        context = self._context
        self._look_is_due = False
        for (call, caller, around), (_, callee, _) in pairwise(self._chain(until.start)):
            if caller and around in context.tree.spans and around not in self._reported:
                instance = context.instances.of_work(call, caller)
                self._reported[around] = caller, callee, instance
                where = call.service, context.ids.for_step(call), caller, call.trace, call.id
                context.emit(Delegation(call.end, *where, callee, call=True, running=True, instance=instance))
        if self._asking and (newest := next(reversed(self._asking.values()))) is not until:
            self._look_later(newest)

    def _chain(self, until: float) -> list[tuple[SpanRecord, str, str]]:
        """Each model call of a long enough chain, with its agent and the span around it."""
        context = self._context
        asking = [(around, call) for around, call in (self._asking or {}).items() if call.start <= until]
        chain: list[tuple[SpanRecord, str, str]] = []
        for around, call in sorted(asking, key=lambda item: item[1].start):
            if chain and chain[-1][0].end > call.start + OVERLAP_SECONDS:
                return []  # These run side by side.
            agent = context.owners.find(call)[0]
            if not agent and chain:
                tool = chain[-1][0].tool
                agent = context.shared.agents.behind(call.service, tool) or tool_name(tool).subject
                if not agent and len(asking) >= UNNAMED_DEPTH and tool != SOME_TOOL:
                    agent = tool
            if chain and (not agent or agent == chain[-1][1]):
                chain.clear()
            chain.append((call, agent, around))
        return chain if len(chain) >= DEPTH else []
