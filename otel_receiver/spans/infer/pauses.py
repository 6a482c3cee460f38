"""Tells a real pause between runs from the gap that appears when they alternate between hosts whose clocks differ."""

from collections.abc import Iterable
from math import inf
from operator import attrgetter

from msgspec import Struct

from otel_receiver.spans.tree import Outline

_EXPORT_SECONDS = 5.0
"""Senders' batches can put runs out of order by this much."""
_ZIGZAGS = 2
_RUNS_TO_RECOVER = 8


class Clocks(Struct, gc=False):
    """Runs from a host that is behind keep arriving in the past, in order among themselves. Shuffled runs do not."""

    _latest: float = -inf
    _last_behind: float = -inf
    _in_order: int = 0
    """Runs since the last that was behind."""
    _zigzags: int = 0

    @property
    def differ(self) -> bool:
        return self._zigzags >= _ZIGZAGS and self._in_order < _RUNS_TO_RECOVER

    def note(self, time: float) -> None:
        """Of a run, as it arrives."""
        if time + _EXPORT_SECONDS >= self._latest:
            self._latest = max(self._latest, time)
            self._in_order += 1
            return
        if time < self._last_behind or self._in_order >= _RUNS_TO_RECOVER:
            self._zigzags = 0
        self._zigzags += self._in_order > 0
        self._last_behind, self._in_order = time, 0


def idle_time(run: Outline, earlier: Iterable[Outline]) -> float:
    """The gap before a run, less the time by which the earlier ones overlap: a shifted run makes as much of both."""
    reached, overlap = -inf, 0.0
    for other in sorted(earlier, key=attrgetter("start")):
        overlap += max(min(reached, other.end) - other.start, 0.0)
        reached = max(reached, other.end)
    return run.start - reached - overlap
