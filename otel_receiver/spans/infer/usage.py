"""Counts each model call once, although a framework and its model client may both record it.

A span stands for the larger of its own usage and that of the model calls beneath it, or of its partner beside it. Only
growth is emitted, so the total is the same in whatever order the spans come. An agent's usage counts only where its
calls have no spans, and an estimate only where no span has the counts.
"""

from bisect import bisect, bisect_left, insort
from collections.abc import Sequence
from functools import partial
from operator import attrgetter, sub

from msgspec import Struct
from msgspec.structs import replace

from engine.steps import ModelCall
from otel_receiver.dialects import dialect_named
from otel_receiver.dialects.model import AGENT, MODEL, TOOL, WRAPPER
from otel_receiver.spans.infer import waits
from otel_receiver.spans.infer.calls import COMPARED_CALLS, Call, Tally, is_same_embedding
from otel_receiver.spans.infer.context import Context
from otel_receiver.spans.infer.estimates import Estimates
from otel_receiver.spans.infer.words import Words
from otel_receiver.spans.records import SpanRecord, Usage
from otel_receiver.spans.tree import KEPT_SPANS, MAX_DEPTH, MISSING, OVERLAP_SECONDS

_NOTHING: Tally = (0, 0, 0, 0, 0, 0)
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
    _estimates: Estimates | None = None
    """From the first call that needs one on."""
    _uncounted: Usage | None = None
    """Of the last call that came without token counts."""
    _uncounted_in: dict[str, SpanRecord] = {}
    """By span, such a call directly beneath it."""
    _unused_replies: dict[str, Usage] = {}
    """By span, usage that only repeats a reply. It fills in for a call beneath that comes without counts."""
    _embeddings: list[SpanRecord] = []
    """The last few that no second span has told of."""

    def add(self, spans: Sequence[SpanRecord], model_calls: Sequence[SpanRecord]) -> None:
        for call in model_calls:
            insort(self._starts, call.start)
        self._words.add(model_calls)
        if self._estimates:
            self._estimates.add(spans)
        if below := self._below:
            gathered = [(span, below[span.id]) for span in spans if span.id in below and span.role in (WRAPPER, MODEL)]
            for span, while_missing in gathered:
                self._pass_up(span, while_missing)

    def emit(self, span: SpanRecord, usage: Usage) -> None:
        if span.role == MODEL:
            self._take_up(span, usage)
        elif usage.embeds:
            self._count_embedding(span, usage)
        elif span.role == WRAPPER:
            call = self._uncounted_in.get(span.id)
            if call is None or call.usage is None or not self._is_last_in_parent(call):
                self._unused_replies[span.id] = usage
            else:
                self._count(call, _filled_in(call.usage, usage), self._context.calls.of(call))
        elif not self._repeats_other_spans(span, usage):
            new = self._grow(span, _tally_of(usage))
            insort(self._agent_totals, _AgentTotal(span.start, span.end, new), key=_start)
            if new[0] or new[1] or new[2]:
                self._emit(span, usage, new, usage.usd, self._words.take(span) if new[0] else None, summed=True)
        elif dialect_named(span.dialect).totals_own_calls:
            self._context.shared.scheduler.wait(waits.FOR_MODEL_CALLS, partial(self._make_up, usage), span, span.end)

    def emit_late_words(self, outer: SpanRecord) -> None:
        if (call := self._words.take_owed(outer)) and call.usage:
            self._emit(call, call.usage, _NOTHING, None, outer.said)

    def trim(self) -> None:
        self._words.trim()
        if self._estimates:
            self._estimates.trim()
        kept = self._context.tree.kept
        del self._starts[:-KEPT_SPANS], self._agent_totals[:-KEPT_SPANS]
        self._own, self._below = kept(self._own), kept(self._below)
        self._uncounted_in, self._unused_replies = kept(self._uncounted_in), kept(self._unused_replies)

    def _count_embedding(self, span: SpanRecord, usage: Usage) -> None:
        """It is spent, but is no call of the agent's model, so it is never a lap of a loop."""
        if twin := next((other for other in self._embeddings if is_same_embedding(span, other)), None):
            self._embeddings.remove(twin)
        elif usage.input_tokens or usage.usd:
            self._embeddings = [*self._embeddings[-COMPARED_CALLS:], span]
            self._emit(span, usage, (0, usage.input_tokens, 0, 0, 0, 0), usage.usd, None, summed=True)

    def _repeats_other_spans(self, agent: SpanRecord, usage: Usage) -> bool:
        """An agent's usage is its own only if no agent ran inside it, and no model span for it meanwhile."""
        context = self._context
        if agent.id in context.tree.turns or context.shared.strays.add_up_to(usage, agent, context.ids.outermost):
            return True
        if agent.start == agent.end or dialect_named(agent.dialect).totals_accumulate:  # Of which calls is not known.
            return bool(self._starts)
        first = bisect_left(self._starts, agent.start - OVERLAP_SECONDS)
        return first < len(self._starts) and self._starts[first] < agent.end

    def _take_up(self, span: SpanRecord, usage: Usage) -> None:
        call = self._context.calls.of(span)
        if call.span.id == span.id:
            call.is_taken_up = True
        elif not call.is_taken_up:
            return
        if call.inner:
            span, usage = _with_partners(span, usage, call)
        elif call.is_nested and (inner := self._words.last_call_in(span.id)) and inner.usage:
            usage = _with_details(usage, inner.usage)
        if usage.remains and not usage.model:
            usage = self._estimator().with_model(span, usage)
        self._count(span, usage, call)
        if usage.input_tokens < 0 or usage.output_tokens < 0:
            self._note_uncounted(span, usage)

    def _count(self, span: SpanRecord, usage: Usage, call: Call, estimated: bool = False) -> None:
        """Emit what has not been counted yet."""
        own = whole = _tally_of(usage)
        if call.counted:
            whole = _larger(whole, call.counted)
            own = _sum(self._own.get(span.id, _NOTHING), _less(whole, call.counted))
        is_alone = not call.counted and span.id not in self._below
        call.counted, new = whole, self._pass_up(span, own) if is_alone else self._grow(span, own)
        self._own[span.id] = own
        if self._agent_totals:
            new = self._beyond_agent_total(span, new)
        if new[0] or new[1] or new[2]:
            said = self._words.take(span) if new[0] else None
            self._emit(span, usage, new, usage.usd if new[0] else None, said, estimated)

    def _grow(self, span: SpanRecord, own: Tally) -> Tally:
        """Let the span stand for `own`. Returns the part that no span had counted."""
        had = _larger(self._own.get(span.id, _NOTHING), self._below.get(span.id, _NOTHING))
        return self._pass_up(span, _less(_larger(own, had), had))

    def _beyond_agent_total(self, span: SpanRecord, tally: Tally) -> Tally:
        """For a model span that comes after the total of the agent that was running then."""
        after = bisect(self._agent_totals, span.start + OVERLAP_SECONDS, key=_start)
        for total in reversed(self._agent_totals[max(after - _COMPARED_TOTALS, 0) : after]):
            if span.start < total.end:
                matched = tuple(map(min, tally, total.unmatched))
                tally, total.unmatched = _less(tally, matched), _less(total.unmatched, matched)
        return tally

    def _note_uncounted(self, span: SpanRecord, usage: Usage) -> None:
        self._uncounted = usage
        tree, scheduler = self._context.tree, self._context.shared.scheduler
        parent, is_first = tree.spans.get(span.parent), span.parent not in self._uncounted_in
        if parent is not None and parent.role in (WRAPPER, MISSING) and self._is_last_in_parent(span):
            self._uncounted_in[parent.id] = span
            if reply := self._unused_replies.pop(parent.id, None):
                self.emit(parent, reply)
        if usage.remains:
            estimate = partial(self._estimate, usage)
            # A node that makes many calls may run for long, so only its first waits for it.
            in_open_node = is_first and span.is_turn and parent is not None and parent.role == MISSING
            if not (in_open_node and scheduler.wait_for_span(waits.FOR_NODE, estimate, span, tree, span.parent)):
                scheduler.wait(waits.FOR_EXACT_COUNTS, estimate, span, span.start)

    def _is_last_in_parent(self, call: SpanRecord) -> bool:
        last = self._words.last_call_in(call.parent)
        return last is None or last.id == call.id or last.scope != call.scope

    def _estimate(self, usage: Usage, span: SpanRecord) -> None:
        """Unless another span has given the counts by now."""
        context = self._context
        call = context.calls.of(span)
        known = _larger(call.counted or _NOTHING, self._below.get(span.id, _NOTHING))
        if (known[1] and known[2]) or usage.remains is None:
            return
        totals_follow = dialect_named(span.dialect).totals_own_calls
        for above in context.tree.ancestors(span):
            has_counts = above.usage is not None and min(above.usage.input_tokens, above.usage.output_tokens) >= 0
            if has_counts and (above.role == MODEL or (above.role == AGENT and totals_follow)):
                return
            if above.role in (AGENT, TOOL):
                totals_follow = False
                break
        was_cut = usage.remains.attributes
        usage = self._estimator().of(span, usage, usage.remains, self._own, totals_follow)
        if was_cut:
            context.shared.on_estimate(span)
        self._count(span, usage, call, estimated=True)

    def _estimator(self) -> Estimates:
        self._estimates = self._estimates or Estimates.for_tree(self._context.tree)
        return self._estimates

    def _make_up(self, total: Usage, agent: SpanRecord) -> None:
        """Emit the tokens that an agent's model calls lost."""
        _, input_tokens, output_tokens, *_ = self._below.get(agent.id, _NOTHING)
        lost = 0, total.input_tokens - input_tokens, total.output_tokens - output_tokens, 0, 0, 0
        if self._uncounted is not None and any(lost) and min(lost) >= 0:
            self._emit(agent, self._uncounted, lost, None, None, summed=True)

    def _pass_up(self, span: SpanRecord, growth: Tally) -> Tally:
        """Tell the ancestors that `span` stands for more. Returns the part that none of them had counted."""
        spans, depth = self._context.tree.spans, 0
        while depth < MAX_DEPTH and span.parent in spans:  # As `Tree.ancestors`, which is slow to break out of.
            span, depth = spans[span.parent], depth + 1
            role, id = span.role, span.id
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
        self,
        span: SpanRecord,
        usage: Usage,
        tally: Tally,
        usd: float | None,
        said: bytes | None,
        estimated: bool = False,
        summed: bool = False,
    ) -> None:
        context = self._context
        calls, input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, cache_write_1h_tokens = tally
        agent = span.agent or context.owners.best_guess(span)
        context.emit(
            ModelCall(
                span.end,
                span.service,
                context.ids.for_step(span),
                agent,
                span.trace,
                span.id,
                usage.model,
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
                span.end - span.start if span.role == MODEL and calls else 0.0,
                usage.provider,
                cache_write_1h_tokens,
                usage.server,
                summed,
                estimated,
                embeds=usage.embeds,
            )
        )


