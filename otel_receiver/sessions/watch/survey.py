"""Says so when a watched folder holds nothing that can be followed, since it would otherwise look healthy."""

import logging
from collections.abc import Iterable
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path

from otel_receiver.decode import DecodeError
from otel_receiver.sessions.openclaw.database import SUFFIX, Database
from otel_receiver.sessions.programs import TRANSCRIPTS
from otel_receiver.sessions.watch.file import CONTEXT_BYTES, MAX_UNKNOWN_LINES, transcripts_in

MAX_PROBES = 200
"""In each scan of a folder."""
MAX_HOLE_BYTES = 64 << 20
"""Of the NUL bytes with which a file may start."""

_log = logging.getLogger(__name__)


class Survey:
    def __init__(self, folders: Iterable[str]) -> None:
        self.barren: set[str] = set()
        """The folders that a whole scan found no session in, and none has come since."""
        self._probes = dict.fromkeys(folders, 0)
        """Only of the folders in which no session has been found."""

    def consider(self, folder: str, path: str) -> None:
        """Takes each new or changed file that is named as a session is. An idle one is not otherwise opened."""
        if self._probes.get(folder, MAX_PROBES) < MAX_PROBES:
            self._probes[folder] += 1
            if _holds_sessions(Path(path)):
                del self._probes[folder]
                if folder in self.barren:
                    self.barren.remove(folder)
                    _log.warning("%r now holds a session, which is followed.", folder)

    def end_scan(self) -> None:
        for folder in self._probes:
            self._probes[folder] = 0
            if folder not in self.barren:
                self.barren.add(folder)
                *others, last = [program.title for program in TRANSCRIPTS]
                programs = f"{', '.join(others)} or {last}"
                _log.warning("%r holds no session of %s that can be followed. It is still watched.", folder, programs)


def _holds_sessions(path: Path) -> bool:
    with suppress(OSError, DecodeError):
        if path.suffix == SUFFIX:
            with closing(Database(path)) as database:
                database.check()
            return True
        with path.open("rb") as file:
            blocks = (block.lstrip(b"\0") for block in iter(lambda: file.read(CONTEXT_BYTES), b""))
            start = next(filter(None, islice(blocks, MAX_HOLE_BYTES // CONTEXT_BYTES)), b"")
            return any(map(transcripts_in, start.split(b"\n")[:MAX_UNKNOWN_LINES]))
    return False
