"""The news of one conversation that a channel has yet to get. It is stored."""

from msgspec import Struct

from exporters.notify.situation import Situation

MAX_SITUATIONS = 4


class Waiting(Struct, gc=False):
    since: float
    situations: list[Situation]
    """Oldest first. Each would go untold if only the next were sent."""

    def merge(self, situation: Situation) -> bool:
        """Returns False if an earlier one was lost for lack of room."""
        replaces = situation.replaces(self.situations[-1])
        full = not replaces and len(self.situations) >= MAX_SITUATIONS
        if replaces or full:
            self.situations.pop()
        self.situations.append(situation)
        return not full
