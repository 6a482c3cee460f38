"""Gives each trace its rules, and has them take up each span at once or after a wait."""

from collections.abc import Callable, Iterable, Sequence
from math import inf

from engine.dimension_keys import DimensionKeys
from engine.steps import Step, known_at
from otel_receiver.counts import Counts
from otel_receiver.spans.forest import Growth
from otel_receiver.spans.infer import waits
from otel_receiver.spans.infer.calls import RecentCalls
from otel_receiver.spans.infer.context import Shared
from otel_receiver.spans.infer.conversations import Conversations
from otel_receiver.spans.infer.known_agents import KnownAgents
from otel_receiver.spans.infer.named_scopes import NamedScopes
from otel_receiver.spans.infer.scheduler import Scheduler
from otel_receiver.spans.infer.strays import Strays
from otel_receiver.spans.infer.trace_rules import TraceRules
from otel_receiver.spans.records import SpanRecord
from otel_receiver.spans.tree import MISSING, Tree

_NO_SPAN = SpanRecord("", "", "", MISSING)


class Inference:
    """Counts every span that may give steps as waiting, mapped or dropped."""

    def __init__(
        self, counts: Counts, on_estimate: Callable[[SpanRecord], None], dimensions: DimensionKeys, *, live: bool
    ) -> None:
        self._counts = counts
        self._live = live
        self._steps: list[Step] = []
        self._scheduler = Scheduler(counts, live=live)
        self._conversations = Conversations(counts)
        agents, scopes = KnownAgents(counts), NamedScopes(counts)
        self._shared = Shared(
            self._steps.append,
            self._scheduler,
            agents,
            scopes,
            self._conversations,
            Strays(counts),
            RecentCalls(counts),
            on_estimate,
            counts,
            dimensions,
            NamedScopes(counts),
        )
        self._rules: dict[Tree, TraceRules] = {}
        """For as long as the forest has the tree."""

    def add(self, grown: Sequence[Growth], now: float) -> None:
        self._scheduler.move_on(now, sum(growth.weight for growth in grown))
        for growth in grown:
            tree = growth.tree
            rules = self._rules.get(tree)
            if rules is None:
                rules = self._rules[tree] = TraceRules.of(tree, self._shared)
            rules.add(growth.spans, now)
            self._scheduler.spans_arrived(tree, growth.spans)
            if growth.trimmed:
                rules.trim()
                self._scheduler.trim(tree)
        # Only now, since what one trace means may depend on another of the same batch.
        for growth in grown:
            self._take_up(self._rules[growth.tree], growth.active)

    def advance(self, closed: Iterable[Tree], now: float) -> list[Step]:
        """The steps so far, with those whose wait is over. The trees in `closed` will get no more spans."""
        self._scheduler.move_on(now)
        self._close(closed)
        self._scheduler.release()
        self._conversations.forget_idle(now)
        return self._take_steps()

    def flush(self, closed: Iterable[Tree]) -> list[Step]:
        self._close(closed)
        self._scheduler.release_all()
        return self._take_steps()

    def is_due(self, now: float) -> bool:
        return self._scheduler.is_due(now) or self._conversations.has_idle(now)

    def _take_up(self, rules: TraceRules, spans: Iterable[SpanRecord]) -> None:
        scheduler, emit = self._scheduler, rules.emit
        for span in spans:
            reason = rules.reason_to_wait(span) if self._live else waits.FOR_REST_OF_FILE
            if reason is not None:
                action = rules.emit_unless_inner if reason is waits.FOR_OUTER_SPAN else rules.emit_held
                scheduler.wait(reason, action, span, span.start)
            elif not scheduler.run_now(emit, span):
                self._counts.dropped += 1
            elif span.is_turn:
                scheduler.wait(waits.FOR_OTHER_TURNS, rules.emit_turn, span, span.start)
            else:
                self._counts.mapped += 1

    def _close(self, trees: Iterable[Tree]) -> None:
        for tree in trees:
            self._scheduler.wait(waits.FOR_REST_OF_RUN, self._rules.pop(tree).close, _NO_SPAN, inf)

    def _take_steps(self) -> list[Step]:
        steps = sorted(self._steps, key=known_at)
        self._steps.clear()
        return steps
