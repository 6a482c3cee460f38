"""Appends to files without letting a full disk stop anything else."""

import logging
import os
from contextlib import suppress
from pathlib import Path

from exporters.private_files import make_folder, open_file

_log = logging.getLogger(__name__)


class DiskHealth:
    def __init__(self) -> None:
        self.errors = 0
        self.failing: dict[str, str] = {}
        """Why the latest write to each file failed."""

    def failed(self, name: str, error: OSError) -> None:
        self.errors += 1
        if name not in self.failing:
            _log.error("Cannot write %s: %s. Detection goes on.", name, error.strerror)
        self.failing[name] = error.strerror or type(error).__name__

    def worked(self, name: str) -> None:
        if self.failing.pop(name, None):
            _log.warning("Writing %s works again.", name)


class LineFile:
    """Each line is with the operating system when `append` returns, so it survives the death of this process."""

    def __init__(self, path: Path, health: DiskHealth) -> None:
        self.path = path
        self._health = health
        self._file = open_file(path, "a+b")
        self.size = self._file.seek(0, os.SEEK_END)
        self._file.seek(max(self.size - 1, 0))
        self._torn = self._file.read(1) not in (b"", b"\n")

    def append(self, lines: bytes) -> None:
        if self._torn:
            lines = b"\n" + lines
        try:
            if self._file.closed:
                make_folder(self.path.parent)
                self._file = open_file(self.path, "ab")
            while lines:
                written = self._file.write(lines)
                self.size += written
                lines = lines[written:]
        except OSError as error:
            self._torn = True
            self._health.failed(self.path.name, error)
        else:
            if self._torn:
                self._torn = False
                self._health.worked(self.path.name)

    def retry(self) -> None:
        """Finds out whether a failure is over, so that it is not reported until the next line happens to come."""
        if self.path.name in self._health.failing:
            self._torn = True
            self.append(b"")

    def rotate(self, to: Path) -> bool:
        """Move what has been written aside, and go on in an empty file."""
        try:
            self._file.close()
            with suppress(FileNotFoundError):  # Someone has removed it already.
                self.path.replace(to)
        except OSError as error:
            self._torn = True
            self._health.failed(self.path.name, error)
            return False
        self.size, self._torn = 0, self._torn and self.path.name in self._health.failing
        return True

    def sync(self) -> None:
        """For a worker thread. It opens the file anew, since it may be rotated meanwhile."""
        with open_file(self.path, "ab") as file:
            os.fsync(file.fileno())

    def close(self) -> None:
        self._file.close()
