"""Counts each model call once, although a framework and its model client may both record it, one inside the other.

A span stands for the larger of its own usage and that of the model calls beneath it. Only growth is emitted, so the
total is the same in whatever order the spans come. An agent's usage counts only where its calls have no spans.
"""

from bisect import bisect, bisect_left, insort
from collections.abc import Sequence
from functools import partial
from operator import attrgetter, sub

from msgspec import Struct

from engine.steps import ModelCall
from otel_receiver.dialects import dialect_named
from otel_receiver.dialects.model import AGENT, MODEL, TOOL, UNKNOWN, WRAPPER
from otel_receiver.spans.infer import waits
from otel_receiver.spans.infer.context import Context
from otel_receiver.spans.infer.words import Words
from otel_receiver.spans.records import SpanRecord, Usage
from otel_receiver.spans.tree import KEPT_SPANS, MISSING, OVERLAP_SECONDS

Tally = tuple[int, ...]
"""Calls, and then input, output, cache read and cache write tokens."""
_NOTHING: Tally = (0, 0, 0, 0, 0)
_COMPARED_TOTALS = 8


class _AgentTotal(Struct, gc=False):
    """An agent's usage that was counted for want of model spans."""

    start: float
    end: float
    unmatched: Tally
    """The part that no model span has told of since."""


_start = attrgetter("start")


