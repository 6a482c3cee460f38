"""Which of the runs that share a history are going on. Each holds a lock, which ends with its process."""

from contextlib import suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

JOIN_SECONDS = 1.0
"""Another process holds a free lock for a moment when it looks at it."""


class LiveRuns:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._own: dict[str, BaseFileLock] = {}

    def join(self, session_id: str) -> None:
        lock = self._own[session_id] = self._lock(self._folder / session_id)
        with suppress(OSError):  # Then only other processes take this run to be over.
            self._folder.mkdir(mode=0o700, exist_ok=True)
            lock.acquire(JOIN_SECONDS)

    def leave(self) -> None:
        while self._own:
            self._own.popitem()[1].release()
        self.session_ids()

    def session_ids(self) -> list[str]:
        """It clears away the locks of the runs that are over."""
        found = list(self._own)
        for path in self._folder.glob("*"):
            try:
                if path.name not in found:
                    with self._lock(path).acquire(blocking=False):
                        path.unlink()
            except Timeout:
                found.append(path.name)
            except OSError:
                pass
        return found

    @staticmethod
    def _lock(path: Path) -> BaseFileLock:
        return FileLock(path, mode=0o600, thread_local=False)
