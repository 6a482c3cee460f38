"""A small table in a file whose room is claimed ahead, so that it can still be changed when the disk is full."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from exporters.atomic import replace
from exporters.private_files import make_folder, open_file
from loopsight.storage.disk import DiskHealth

_PADDING = b" "

Key = tuple[str, str]


def lines_of(path: Path) -> Iterator[bytes]:
    """Oldest first. A later line takes the place of an earlier one with its key."""
    return filter(bytes.strip, path.read_bytes().split(b"\n"))


class ReservedTable:
    """Each change is one more line, written over the spaces that end the file. Errors go to `health`."""

    def __init__(self, path: Path, lines: dict[Key, bytes], reserve: int, health: DiskHealth) -> None:
        """`lines` is what the file holds."""
        self._path = path
        self._lines = lines
        self._reserve = reserve
        self._health = health
        self._unwritten: dict[Key, bytes] = {}
        self._live = sum(map(len, lines.values()))
        self._end = self._size = 0
        self._writes = self._synced_writes = 0
        with suppress(OSError), open_file(path, "a+b"):
            content = path.read_bytes()
            self._end, self._size = len(content.rstrip(_PADDING)), len(content)
        self._maintain()

    def put(self, key: Key, line: bytes) -> None:
        self.forget(key)
        self._lines[key] = self._unwritten[key] = line
        self._live += len(line)
        if len(self._unwritten) == 1:  # Otherwise the disk is failing, and `secure` tries again.
            self._maintain()

    def forget(self, key: Key) -> None:
        """The line no longer matters. It stays in the file until that is rewritten."""
        self._live -= len(self._lines.pop(key, b""))

    async def secure(self) -> bool:
        """Whether every change so far is now on the disk."""
        self._maintain()
        is_written, writes = not self._unwritten, self._writes
        try:
            if self._synced_writes < writes:
                await asyncio.to_thread(self._sync)
                self._synced_writes = max(self._synced_writes, writes)
        except OSError as error:
            self._health.failed(self._path.name, error)
            return False
        return is_written

    def _maintain(self) -> None:
        """Writes what is still to be written, and claims room again."""
        try:
            if self._unwritten:
                self._end = self._write_at(self._end, _joined(self._unwritten))
                self._unwritten.clear()
                self._writes += 1
            self._health.worked(self._path.name)
        except OSError as error:
            self._health.failed(self._path.name, error)
        # On a full disk these fail, and that costs nothing while the reserve lasts.
        with suppress(OSError):
            if self._end > 2 * self._live + self._reserve:
                self._rewrite()
            elif self._size - self._end < self._reserve // 2:
                self._write_at(self._size, _PADDING * self._reserve)

    def _sync(self) -> None:
        with open_file(self._path, "r+b") as file:
            os.fsync(file.fileno())

    def _write_at(self, at: int, content: bytes) -> int:
        if not self._path.exists():
            self._rewrite()
            return self._end
        with open_file(self._path, "r+b") as file:
            file.seek(at)
            while content:
                content = content[file.write(content) :]
                self._size = max(self._size, file.tell())
            return file.tell()

    def _rewrite(self) -> None:
        content = _joined(self._lines)
        make_folder(self._path.parent)
        replace(self._path, content + _PADDING * self._reserve)
        self._end, self._size = len(content), len(content) + self._reserve


def _joined(lines: dict[Key, bytes]) -> bytes:
    """Each break comes first, so that a line which a crash cut short does not spoil the next."""
    return b"".join(b"\n" + line for line in lines.values())
