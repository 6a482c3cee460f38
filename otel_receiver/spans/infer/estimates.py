"""Estimates the tokens of a model call whose counts the SDK's attribute limit evicted.

An agent's prompt is its previous one and what has happened since, so the estimate starts from the previous call.
"""

from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

from engine.steps import MAX_AMOUNT
from otel_receiver.dialects.model import MODEL, TOOL, WRAPPER
from otel_receiver.spans.infer.calls import Tally
from otel_receiver.spans.records import Remains, SpanRecord, Usage
from otel_receiver.spans.tree import Tree

CHARACTERS_PER_TOKEN = 4
KEPT_OUTPUT_TOKENS = 200
"""Of an answer that is not recorded, no more is taken to reach the next prompt, since reasoning seldom does."""
MAX_PACE = 3
_COMPARED_CALLS = 128
_start = attrgetter("start")


class _Earlier(Struct, frozen=True, gc=False):
    """One of the agent's earlier model calls."""

    span: str
    usage: Usage
    given: int
    answered: int
    cached: int
    tool_bytes: int
    """The results of the tools between it and the next."""

    def growth(self, usual_message: int) -> float:
        """Of the next prompt, going by sizes alone."""
        return min(self.answered, KEPT_OUTPUT_TOKENS) + (self.tool_bytes or usual_message) / CHARACTERS_PER_TOKEN


class _Habit(Struct, frozen=True, gc=False):
    """What the agent's last calls with counts have shown."""

    answered: int = 0
    pace: float = 1.0
    """How much its prompts really grew, for each token that sizes suggested."""


class Estimates(Struct, gc=False):
    _tree: Tree
    _calls: list[SpanRecord]
    """Model and tool spans in order of their starts."""
    _habits: dict[str, _Habit] = {}
    """By estimated call, so that an estimate is never learnt from."""
    _named: dict[str, Usage] = {}
    """By call that lost its model's name, the last that had one."""

    @classmethod
    def for_tree(cls, tree: Tree) -> "Estimates":
        estimates = cls(tree, [])
        estimates.add(tree.spans.values())
        return estimates

    def add(self, spans: Iterable[SpanRecord]) -> None:
        for span in spans:
            if span.role in (MODEL, TOOL):
                insort(self._calls, span, key=_start)

    def trim(self) -> None:
        tree = self._tree
        self._calls = [span for span in self._calls if span.id in tree.spans]
        self._habits, self._named = tree.kept(self._habits), tree.kept(self._named)

    def with_model(self, span: SpanRecord, usage: Usage) -> Usage:
        """For a call whose model's name was evicted: that of the agent's previous call."""
        for other in self._before(span):
            named = self._named.get(other.id, other.usage)
            if named and named.model:
                self._named[span.id] = named
                return replace(usage, model=named.model, provider=named.provider, server=named.server)
        return usage

    def of(self, span: SpanRecord, usage: Usage, remains: Remains, counted: Mapping[str, Tally], low: bool) -> Usage:
        """With `low`, no more than the call has surely used, for when its exact figures are still to come."""
        earlier = self._earlier(span, counted)
        last = next(earlier, None)
        habit = self._habits[span.id] = (
            (self._habits.get(last.span) or _habit_of([last, *earlier], remains)) if last else _Habit()
        )
        had, cached = (last.given, last.cached) if last else (0, 0)
        given, answered = usage.input_tokens, usage.output_tokens
        if answered < 0:
            likely = (
                max(remains.answer // CHARACTERS_PER_TOKEN, habit.answered) or remains.message // CHARACTERS_PER_TOKEN
            )
            answered = 0 if low else min(likely, remains.total_tokens or likely)
        if given < 0 and remains.total_tokens:
            given = remains.total_tokens - answered
        elif given < 0:
            given = had if low else min(_prompt_tokens(remains, last, habit), MAX_AMOUNT)
        cached = usage.cache_read_tokens or (given * min(cached, had) // had if had else 0)
        return replace(usage, input_tokens=given, output_tokens=answered, cache_read_tokens=cached)

    def _earlier(self, span: SpanRecord, counted: Mapping[str, Tally]) -> Iterator[_Earlier]:
        """Latest first."""
        model, tool_bytes = span.usage.model if span.usage else "", {"": 0}
        for other in self._before(span):
            if other.content:  # By scope, since two instrumentations may record the same tools.
                tool_bytes[other.scope] = tool_bytes.get(other.scope, 0) + other.content.result_size
            usage, tally = other.usage, counted.get(other.id)
            if usage and tally and tally[1] and other.scope == span.scope and usage.model in (model or usage.model, ""):
                yield _Earlier(other.id, usage, tally[1], tally[2], tally[3], max(tool_bytes.values()))
                tool_bytes = {"": 0}

    def _before(self, span: SpanRecord) -> Iterator[SpanRecord]:
        """The same agent's latest model calls and tool calls, latest first."""
        at, worker = bisect_left(self._calls, span.start, key=_start), self._worker(span)
        latest = reversed(self._calls[max(at - _COMPARED_CALLS, 0) : at])
        return (other for other in latest if self._worker(other) == worker)

    def _worker(self, span: SpanRecord) -> str:
        """The same for the calls of one agent, even before a span has named it."""
        if span.invocation:
            return span.invocation
        return next((above.id for above in self._tree.ancestors(span) if above.role != WRAPPER), "")


def _habit_of(calls: list[_Earlier], now: Remains) -> _Habit:
    steps = [(later.given - call.given, call.growth(now.message)) for later, call in pairwise(calls)]
    grown, suggested = (sum(step[part] for step in steps if step[0] > 0) for part in (0, 1))
    pace = min(max(grown / suggested, 1 / MAX_PACE), MAX_PACE) if suggested else 1.0
    return _Habit(sum(call.answered for call in calls) // len(calls), pace)


def _prompt_tokens(now: Remains, last: _Earlier | None, habit: _Habit) -> int:
    by_itself = (min(now.whole_prompt, 2 * now.prompt) or now.whole_prompt or now.prompt) // CHARACTERS_PER_TOKEN
    if last is None:
        return by_itself
    then, had = last.usage.remains, last.given
    if then and then.whole_prompt and now.whole_prompt:
        more = (now.whole_prompt - then.whole_prompt) / CHARACTERS_PER_TOKEN
        if more <= 0 or not last.tool_bytes:
            return max(had + round(more), by_itself // MAX_PACE)
    elif then and now.attributes <= then.attributes:  # The history was cut, or this is another try.
        return had * now.prompt // max(then.prompt, 1)
    grown = had + round(last.growth(now.message) * habit.pace)
    # A previous prompt that was much smaller belongs to some other work.
    return grown if then or 2 * grown > by_itself else by_itself
