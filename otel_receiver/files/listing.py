"""Finds the files that a path stands for."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec import Struct

from otel_receiver.files.outcome import InputError, Skip

STANDARD_INPUT = Path("-")


class File(Struct):
    path: Path
    named: bool
    """The user named this file, and not only its folder."""
    size: int
    """Zero for a pipe, which can be read only once."""

    @property
    def name(self) -> str:
        return "standard input" if self.path == STANDARD_INPUT else str(self.path)


def files_at(path: Path, seen: set[Path], on_skip: Callable[[Skip], None]) -> list[File] | None:
    """None if all of them were `seen` before. Sorted by name, a timeline's rotated parts come before it."""
    if path == STANDARD_INPUT:
        return [File(path, True, 0)]
    try:
        if path.name == "latest" and path.is_file():  # loopsight's pointer to its newest run folder.
            run = path.parent / path.read_text(errors="replace").strip()
            path = run if run in path.parent.glob("run-*") else path
        if not path.is_dir():
            found = [File(path, True, path.stat().st_size)]
        elif (path / "alerts.log").exists() and (path / "timeline.jsonl").exists():
            found = [File(each, False, each.stat().st_size) for each in sorted(path.glob("timeline*.jsonl"))]
        else:
            found = sorted(_walk(path, on_skip), key=lambda file: file.path)
    except OSError as error:
        raise InputError(f"{error.filename or path}: {error.strerror}") from None
    new = []
    for file in found:
        if (real := file.path.resolve()) not in seen:
            seen.add(real)
            new.append(file)
    return new if new or not found else None


def _walk(top: Path, on_skip: Callable[[Skip], None]) -> Iterator[File]:
    def failed(error: OSError) -> None:
        on_skip(Skip(str(error.filename), 0, error.strerror or "it cannot be listed"))

    for folder, folders, names in os.walk(top, onerror=failed):
        folders[:] = [name for name in folders if name != ".git"]
        for path in (Path(folder, name) for name in names if not name.startswith(".")):
            try:
                if path.is_file():
                    yield File(path, False, path.stat().st_size)
            except OSError as error:
                failed(error)
