"""The folders under agentsonar_logs/: making one, taking one up again, and removing old ones."""

import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from secrets import choice

from filelock import FileLock, Timeout

from exporters.atomic import remove_drafts, replace
from exporters.private_files import FILE_MODE, FOLDER_MODE, make_folder, open_file

ROOT = "agentsonar_logs"
SERVE_MARK = ".serve"

_RUN_NAME = re.compile(r"run-\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d-[a-z]+-[a-z]+")
_ADJECTIVES = "amber brisk calm deft eager fair glad hardy keen lucid mild nimble plain quiet rapid steady".split()
_NOUNS = "alder brook cedar dune ember fjord grove heron inlet larch marsh otter plover reef sedge tarn".split()


class RunFolder:
    """Locked for as long as its process writes to it. The lock ends with the process, however that ends."""

    def __init__(self, path: Path) -> None:
        """Raises filelock.Timeout if another process holds it."""
        self.path = path
        self._lock = FileLock(path / ".lock", timeout=0, mode=FILE_MODE)
        self._lock.acquire()

    @classmethod
    def create(cls, log_dir: Path, *, resumable: bool) -> "RunFolder":
        root = make_root(log_dir)
        while True:
            path = root / f"run-{datetime.now():%Y-%m-%d_%H-%M-%S}-{choice(_ADJECTIVES)}-{choice(_NOUNS)}"
            with suppress(FileExistsError):
                path.mkdir(FOLDER_MODE)
                break
        folder = cls(path)
        if resumable:
            (path / SERVE_MARK).touch(FILE_MODE)
        return folder

    @classmethod
    def take_up(cls, log_dir: Path) -> "RunFolder | None":
        """The latest run of `serve` that no process is writing."""
        for path in _runs(log_dir / ROOT):
            if _is_resumable(path):
                with suppress(Timeout):
                    folder = cls(path)
                    remove_drafts(path)
                    with suppress(PermissionError):  # Only its owner may, and a volume may belong to another.
                        path.chmod(FOLDER_MODE)
                    return folder
        return None

    def publish(self, keep: int) -> None:
        """Point `latest` here, and remove the runs beyond the newest `keep`. Zero keeps all."""
        root = self.path.parent
        replace(root / "latest", f"{self.path.name}\n".encode())
        others = [path for path in _runs(root) if path != self.path]
        # A `serve` that is down will want its state back.
        resumable = next((path for path in (self.path, *others) if _is_resumable(path)), None)
        for path in others[keep - 1 :] if keep else ():
            if path != resumable:
                with suppress(Timeout, OSError):
                    RunFolder(path).release()
                    shutil.rmtree(path)

    def release(self) -> None:
        self._lock.release()


def make_root(log_dir: Path) -> Path:
    root = log_dir / ROOT
    make_folder(root)
    with suppress(FileExistsError), open_file(root / ".gitignore", "xb") as ignore:
        ignore.write(b"# Run logs and reports do not belong in version control.\n*\n")
    return root


def _is_resumable(path: Path) -> bool:
    """Another user's run, in a log folder that is shared, is not."""
    try:
        return (path / SERVE_MARK).exists()
    except PermissionError:
        return False


def _runs(root: Path) -> list[Path]:
    """Newest first."""

    def dated() -> Iterator[tuple[float, Path]]:
        for path in root.glob("run-*"):
            with suppress(OSError):
                if _RUN_NAME.fullmatch(path.name) and path.is_dir() and not path.is_symlink():
                    yield path.stat().st_mtime, path

    return [path for _, path in sorted(dated(), reverse=True)]
