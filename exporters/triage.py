"""What people have said about incidents, which decides what they are still told."""

from msgspec import Struct

from exporters.silences import Silence


class Triage(Struct):
    silences: list[Silence] = []
    acknowledged: set[str] = set()
    """The lasting ids of the run's incidents that someone has taken on."""
