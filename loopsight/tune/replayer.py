"""Plays stored steps to an engine at the times when they arrived, with the ticks that the service gave it between."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from math import inf
from operator import attrgetter

from engine.core import Engine, OnFault
from engine.inputs import Configuration, Input, Steps, Tick
from engine.trail import Taken
from engine.views import Change

TICK_SECONDS = 1.0
SETTLED_SECONDS = 21.0
"""After its last step, a short run has been compared with its service's others."""


def as_inputs(steps: Iterable[Taken]) -> Iterator[Steps]:
    """The steps are in order of arrival."""
    return (Steps(now, [taken.step for taken in same]) for now, same in groupby(steps, attrgetter("arrived")))


class Replayer:
    def __init__(
        self, configuration: Configuration, on_fault: OnFault, on_changes: Callable[[Sequence[Change]], None]
    ) -> None:
        self._engine = Engine(configuration, on_fault)
        self._engine.budgets.do_without_database()
        self.views = self._engine.views
        self.now = 0.0
        self._on_changes = on_changes
        self._ticked = 0.0
        self._busy = False

    def apply(self, input: Input) -> None:
        if input.now - self._ticked >= TICK_SECONDS:
            self._tick_until(input.now)
        self.now = input.now
        self._apply(input)

    def _tick_until(self, end: float) -> None:
        """Leaves out the ticks that would find nothing to do, so that an idle week costs nothing."""
        while self._ticked < end:
            soon = self._ticked + TICK_SECONDS if self._busy or self._ticked <= self.now else inf
            settled = self.now + SETTLED_SECONDS
            due = min(soon, settled if settled > self._ticked else inf, self._engine.store.timers.next, end)
            self._ticked = max(due, self.now, self._ticked)
            self._busy = self._apply(Tick(self._ticked))

    def _apply(self, input: Input) -> bool:
        changed = self._engine.apply(input)
        if changes := self._engine.take_changes():
            self._on_changes(changes)
        return changed
