"""Finds the sessions under some folders, and gives each its turn to be read. No poll takes long."""

import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from heapq import heapify, heappop, heappush
from itertools import islice
from math import inf
from operator import attrgetter
from pathlib import Path

from engine.content.excerpts import RecentExcerpts
from otel_receiver.coverage import Coverage
from otel_receiver.entries import Positions, TranscriptsRead
from otel_receiver.sessions.openclaw.database import SUFFIX
from otel_receiver.sessions.watch.database import FollowedDatabase
from otel_receiver.sessions.watch.file import FollowedFile
from otel_receiver.sessions.watch.followed import AT_ONCE, FRESH_SECONDS, NEVER, Followed, Poll, Reading, key_of
from otel_receiver.sessions.watch.survey import Survey
from otel_receiver.watch_memory import WatchMemory

SCAN_SECONDS = 0.5
ENTRIES_PER_POLL = 1000
ACTIVE_FILES_PER_POLL = 200
BYTES_PER_POLL = 1 << 20
OVERHEAD_BYTES_PER_POLL = 8 << 20
OPENING_BYTES = 8 << 10
"""What opening a file takes of that, so that many small files cannot make a poll long."""
MAX_FILES = 100_000

_log = logging.getLogger(__name__)


class Watcher:
    def __init__(
        self,
        folders: Iterable[str | Path],
        coverage: Coverage,
        memory: WatchMemory,
        secret: bytes,
        excerpts: RecentExcerpts | None = None,
    ) -> None:
        self._folders = [str(Path(folder).expanduser().absolute()) for folder in folders]
        self._reading = Reading(coverage, memory, secret, excerpts)
        self.counts = self._reading.counts
        """Of entries."""
        self.survey = Survey(self._folders)
        self._files: dict[str, Followed] = {}
        self._active: dict[str, float] = {}
        self._behind: dict[str, Followed] = {}
        """The files that have more to read."""
        self._old_paths: set[int] = set()
        self._scan: Iterator[tuple[str, str]] | None = None
        self._scans = 0
        self._next_scan = 0.0
        self._caught_up = False

    @property
    def positions(self) -> Positions:
        """Of the files that are active."""
        return self._reading.positions

    def poll(self, now: float) -> TranscriptsRead | None:
        """None if there is nothing for a restart to know."""
        reading = self._reading
        first = not reading.fresh_since
        if first:
            reading.fresh_since = min(reading.memory.fresh_since or inf, now - FRESH_SECONDS)
        self._scan_some(now)
        self._check_active(now)
        read = TranscriptsRead([], {})
        scanned = self._scans > 1 or self._scan is None
        # What was missed is merged by time, so a restart must first find all the files.
        if scanned or not reading.memory.fresh_since:
            self._merge(Poll(now, read, BYTES_PER_POLL, OVERHEAD_BYTES_PER_POLL))
        self._caught_up |= scanned and not self._behind
        read.fresh_since = now - FRESH_SECONDS if self._caught_up else reading.fresh_since
        read.steps.sort(key=attrgetter("time"))
        return read if first or read.steps or read.positions or read.lines else None

    def _check_active(self, now: float) -> None:
        for key in list(islice(self._active, ACTIVE_FILES_PER_POLL)):
            changed, file = self._active.pop(key), self._files[key]
            # If it was renamed, deleted or locked, the scan finds it again if it is still there.
            with suppress(OSError):
                if file.stamp_of(Path(file.path).stat()) != file.stamp:
                    changed, self._behind[key] = now, file
            if now - changed < FRESH_SECONDS:
                self._active[key] = changed
            else:
                self.positions.pop(key, None)

    def _merge(self, poll: Poll) -> None:
        queue = [(file.turn, key) for key, file in self._behind.items()]
        heapify(queue)
        while queue and poll.has_room:
            _, key = heappop(queue)
            file, more = self._behind[key], False
            try:
                more = file.read(self._reading, queue[0][0] if queue else NEVER, poll)
            except OSError:
                pass
            except Exception:  # noqa: BLE001 - one file must not stop the others
                self.counts.errors += 1
                if self.counts.errors.bit_count() == 1:
                    _log.exception("Could not read %r", file.path)
            poll.overhead -= OPENING_BYTES
            if more:
                heappush(queue, (file.turn, key))
            else:
                file.turn = AT_ONCE
                del self._behind[key]

    def _scan_some(self, now: float) -> None:
        if self._scan is None:
            if now < self._next_scan <= now + SCAN_SECONDS:
                return
            self._scan = ((folder, path) for folder in self._folders for path in _paths_under(folder))
            self._scans += 1
        paths = list(islice(self._scan, ENTRIES_PER_POLL))
        for folder, path in paths:
            if ".jsonl" in os.path.basename(path) or path.endswith(SUFFIX):  # noqa: PTH119 - making a Path costs more than the stat
                self._notice(folder, path, now)
        if len(paths) < ENTRIES_PER_POLL:
            self._end_scan(now)

    def _end_scan(self, now: float) -> None:
        self._scan, self._next_scan = None, now + SCAN_SECONDS
        self.survey.end_scan()
        self._reading.positions = {key: position for key, position in self.positions.items() if key in self._active}
        # A file that is renamed during a scan can be missed by it, so it has one more.
        for key in [key for key, file in self._files.items() if file.scan < self._scans - 1]:
            del self._files[key]
            self._active.pop(key, None)
            self._behind.pop(key, None)

    def _notice(self, folder: str, path: str, now: float) -> None:
        try:
            status = os.stat(path)  # noqa: PTH116 - as above
        except OSError:
            return
        key = key_of(status)
        known = self._files.get(key)
        if (file := known or self._follow(key, path, status, now)) is None:
            return
        file.path, file.scan = path, self._scans
        if changed := file.stamp_of(status) != file.stamp:
            self._active.setdefault(key, now)
            self._behind[key] = file
        if changed or not known:
            self.survey.consider(folder, path)

    def _follow(self, key: str, path: str, status: os.stat_result, now: float) -> Followed | None:
        if not path.endswith((".jsonl", SUFFIX)):
            return None
        if len(self._files) >= MAX_FILES:
            self.counts.evicted += 1
            return None
        fresh_since = self._reading.fresh_since if self._scans == 1 else now - FRESH_SECONDS
        if path.endswith(SUFFIX):
            return self._files.setdefault(key, FollowedDatabase(key, path, fresh_since=fresh_since))
        if self._scans == 1:
            self._old_paths.add(hash(path))
        stale = status.st_mtime < fresh_since
        file = self._files[key] = FollowedFile(key, path, old=stale or hash(path) in self._old_paths)
        missed = key in self.positions and self.positions[key][0] < status.st_size
        if stale and not missed:
            file.offset, file.stamp = status.st_size, file.stamp_of(status)
        return file


def _paths_under(top: str) -> Iterator[str]:
    """Empty for each other entry of a folder, so that a poll can count what it looks at."""
    folders = [top]
    while folders:
        try:
            with os.scandir(folders.pop()) as entries:
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(entry.path)
                        yield ""
                    else:
                        yield entry.path if entry.is_file() else ""
        except OSError:
            yield ""
