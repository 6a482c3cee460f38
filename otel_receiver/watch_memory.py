"""What an earlier process knew of the transcripts that it followed."""

from msgspec import Struct

from otel_receiver.entries import Positions, TranscriptsRead


class WatchMemory(Struct):
    positions: Positions = {}
    open_calls: dict[str, int] = {}
    lines: set[int] = set()
    """Bounded by the journal that they come from."""
    fresh_since: float = 0.0

    def add(self, read: TranscriptsRead) -> None:
        self.positions |= read.positions
        for key in read.positions:
            self.open_calls.pop(key, None)
        self.open_calls |= read.open_calls
        self.lines.update(read.lines)
        self.fresh_since = read.fresh_since
