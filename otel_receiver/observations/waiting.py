"""Holds events and spans for a moment, since another record may say more about the same thing."""

from collections.abc import Callable
from heapq import heappop, heappush
from math import floor
from operator import attrgetter, itemgetter

from engine.steps import Step
from otel_receiver.counts import Counts

MAX_WAITING = 10_000
MAX_RELEASED_AT_ONCE = 1000
ROUND_SECONDS = 0.5

Release = Callable[[], list[Step]]
IsReady = Callable[[float], bool]
_Held = tuple[float, float, int, Counts, Release, IsReady | None]
"""When it is due, its event time, and its place in the order of arrival."""


class WaitQueue:
    """Unless `live` there is no clock, and a record waits until the queue is full or the input ends."""

    def __init__(self, *, live: bool) -> None:
        self._live = live
        self._heap: list[_Held] = []
        self._arrivals = 0

    def hold(
        self, release: Release, time: float, until: float, counts: Counts, is_ready: IsReady | None = None
    ) -> None:
        """With `is_ready`, it is then asked in rounds, so that what becomes ready together leaves in order of time."""
        counts.waiting += 1
        self._arrivals += 1
        until = 0.0 if not self._live else _round_of(until) if is_ready else until
        heappush(self._heap, (until, time, self._arrivals, counts, release, is_ready))

    def is_due(self, now: float) -> bool:
        return bool(self._heap) and self._heap[0][0] < now

    def advance(self, now: float) -> list[Step]:
        due: list[_Held] = []
        while len(self._heap) > MAX_WAITING or (self.is_due(now) and len(due) < MAX_RELEASED_AT_ONCE):
            is_full = len(self._heap) > MAX_WAITING
            until, _, _, counts, _, is_ready = held = heappop(self._heap)
            if is_full or is_ready is None or is_ready(now):
                due.append(held)
                counts.hurried += until > now
            else:
                heappush(self._heap, (_round_of(now) + ROUND_SECONDS, *held[1:]))
        return _released(due) if due else []

    def flush(self) -> list[Step]:
        due, self._heap = self._heap, []
        return _released(due)


def _round_of(time: float) -> float:
    return floor(time / ROUND_SECONDS) * ROUND_SECONDS


def _released(due: list[_Held]) -> list[Step]:
    steps: list[Step] = []
    for _, _, _, counts, release, _ in sorted(due, key=itemgetter(1, 2)):
        counts.waiting -= 1
        steps += release()
    return sorted(steps, key=attrgetter("time"))
