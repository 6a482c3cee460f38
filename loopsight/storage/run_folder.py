"""The folders under agentsonar_logs/: making one, taking one up again, and removing old ones."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from datetime import datetime
from pathlib import Path
from secrets import choice
from time import time

from filelock import FileLock, Timeout

from exporters.atomic import remove_drafts, replace
from exporters.private_files import FILE_MODE, FOLDER_MODE, make_folder, open_file

ROOT = "agentsonar_logs"
SERVE_MARK = ".serve"
CLAIM_SECONDS = 5.0

_RUN_NAME = re.compile(r"run-\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d-[a-z]+-[a-z]+")
_ADJECTIVES = "amber brisk calm deft eager fair glad hardy keen lucid mild nimble plain quiet rapid steady".split()
_NOUNS = "alder brook cedar dune ember fjord grove heron inlet larch marsh otter plover reef sedge tarn".split()


class InUse(Exception):
    """Another process is writing the run. The message is the run's folder."""


class RunFolder:
    """Locked for as long as its process writes to it. The lock ends with the process, however that ends."""

    def __init__(self, path: Path) -> None:
        """Raises InUse."""
        self.path = path
        self.latest_error: OSError | None = None
        """Why the file `latest` does not point here."""
        self._lock = FileLock(path / ".lock", timeout=0, mode=FILE_MODE)
        try:
            self._lock.acquire()
        except Timeout:
            raise InUse(path) from None

    @classmethod
    def create(cls, log_dir: Path, *, resumable: bool) -> "RunFolder":
        root = make_root(log_dir)
        while True:
            path = root / f"run-{datetime.now():%Y-%m-%d_%H-%M-%S}-{choice(_ADJECTIVES)}-{choice(_NOUNS)}"
            with suppress(FileExistsError):
                path.mkdir(FOLDER_MODE)
                break
        folder = cls(path)
        folder._make_latest(resumable)
        return folder

    @classmethod
    def claim(cls, log_dir: Path) -> "RunFolder":
        """The latest run of `serve`, or its first. Raises InUse."""
        root = make_root(log_dir)
        with ExitStack() as stack:
            # Or two that start together would each begin a run. In a shared folder the lock may be another user's.
            with suppress(OSError):
                stack.enter_context(FileLock(root / ".claim", timeout=CLAIM_SECONDS, mode=FILE_MODE))
            if (path := _latest_of_serve(root)) is None:
                return cls.create(log_dir, resumable=True)
            folder = cls(path)
            remove_drafts(path)
            with suppress(PermissionError):  # Only its owner may, and a volume may belong to another.
                path.chmod(FOLDER_MODE)
            folder._make_latest(resumable=True)
            return folder

    @property
    def is_unused(self) -> bool:
        return not any(path.stat().st_size for path in self.path.glob("[!.]*"))

    def abandoned(self, having: str = "") -> Iterator["RunFolder"]:
        """The other runs that no process is writing and none will carry on with, each while it is locked.

        With `having`, only those that hold a file of that name.
        """
        root = self.path.parent
        wanted = (self.path, _latest_of_serve(root))  # A `serve` that is down will want its state back.
        for path in _runs(root):
            with suppress(InUse, OSError):
                if path not in wanted and (path / having).exists():
                    with closing(RunFolder(path)) as folder:
                        yield folder

    def remove_old_runs(self, keep: int) -> None:
        """Those beyond the newest `keep`. Zero keeps all."""
        others = [path for path in _runs(self.path.parent) if path != self.path]
        old = set(others[keep - 1 :] if keep else ())
        for path in [folder.path for folder in self.abandoned() if folder.path in old] if old else ():
            shutil.rmtree(path, ignore_errors=True)

    def close(self) -> None:
        self._lock.release()

    def _make_latest(self, resumable: bool) -> None:
        root = self.path.parent
        if resumable:
            # Later than any other's, even if the clock was set back. Unlike a write, this needs no room on the disk.
            started = max((time(), *(mark + 1 for mark in _marks(root).values())))
            (self.path / SERVE_MARK).touch(FILE_MODE)
            with suppress(PermissionError):
                os.utime(self.path / SERVE_MARK, (started, started))
        try:
            replace(root / "latest", f"{self.path.name}\n".encode())
        except OSError as error:
            self.latest_error = error
            with suppress(OSError):
                if _named_latest(root) != self.path:
                    (root / "latest").unlink()


def check_free(log_dir: Path) -> None:
    """Raises InUse if a process is writing the run that `serve` would carry on with."""
    if path := _latest_of_serve(log_dir / ROOT):
        RunFolder(path).close()


def make_root(log_dir: Path) -> Path:
    root = log_dir / ROOT
    make_folder(root)
    with suppress(FileExistsError), open_file(root / ".gitignore", "xb") as ignore:
        ignore.write(b"# Run logs and reports do not belong in version control.\n*\n")
    return root


def _latest_of_serve(root: Path) -> Path | None:
    """The one on which a `serve` was last started. When a run was last written says nothing of that."""
    marks, named = _marks(root), _named_latest(root)
    # A copy of the folder may have lost the times, and format 1 set them only once.
    return named if named in marks else max(marks, key=lambda path: (marks[path], path.name), default=None)


def _named_latest(root: Path) -> Path | None:
    try:
        return root / (root / "latest").read_text(encoding="utf-8", errors="replace").strip()
    except OSError:
        return None


def _marks(root: Path) -> dict[Path, float]:
    """When each run of `serve` was last started on. Another user's, in a log folder that is shared, is left out."""
    marks = {}
    for path in _runs(root):
        with suppress(FileNotFoundError, PermissionError):
            marks[path] = (path / SERVE_MARK).stat().st_mtime
    return marks


def _runs(root: Path) -> list[Path]:
    """Newest first."""

    def dated() -> Iterator[tuple[float, Path]]:
        for path in root.glob("run-*"):
            with suppress(OSError):
                if _RUN_NAME.fullmatch(path.name) and path.is_dir() and not path.is_symlink():
                    yield path.stat().st_mtime, path

    return [path for _, path in sorted(dated(), reverse=True)]
