"""Finds the session folders on this machine."""

from collections.abc import Mapping
from pathlib import Path

from otel_receiver.sessions.programs import PROGRAMS


def session_folders(home: Path, environ: Mapping[str, str]) -> list[tuple[str, Path]]:
    """Each program's title and a folder of its, whether or not that exists."""
    return [(program.title, folder) for program in PROGRAMS for folder in program.folders(home, environ)]
