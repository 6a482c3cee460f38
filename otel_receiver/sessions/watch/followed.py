"""What a followed file and a followed database share: whose turn it is, and which entries count."""

import logging
import os
from math import inf

from msgspec import Struct

from engine.content.excerpts import RecentExcerpts
from engine.secret import Keyed
from otel_receiver.counts import Counts
from otel_receiver.coverage import Coverage
from otel_receiver.entries import TranscriptsRead
from otel_receiver.sessions.programs import Transcripts, transcript_readers
from otel_receiver.sessions.threads import Source
from otel_receiver.watch_memory import WatchMemory

FRESH_SECONDS = 300.0
"""What was there before we started counts only if it is this recent."""

Stamp = tuple[int, int]
"""A size and a modification time."""
Turn = tuple[bool, float]
"""Whether an entry is new, and its time. So all that is read again comes first, and the rest is merged by time."""
AT_ONCE: Turn = False, -inf
NEVER: Turn = True, inf

_log = logging.getLogger(__name__)


class Poll(Struct):
    now: float
    read: TranscriptsRead
    budget: int
    overhead: int
    """Bytes left for entries that give no steps: those that are read again, and those whose turn has not come."""

    @property
    def has_room(self) -> bool:
        return self.budget > 0 and self.overhead > 0

    def spend(self, size: int, *, new: bool) -> None:
        if new:
            self.budget -= size
        else:
            self.overhead -= size


class Reading:
    """The state of a watch that is not one file's."""

    def __init__(self, coverage: Coverage, memory: WatchMemory, secret: bytes, excerpts: RecentExcerpts | None) -> None:
        self.counts = Counts()
        self.positions = dict(memory.positions)
        self.memory = memory
        self.keyed = Keyed(secret)
        self.fresh_since = 0.0
        """At the start of the watch."""
        self._coverage = coverage
        self._readers = transcript_readers(self.counts, secret, excerpts)

    def reader_of(self, program: type[Transcripts]) -> Transcripts:
        reader = self._readers[program]
        self._coverage.saw(reader.service, reader.dialect)
        return reader

    def take(
        self, reader: Transcripts, source: Source, parsed: tuple[float, object], poll: Poll, *, new: bool, fresh: bool
    ) -> None:
        """An entry that does not count is still read, for what later ones need of it."""
        time, entry = parsed
        try:
            identity = reader.identity(time, entry, source)
            steps = source.labelled(reader.steps(time, entry, source))
        except Exception:  # noqa: BLE001 - one entry must not stop the watch
            self.counts.errors += 1
            _log.exception("Could not read an entry of session %r", source.conversation)
            return
        if new and identity not in self.memory.lines:
            if identity is not None:
                poll.read.lines.append(identity)
            if fresh and time >= source.inherited_before:
                self.counts.received += 1
                self.counts.mapped += 1
                poll.read.steps += steps
                if steps:
                    self._coverage.saw_session(reader.service, steps[0].conversation, on_disk=True)

    def skip(self, what: str, path: str, cause: Exception) -> None:
        self.counts.received += 1
        self.counts.dropped += 1
        _log.warning("Skipped %s of %r: %s", what, path, cause)


class Followed(Struct):
    key: str
    path: str
    stamp: Stamp = (-1, 0)
    """That at which there was nothing more to read."""
    scan: int = 0
    turn: Turn = AT_ONCE
    """That of the next entry, once it is known."""

    def stamp_of(self, status: os.stat_result) -> Stamp:
        return status.st_size, status.st_mtime_ns

    def read(self, reading: Reading, until: Turn, poll: Poll) -> bool:
        """Reads entries until it is another's turn or the poll has no room. True if there may be more."""
        raise NotImplementedError


def key_of(status: os.stat_result) -> str:
    """Files are known by their inode, so one that is renamed is read to its end and not again."""
    return f"{status.st_dev}:{status.st_ino}"
