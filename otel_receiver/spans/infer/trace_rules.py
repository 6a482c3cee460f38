"""The rules of one trace, and which of them takes up which span."""

from collections.abc import Sequence
from functools import partial
from math import inf

from msgspec import Struct

from engine.steps import RunEnd
from otel_receiver.dialects.mcp import MCP
from otel_receiver.dialects.model import AGENT, MODEL, TOOL
from otel_receiver.spans.infer import waits
from otel_receiver.spans.infer.calls import Calls
from otel_receiver.spans.infer.context import Context, Shared
from otel_receiver.spans.infer.conversation_ids import ConversationIds
from otel_receiver.spans.infer.conversations import Exchange, History, Run
from otel_receiver.spans.infer.delegations import Delegations
from otel_receiver.spans.infer.implied_tools import ImpliedTools
from otel_receiver.spans.infer.instances import Instances
from otel_receiver.spans.infer.open_calls import OpenCalls
from otel_receiver.spans.infer.owners import Owners
from otel_receiver.spans.infer.statements import StatementList, Statements
from otel_receiver.spans.infer.tool_calls import ToolCalls
from otel_receiver.spans.infer.trace_dimensions import TraceDimensions
from otel_receiver.spans.infer.usage import ModelCalls
from otel_receiver.spans.infer.user_turns import UserTurns
from otel_receiver.spans.infer.words import Words
from otel_receiver.spans.records import SpanRecord
from otel_receiver.spans.tool_evidence import ToolEvidence
from otel_receiver.spans.tree import Tree


