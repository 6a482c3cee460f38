"""The programs whose sessions are read."""

from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any, Protocol

from engine.content import Digester
from engine.content.excerpts import RecentExcerpts
from engine.steps import Step
from otel_receiver.counts import Counts
from otel_receiver.decode import Fields
from otel_receiver.sessions.claude_code import ClaudeCodeTranscripts
from otel_receiver.sessions.codex import CodexTranscripts
from otel_receiver.sessions.gemini import GeminiTranscripts
from otel_receiver.sessions.openclaw import OpenClawTranscripts
from otel_receiver.sessions.threads import Source, Threads


class Transcripts(Protocol):
    """Reads all transcripts of one program. Parsing is a step apart, so that files can be merged by time."""

    title: str
    dialect: str
    service: str
    threads: Threads

    def __init__(self, counts: Counts, digester: Digester) -> None: ...

    @staticmethod
    def folders(home: Path, environ: Mapping[str, str]) -> list[Path]:
        """Where the program would keep its sessions on this machine."""

    @staticmethod
    def recognises(fields: Fields) -> bool:
        """Whether an entry with these fields shows that its file is one of this program's transcripts."""

    def source_of(self, path: PurePath) -> Source: ...

    def parse(self, text: bytes, source: Source) -> tuple[float, Any] | None:
        """None for an entry that gives no step. It may be called twice for one entry, and changes only `source`."""

    def identity(self, time: float, entry: Any, source: Source) -> int | None:
        """The same for an entry and its copies, in any process. None if they cannot be told from new entries."""

    def steps(self, time: float, entry: Any, source: Source) -> list[Step]: ...


TRANSCRIPTS: tuple[type[Transcripts], ...] = (
    ClaudeCodeTranscripts,
    CodexTranscripts,
    GeminiTranscripts,
    OpenClawTranscripts,
)


def transcripts_of(fields: Fields) -> type[Transcripts] | None:
    return next((program for program in TRANSCRIPTS if program.recognises(fields)), None)


def session_folders(home: Path, environ: Mapping[str, str]) -> list[tuple[str, Path]]:
    """Each program's title and a folder of its, whether or not that exists."""
    return [(program.title, folder) for program in TRANSCRIPTS for folder in program.folders(home, environ)]


def transcript_readers(
    counts: Counts, secret: bytes, excerpts: RecentExcerpts | None = None
) -> dict[type[Transcripts], Transcripts]:
    return {program: program(counts, Digester(secret, excerpts)) for program in TRANSCRIPTS}
