"""Holds events and spans for a moment, since another record may say more about the same thing."""

from collections.abc import Callable
from heapq import heappop, heappush
from operator import attrgetter, itemgetter

from engine.steps import Step
from otel_receiver.counts import Counts

MAX_WAITING = 10_000
MAX_RELEASED_AT_ONCE = 1000

Release = Callable[[], list[Step]]
_Held = tuple[float, float, int, Counts, Release]
"""When it is due, its event time, and its place in the order of arrival."""


class WaitQueue:
    """Unless `live` there is no clock, and a record waits until the queue is full or the input ends."""

    def __init__(self, *, live: bool) -> None:
        self._live = live
        self._heap: list[_Held] = []
        self._arrivals = 0

    def hold(self, release: Release, time: float, until: float, counts: Counts) -> None:
        counts.waiting += 1
        self._arrivals += 1
        heappush(self._heap, (until if self._live else 0.0, time, self._arrivals, counts, release))

    def is_due(self, now: float) -> bool:
        return bool(self._heap) and self._heap[0][0] < now

    def advance(self, now: float) -> list[Step]:
        due: list[_Held] = []
        while len(self._heap) > MAX_WAITING or (self.is_due(now) and len(due) < MAX_RELEASED_AT_ONCE):
            due.append(heappop(self._heap))
            until, _, _, counts, _ = due[-1]
            counts.hurried += until > now
        return _released(due) if due else []

    def flush(self) -> list[Step]:
        due, self._heap = self._heap, []
        return _released(due)


def _released(due: list[_Held]) -> list[Step]:
    steps: list[Step] = []
    for _, _, _, counts, release in sorted(due, key=itemgetter(1, 2)):
        counts.waiting -= 1
        steps += release()
    return sorted(steps, key=attrgetter("time"))