class ModelCalls(Struct, gc=False):
    _context: Context
    _words: Words
    _starts: list[float] = []
    """Of all model spans, in order."""
    _own: dict[str, Tally] = {}
    _below: dict[str, Tally] = {}
    _agent_totals: list[_AgentTotal] = []
    _uncounted_model: str | None = None
    """The model of the last call that came without token counts."""
    _uncounted_in: dict[str, tuple[str, str]] = {}
    """By span, the model and agent of such a call directly beneath it."""
    _unused_replies: dict[str, Usage] = {}
    """By span, usage that only repeats a reply. It fills in for a call beneath that comes without counts."""

    def add(self, spans: Sequence[SpanRecord], model_calls: Sequence[SpanRecord]) -> None:
        for call in model_calls:
            insort(self._starts, call.start)
        self._words.add(model_calls)
        if below := self._below:
            gathered = [(span, below[span.id]) for span in spans if span.id in below and span.role in (WRAPPER, MODEL)]
            for span, while_missing in gathered:
                self._pass_up(span, while_missing)

    def emit(self, span: SpanRecord, usage: Usage) -> None:
        if span.role == MODEL:
            self._count(span, usage, usage.model, span.agent)
        elif span.role == WRAPPER:
            if uncounted := self._uncounted_in.get(span.id):
                self._count(span, usage, uncounted[0], span.agent or uncounted[1])
            else:
                self._unused_replies[span.id] = usage
        elif not self._repeats_other_spans(span, usage):
            self._count(span, usage, usage.model, span.agent)
        elif dialect_named(span.dialect).totals_own_calls:
            self._context.shared.scheduler.wait(waits.FOR_MODEL_CALLS, partial(self._make_up, usage), span, span.end)

    def emit_late_words(self, outer: SpanRecord) -> None:
        if (call := self._words.take_owed(outer)) and call.usage:
            self._emit(call, call.agent, call.usage.model, _NOTHING, None, outer.said)

    def trim(self) -> None:
        self._words.trim()
        kept = self._context.tree.kept
        del self._starts[:-KEPT_SPANS], self._agent_totals[:-KEPT_SPANS]
        self._own, self._below = kept(self._own), kept(self._below)
        self._uncounted_in, self._unused_replies = kept(self._uncounted_in), kept(self._unused_replies)

    def _repeats_other_spans(self, agent: SpanRecord, usage: Usage) -> bool:
        """An agent's usage is its own only if no agent ran inside it, and no model span for it meanwhile."""
        context = self._context
        if agent.id in context.tree.turns or context.shared.strays.add_up_to(usage, agent, context.ids.outermost):
            return True
        if agent.start == agent.end or dialect_named(agent.dialect).totals_accumulate:  # Of which calls is not known.
            return bool(self._starts)
        first = bisect_left(self._starts, agent.start - OVERLAP_SECONDS)
        return first < len(self._starts) and self._starts[first] < agent.end

    def _count(self, span: SpanRecord, usage: Usage, model: str, agent: str) -> None:
        """Emit what has not been counted yet."""
        input_tokens, output_tokens = usage.input_tokens, usage.output_tokens
        if lacks_counts := UNKNOWN in (input_tokens, output_tokens):
            input_tokens, output_tokens = max(input_tokens, 0), max(output_tokens, 0)
        elif input_tokens < (cached := usage.cache_read_tokens + usage.cache_write_tokens):
            input_tokens += cached  # Then it was stated without them, as Anthropic's API does.
        calls = int(span.role != WRAPPER)
        own = calls, input_tokens, output_tokens, usage.cache_read_tokens, usage.cache_write_tokens
        below = self._below.get(span.id)
        new = self._pass_up(span, own if below is None else _less(_larger(own, below), below))
        if span.role == AGENT:
            insort(self._agent_totals, _AgentTotal(span.start, span.end, new), key=_start)
        else:
            self._own[span.id] = own
            if self._agent_totals:
                new = self._beyond_agent_total(span, new)
        if new[0] or new[1] or new[2]:
            said = self._words.take(span) if new[0] else None
            self._emit(span, agent, model, new, usage.usd if new[0] or new is own else None, said)
        if lacks_counts:
            self._note_uncounted(span, model, agent)

    def _beyond_agent_total(self, span: SpanRecord, tally: Tally) -> Tally:
        """For a model span that comes after the total of the agent that was running then."""
        after = bisect(self._agent_totals, span.start + OVERLAP_SECONDS, key=_start)
        for total in reversed(self._agent_totals[max(after - _COMPARED_TOTALS, 0) : after]):
            if span.start < total.end:
                matched = tuple(map(min, tally, total.unmatched))
                tally, total.unmatched = _less(tally, matched), _less(total.unmatched, matched)
        return tally

    def _note_uncounted(self, span: SpanRecord, model: str, agent: str) -> None:
        self._uncounted_model = model
        parent = self._context.tree.spans.get(span.parent)
        if parent is not None and parent.role in (WRAPPER, MISSING):
            self._uncounted_in[parent.id] = model, agent
            if reply := self._unused_replies.pop(parent.id, None):
                self.emit(parent, reply)

    def _make_up(self, total: Usage, agent: SpanRecord) -> None:
        """Emit the tokens that an agent's model calls lost."""
        _, input_tokens, output_tokens, _, _ = self._below.get(agent.id, _NOTHING)
        lost = 0, total.input_tokens - input_tokens, total.output_tokens - output_tokens, 0, 0
        if self._uncounted_model is not None and lost[1] > 0 and lost[2] >= 0:
            self._emit(agent, agent.agent, self._uncounted_model, lost, None, None)

    def _pass_up(self, span: SpanRecord, growth: Tally) -> Tally:
        """Tell the ancestors that `span` stands for more. Returns the part that none of them had counted."""
        for ancestor in self._context.tree.ancestors(span):
            role, id = ancestor.role, ancestor.id
            if role == TOOL:
                break
            before = self._below.get(id, _NOTHING)
            after = self._below[id] = growth if before is _NOTHING else _sum(before, growth)
            if own := self._own.get(id):
                growth = _less(_larger(own, after), _larger(own, before))
            if role == AGENT:
                break
        return growth

    def _emit(
        self, span: SpanRecord, agent: str, model: str, tally: Tally, usd: float | None, said: bytes | None
    ) -> None:
        context = self._context
        calls, input_tokens, output_tokens, cache_read_tokens, cache_write_tokens = tally
        agent = agent or context.owners.best_guess(span)
        context.shared.emit(
            ModelCall(
                span.end,
                span.service,
                context.ids.for_step(span),
                agent,
                span.trace,
                span.id,
                model,
                input_tokens,
                output_tokens,
                cache_read_tokens,
                cache_write_tokens,
                usd,
                0,
                span.announced if calls else (),
                calls,
                False,
                said,
                context.instances.of_work(span, agent),
                span.end - span.start if span.role == MODEL else 0.0,
            )
        )


def _sum(one: Tally, other: Tally) -> Tally:
    """Spelled out, since nearly every call needs it and `map` takes three times as long."""
    return one[0] + other[0], one[1] + other[1], one[2] + other[2], one[3] + other[3], one[4] + other[4]


def _larger(one: Tally, other: Tally) -> Tally:
    return tuple(map(max, one, other))


def _less(total: Tally, counted: Tally) -> Tally:
    return tuple(map(sub, total, counted))
