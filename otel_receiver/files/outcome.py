"""What became of the files: which were read, which were passed over, and what was lost."""

from collections import Counter
from pathlib import Path

from msgspec import Struct, field

MAX_LISTED_SKIPS = 50


class InputError(ValueError):
    """A file cannot be used at all. The message names the file and the cause."""


class Unreadable(Exception):
    """The rest of a file cannot be read."""

    def __init__(self, cause: str, line: int = 0) -> None:
        super().__init__(cause)
        self.line = line


class Skip(Struct, frozen=True):
    """Input that was lost. The cause never quotes it."""

    file: str
    line: int
    """In a binary file, the number of the message. Zero if the loss has no one place."""
    cause: str

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else self.file
        return f"{place}: {self.cause}" if place else self.cause


class Outcome(Struct):
    files_read: Counter[Path] = field(default_factory=Counter)
    """By the path that was given."""
    files_passed_over: int = 0
    """Empty or unrelated files in a folder. They are no loss."""
    skip_count: int = 0
    skips: list[Skip] = []
    """The first few."""
    session_files: dict[str, tuple[float, Path]] = {}
    """By conversation, the start and the path of its earliest transcript."""

    def skipped(self, skip: Skip) -> None:
        self.skip_count += 1
        if len(self.skips) < MAX_LISTED_SKIPS:
            self.skips.append(skip)

    def add_skips(self, other: "Outcome") -> None:
        self.skip_count += other.skip_count
        self.skips += other.skips[: MAX_LISTED_SKIPS - len(self.skips)]

    def saw_session(self, conversation: str, start: float, path: Path) -> None:
        self.session_files[conversation] = min(self.session_files.get(conversation, (start, path)), (start, path))
