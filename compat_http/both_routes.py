"""Counts a run once although it is sent both to /trace and as spans.

The two share nothing but the run's id, so amounts are set off against each other: each route adds only what the other
has not told. Spans name the model and each of its calls, so once a run has any, they alone tell its usage.
"""

from collections.abc import Iterable

from msgspec import Struct

from engine.bounded_map import BoundedMap
from engine.remainders import take_off
from engine.steps import Delegation, ModelCall, Step, ToolCall

MAX_REMEMBERED = 50_000
"""Of traces, and of runs with their kinds of call."""
MAX_KINDS_PER_RUN = 1000
_TRACE, _SPANS = 1, -1


class _Run(Struct, gc=False):
    has_spans: bool = False
    ahead: tuple[int, int, int] = (0, 0, 0)
    """The model calls, input and output tokens that /trace has told and spans have not."""
    calls: dict[tuple[str, ...], int] = {}
    """For each tool and each edge, how many more calls /trace has told than spans have."""


class BothRoutes:
    def __init__(self) -> None:
        self.evicted = 0
        self._runs: BoundedMap[str, _Run] = BoundedMap(MAX_REMEMBERED, self._count_eviction)
        self._run_of_trace: BoundedMap[str, str] = BoundedMap(MAX_REMEMBERED, self._count_eviction)

    def note_spans(self, traces_and_runs: Iterable[tuple[str, str]]) -> None:
        for trace, run in traces_and_runs:
            self._run_of_trace.put(trace, run)
            self._run(run).has_spans = True

    def of_trace_event(self, steps: list[Step]) -> list[Step]:
        return [step for step in steps if self._is_news(step, step.conversation, _TRACE)]

    def of_spans(self, steps: list[Step]) -> list[Step]:
        if not (runs := self._run_of_trace):
            return steps
        return [step for step in steps if step.trace not in runs or self._is_news(step, runs[step.trace], _SPANS)]

    def _is_news(self, step: Step, id: str, route: int) -> bool:
        """A model call that is news only in part is cut down to that part."""
        run = self._run(id)
        if type(step) is ModelCall:
            return _add_usage(run, step) if route == _TRACE else _take_usage(run, step)
        kind: tuple[str, ...]
        if type(step) is ToolCall:
            kind = ("tool", step.agent, step.tool)
        elif type(step) is Delegation and step.call:
            kind = ("agent", step.agent, step.target)
        else:
            return True
        balance = run.calls.pop(kind, 0)
        if len(run.calls) >= MAX_KINDS_PER_RUN:
            self.evicted += 1
        elif balance + route:
            run.calls[kind] = balance + route
        self._runs.put(id, run, 1 + len(run.calls))
        return balance * route >= 0

    def _run(self, id: str) -> _Run:
        return self._runs.put(id, self._runs.get(id) or _Run())

    def _count_eviction(self, _key: object, _value: object) -> None:
        self.evicted += 1


def _add_usage(run: _Run, step: ModelCall) -> bool:
    if not run.has_spans:
        calls, given, answered = run.ahead
        run.ahead = calls + step.calls, given + step.input_tokens, answered + step.output_tokens
    return not run.has_spans


def _take_usage(run: _Run, step: ModelCall) -> bool:
    if not any(run.ahead):
        return True
    told = step.calls, step.input_tokens, step.output_tokens
    calls, given, answered = map(min, told, run.ahead)
    run.ahead = run.ahead[0] - calls, run.ahead[1] - given, run.ahead[2] - answered
    return take_off(step, calls, given, answered)