def _tally_of(usage: Usage) -> Tally:
    given, answered = usage.input_tokens, usage.output_tokens
    return (
        1,
        given if given > 0 else 0,
        answered if answered > 0 else 0,
        usage.cache_read_tokens,
        usage.cache_write_tokens,
        usage.cache_write_1h_tokens,
    )


def _filled_in(usage: Usage, other: Usage) -> Usage:
    """The most that either of two records of a call knows. The other is the nearer to the model."""
    return Usage(
        max(other.model, usage.model, key=_exactness),
        max(usage.input_tokens, other.input_tokens),
        max(usage.output_tokens, other.output_tokens),
        max(usage.cache_read_tokens, other.cache_read_tokens),
        max(usage.cache_write_tokens, other.cache_write_tokens),
        usage.usd or other.usd,
        # OpenAI's client goes by that name wherever it is pointed, and a framework may know better.
        usage.provider if usage.provider and other.provider in ("", "openai") else other.provider,
        other.server or usage.server,
        max(usage.cache_write_1h_tokens, other.cache_write_1h_tokens),
        usage.remains or other.remains,
    )


def _exactness(model: str) -> tuple[bool, bool]:
    """A gateway's alias for a model, which has no price, seldom has a version in it."""
    return bool(model), any(map(str.isdigit, model))


def _with_details(usage: Usage, inner: Usage) -> Usage:
    """A framework may be blind to the cache, or to where its client sent the call."""
    return _filled_in(usage, inner) if usage.input_tokens == inner.input_tokens else usage


def _with_partners(span: SpanRecord, usage: Usage, call: Call) -> tuple[SpanRecord, Usage]:
    for other in (call.span, *call.inner):
        usage = _filled_in(usage, other.usage or usage)
        said = other.said if span.said is None else span.said
        span = replace(span, said=said, announced=span.announced or other.announced)
    return span, usage


def _sum(one: Tally, other: Tally) -> Tally:
    """Spelled out, since nearly every call needs it and `map` takes three times as long."""
    return (
        one[0] + other[0],
        one[1] + other[1],
        one[2] + other[2],
        one[3] + other[3],
        one[4] + other[4],
        one[5] + other[5],
    )


def _larger(one: Tally, other: Tally) -> Tally:
    return tuple(map(max, one, other))


def _less(total: Tally, counted: Tally) -> Tally:
    return tuple(map(sub, total, counted))
