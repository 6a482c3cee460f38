"""Who gave work to whom: as a span states it, as nesting shows it, or as the order of turns implies it."""

from bisect import bisect, insort
from collections.abc import Iterable
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from engine.steps import Content, Delegation, Return
from otel_receiver.dialects import dialect_named
from otel_receiver.dialects.model import AGENT, MODEL, TOOL, WRAPPER
from otel_receiver.dialects.tool_names import tool_name
from otel_receiver.spans.infer import waits
from otel_receiver.spans.infer.context import Context
from otel_receiver.spans.infer.conversations import HUMAN_PAUSE_SECONDS, Run
from otel_receiver.spans.infer.open_calls import OpenCalls
from otel_receiver.spans.infer.scheduler import Action
from otel_receiver.spans.records import SpanRecord, Target
from otel_receiver.spans.tree import KEPT_SPANS, MISSING, OVERLAP_SECONDS

NAMELESS_REPEATS = 3
NAMELESS_CALLS = 32
"""An agent whose name is still to come may delegate so often to one agent, or in all, before we go on without it."""
LAUNCH_MARGIN_SECONDS = 0.5
"""An agent that takes this much longer than the tool around it was started in the background."""


class Delegations(Struct, gc=False):
    _context: Context
    _open_calls: OpenCalls
    _callees: dict[str, tuple[str, ...] | None] = {}
    """By missing span, the targets of the delegations that wait for its name. None once they no longer do."""
    _model_calls: dict[str, list[float]] = {}
    """By span, the starts of the model calls directly beneath it, in order."""

    def add_model_calls(self, calls: Iterable[SpanRecord]) -> None:
        for call in calls:
            insort(self._model_calls.setdefault(call.parent, []), call.start)

    def knows_both_agents(self, span: SpanRecord, target: Target) -> bool:
        context = self._context
        if not target.explicit and not context.shared.agents.spelled(span.service, target.name):
            return False
        # Where tools follow turns, the turn that ran this one may be on its way.
        return bool(span.agent or (not dialect_named(span.dialect).tools_follow_turns and context.owners.find(span)[0]))

    def stated(self, target: Target, span: SpanRecord) -> None:
        """Emit what a span with a target says."""
        context = self._context
        if context.statements.is_late(span):
            return
        source, missing = context.owners.find(span)
        in_control = "" if source else context.owners.in_control(span)
        if not source and not target.call and in_control != target.name:
            source = in_control
        if source or not self._await_name(missing, target.name, partial(self.stated, target), span):
            name = context.shared.agents.spelled(span.service, target.name) or target.name
            self._emit(span, source or in_control, name, call=target.call)

    def linked(self, follows: tuple[str, ...], span: SpanRecord) -> None:
        """Emit a handoff from the agent of each span that `span` follows."""
        tree, scheduler = self._context.tree, self._context.shared.scheduler
        for index, id in enumerate(follows):
            upstream = tree.spans.get(id)
            if upstream is None or upstream.role == MISSING:
                rest = partial(self.linked, follows[index:])
                if scheduler.wait_for_span(waits.FOR_LINKED_SPAN, rest, span, tree, id):
                    return
            elif upstream.agent and upstream.agent != span.agent:
                self._emit(span, upstream.agent, span.agent, call=False)

    def turn(self, turn: SpanRecord) -> None:
        """Emit how control came to the agent whose turn this is, unless a span has stated that."""
        context = self._context
        tree = context.tree
        before, above = tree.place(turn)
        if context.statements.answers_call(turn, above):
            return
        if above is not None and above.role != TOOL and self._was_called(turn):
            context.instances.note_return(turn)
            if above.role == AGENT or not self._await_name(above, turn.agent, self.turn, turn):
                self._infer(turn, above.agent, call=True)
        elif before is not None:
            if dialect_named(turn.dialect).order_is_handoff:
                self._infer(turn, before.agent, call=False)
        elif above is None:
            self._continues_previous_run(turn)
        elif above.role == MISSING:
            # The root may belong to a service that sends us nothing, so a trace's first turn does not wait for it.
            if not (turn.start <= tree.outline.start + OVERLAP_SECONDS and self._continues_previous_run(turn)):
                context.shared.scheduler.wait_for_span(waits.FOR_ENCLOSING_SPAN, self.turn, turn, tree, above.id)
        elif above.role == TOOL:
            self._through_tool(turn, above)
        else:
            # An agent that starts inside a model call was transferred to: the call stays open around what it asked for.
            self._infer(turn, above.agent, call=tree.spans[turn.parent].role != MODEL)

    def trim(self) -> None:
        kept = self._context.tree.kept
        self._callees = kept(self._callees)
        self._model_calls = {id: starts[-KEPT_SPANS:] for id, starts in kept(self._model_calls).items()}

    def _was_called(self, turn: SpanRecord) -> bool:
        """Whether an agent with no tool span around it was still used as a tool."""
        if turn.role != AGENT:
            return False
        step = self._context.tree.spans[turn.parent]
        if step.role == WRAPPER and step.dialect == turn.dialect and dialect_named(turn.dialect).steps_call_agents:
            return True
        return self._context.tools.was_asked_for(turn.agent)

    def _through_tool(self, turn: SpanRecord, tool: SpanRecord) -> None:
        context = self._context
        if (records := context.calls.of(tool)).inner and records.span.trace == tool.trace:
            tool = records.at_its_best()
        source, missing = context.owners.find(tool)
        if context.statements.target_of(tool) or (turn.role == MODEL and source == turn.agent):
            return
        if source or not self._await_name(missing, turn.agent, self.turn, turn):
            source = source or context.owners.in_control(tool)
            call = not tool_name(tool.tool).hands_off
            # Durations do not depend on whose clock is right.
            if call and turn.end - turn.start > tool.end - tool.start + LAUNCH_MARGIN_SECONDS:
                self._emit(_as_launched(tool, turn), source, turn.agent, call=True, in_background=True)
            else:
                self._emit(tool, source, turn.agent, call=call)

    def _caller_went_on(self, call: SpanRecord) -> bool:
        """Whether the model was asked again, beside the call and while it ran."""
        starts = self._model_calls.get(call.parent, ())
        after = bisect(starts, call.start + OVERLAP_SECONDS)
        return after < len(starts) and starts[after] < call.end - OVERLAP_SECONDS

    def _continues_previous_run(self, turn: SpanRecord) -> bool:
        """Emit the handoff from the conversation's previous run, if this one carries on from it."""
        history = self._context.history
        run = history.run
        earlier = history.earlier()
        previous = next((other for other in earlier if other.outline.last), None)
        if previous is None or run.exchange.by_person or not dialect_named(turn.dialect).order_is_handoff:
            return False
        first, last = previous.outline.first, previous.outline.last
        if not (first and last) or last.end > turn.start + OVERLAP_SECONDS:
            return False
        # With no prompt to go by, a run that starts from the top after a pause is taken for the user's next request.
        paused = history.pause_after(earlier[earlier.index(previous) :]) >= HUMAN_PAUSE_SECONDS
        if not run.exchange.prompt.digest and first.agent == turn.agent and paused:
            return False
        self._infer(turn, last.agent, call=False, previous=previous)
        return True

    def _infer(self, turn: SpanRecord, source: str, *, call: bool, previous: Run | None = None) -> None:
        context = self._context
        stated = (previous or context.history.run).handoffs.take(turn.agent, turn.start)
        if not stated and source != turn.agent:
            context.statements.note_inferred(turn)
            self._emit(
                turn, source, turn.agent, call=call, conversation=context.history.conversation if previous else ""
            )

    def _await_name(self, missing: SpanRecord | None, callee: str, resume: Action, span: SpanRecord) -> bool:
        """Have a delegation wait for the span that names its source, unless that might hide a loop."""
        callees = None if missing is None else self._callees.get(missing.id, ())
        if missing is None or callees is None:
            return False
        tree, scheduler = self._context.tree, self._context.shared.scheduler
        if callees.count(callee) < NAMELESS_REPEATS and len(callees) < NAMELESS_CALLS:
            self._callees[missing.id] = (*callees, callee)
            return scheduler.wait_for_span(waits.FOR_SOURCE_NAME, resume, span, tree, missing.id)
        self._callees[missing.id] = None
        scheduler.give_up_on_span(tree, missing.id)
        return False

    def _emit(
        self,
        span: SpanRecord,
        source: str,
        target: str,
        *,
        call: bool,
        conversation: str = "",
        in_background: bool = False,
    ) -> None:
        context = self._context
        service, conversation = span.service, conversation or context.ids.for_step(span)
        content = span.call_content or span.content
        if span.role == TOOL and (reported := self._open_calls.take_reported(span)):
            source, target, instance = reported
            where = service, conversation, source, span.trace, span.id
            context.emit(Return(span.end, *where, target, span.failed, content, instance, span.error))
            return
        time = span.end if span.role != TOOL and target != span.agent else span.start
        step = Delegation(time, service, conversation, source, span.trace, span.id, target, call)
        step.instance = context.instances.of_caller(span, source)
        if call and (in_background or (span.role == AGENT and self._caller_went_on(span))):
            # As one step, it would come after all that the caller did meanwhile.
            step.time, step.running = span.start, True
            where = service, conversation, source, span.trace, span.id
            context.emit(step)
            context.emit(Return(span.end, *where, target, span.failed, content, step.instance, span.error))
            return
        if call:
            step.duration, step.content, step.error = span.end - span.start, content, span.error
        else:
            context.instances.note_handoff(target)
        step.failed = span.failed and (call or span.role == TOOL)
        context.emit(step)


def _as_launched(tool: SpanRecord, turn: SpanRecord) -> SpanRecord:
    """The call lasts as long as the turn, and the tool's result is only a receipt."""
    given = tool.call_content or tool.content
    task = given and Content(given.arguments, task=given.task)
    return replace(tool, end=tool.start + turn.end - turn.start, content=None, call_content=task)