class TraceRules(Struct, frozen=True, gc=False):
    _context: Context
    _model_calls: ModelCalls
    _tool_calls: ToolCalls
    _implied_tools: ImpliedTools
    _open_calls: OpenCalls
    _delegations: Delegations
    _user_turns: UserTurns

    @classmethod
    def of(cls, tree: Tree, shared: Shared) -> "TraceRules":
        run = Run(tree.outline, StatementList(), Exchange(), {})
        statements = Statements(tree, shared.counts, run.handoffs, StatementList())
        keys = shared.dimension_keys
        dimensions = TraceDimensions(tree, keys.names, shared.add_step, bool(keys.carried))
        context = Context(
            shared,
            tree,
            ConversationIds(tree),
            History(shared.conversations, run),
            statements,
            Owners(tree, statements),
            ToolEvidence(shared.counts),
            Instances(tree),
            Calls(tree, shared.recent_calls),
            dimensions,
            dimensions.emit,
        )
        open_calls, implied_tools = OpenCalls(context), ImpliedTools(context, run.tools)
        return cls(
            context,
            ModelCalls(context, Words(tree)),
            ToolCalls(context, implied_tools),
            implied_tools,
            open_calls,
            Delegations(context, open_calls),
            UserTurns(context, run.exchange),
        )

    def add(self, spans: Sequence[SpanRecord], now: float) -> None:
        """Let every rule take note of spans that have arrived. This emits nothing."""
        context = self._context
        shared, tree, ids, history = context.shared, context.tree, context.ids, context.history
        shared.agents.add(tree, spans)
        ids.add(spans)
        had_stated = context.dimensions.stated
        context.dimensions.add(spans)
        if context.dimensions.stated and shared.dimension_keys.carried:
            shared.stating_scopes.add(spans if had_stated else tree.spans.values())
        context.statements.add(spans)
        context.tools.add(spans)
        context.calls.add(spans)
        model_calls = [span for span in spans if span.role == MODEL]
        self._model_calls.add(spans, model_calls)
        self._delegations.add_model_calls(model_calls)
        self._implied_tools.add(spans)
        self._open_calls.add(spans)
        self._user_turns.add(spans)
        for span in spans:
            if not span.parent:
                shared.strays.add(span)
                shared.scheduler.wait(waits.FOR_EARLIER_RUNS, self._user_turns.decide_after_pause, span, span.start)
                shared.scheduler.wait(waits.FOR_REST_OF_RUN, self._end, span, inf)
        if ids.outermost and (tree.activity or history.run.exchange.prompt.digest):
            shared.named_scopes.add(spans if history.conversation else tree.spans.values())
            history.join(ids.outermost, ids.services, now)
            if spans and self._user_turns.may_lack_prompt():
                shared.scheduler.wait(waits.FOR_EARLIER_RUNS, self._user_turns.decide, spans[0], spans[0].start)

    def reason_to_wait(self, span: SpanRecord) -> waits.Delay | None:
        """Whether a span that is on its way could change what this one means."""
        context = self._context
        if (span.dialect == MCP.name or context.shared.recent_calls.inner_sources) and self._lacks_outer_span(span, 0):
            return waits.FOR_OUTER_SPAN
        if not (context.ids.outermost or context.ids.used) and context.shared.named_scopes.has(span):
            return waits.FOR_CONVERSATION_ID
        if context.dimensions.may_come and self._awaits_dimensions(span):
            return waits.FOR_DIMENSIONS
        if span.role == TOOL and self._user_turns.is_in_doubt():
            return waits.FOR_USER_TURN
        if span.target is not None and context.statements.target_of(span):
            return None if self._delegations.knows_both_agents(span, span.target) else waits.FOR_SOURCE_OR_TARGET
        if span.role == TOOL and self._tool_calls.may_hold_agent(span):
            return waits.FOR_AGENT_INSIDE_TOOL
        return waits.FOR_OTHER_TURNS if span.role == AGENT else None

    def emit(self, span: SpanRecord) -> None:
        """All the steps of a span that do not depend on the order of turns."""
        if span.usage is not None:
            self._model_calls.emit(span, span.usage)
        if span.said is not None:
            self._model_calls.emit_late_words(span)
        context, target = self._context, span.target
        if target is not None or (span.role == TOOL and span.id in context.tree.turns):
            context.instances.note_return(span)
        if target is not None and context.statements.target_of(span) and not self._tool_calls.is_stated_outside(span):
            if not target.guessed or context.shared.agents.spelled(span.service, target.name):
                self._delegations.stated(target, span)
                return
            context.statements.withdraw(span, target)
        if span.role == TOOL:
            self._tool_calls.emit(span)
        elif span.follows:
            self._delegations.linked(span.follows, span)

    def emit_turn(self, turn: SpanRecord) -> None:
        """The rest."""
        self._user_turns.decide(turn)
        self._delegations.turn(turn)

    def emit_held(self, span: SpanRecord) -> None:
        """Both, for a span whose wait is over."""
        self._user_turns.decide(span)
        self.emit(span)
        if span.is_turn:
            self._delegations.turn(span)

    def emit_unless_inner(self, span: SpanRecord, delays: int = 1) -> None:
        """For a span that has waited so many delays for another record of its call."""
        if self._lacks_outer_span(span, delays):
            again = partial(self.emit_unless_inner, delays=delays + 1)
            self._context.shared.scheduler.wait_longer(waits.FOR_OUTER_SPAN, again, span)
        else:
            self.emit_held(span)

    def trim(self) -> None:
        """Forget what is known of the spans that the tree has forgotten."""
        self._context.statements.trim()
        self._context.instances.trim()
        self._context.calls.trim()
        for rule in (self._model_calls, self._open_calls, self._delegations):
            rule.trim()

    def close(self, _: SpanRecord) -> None:
        """Go on without the spans that are still missing."""
        self._context.shared.scheduler.give_up_on_tree(self._context.tree)
        self._context.statements.close()

    def _awaits_dimensions(self, span: SpanRecord) -> bool:
        context = self._context
        if context.ids.used or context.tree.finished:
            return False
        return context.shared.stating_scopes.has(span)

    def _lacks_outer_span(self, span: SpanRecord, delays: int) -> bool:
        return span.role in (MODEL, TOOL) and self._context.calls.delays_for_outer_span(span) > delays

    def _end(self, root: SpanRecord) -> None:
        context = self._context
        self._user_turns.decide(root)
        ids, end = context.ids, context.tree.outline.end
        late = ids.late(root)
        for conversation in ids.used:
            context.emit(RunEnd(end, root.service, conversation, "", root.trace, root.id, conversation == late))
        if late and late not in ids.used:
            context.emit(RunEnd(end, ids.unnamed_service, late, "", root.trace, root.id, named_late=True))
