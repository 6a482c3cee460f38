"""Finds the long and cheap pauses that make repeated calls a wait."""

from msgspec import Struct

CHEAP_USD_PER_SECOND = 0.10 / 60
COMPARED_CALLS = 8


class Pauses(Struct, gc=False):
    ends: list[float] = []
    """Of the latest calls. A pause is measured from the last of them by the clock, which need not be the last to
    come, so that hosts whose clocks differ make none."""
    weight: float = 0.0
    thinking: float = 0.0
    """Seconds that models and other agents have taken since the latest call. A slow model is not waiting."""
    gap: float = 0.0
    """Before the latest call."""

    def came_before(self, ended: float, weight: float, least_seconds: float) -> bool:
        """For each call in turn. `weight` is what the conversation has spent by now."""
        ends = self.ends
        self.gap = gap = ended - max(ends) if ends else 0.0
        paused = gap >= max(least_seconds, 2 * self.thinking) and weight - self.weight < gap * CHEAP_USD_PER_SECOND
        ends.append(ended)
        del ends[:-COMPARED_CALLS]
        self.weight, self.thinking = weight, 0.0
        return paused
