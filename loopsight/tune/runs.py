"""What the history does not hold and the runs' timelines do: their settings, their beginnings, stops and resumes."""

import sqlite3
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from functools import partial
from math import inf
from pathlib import Path

from msgspec import json

from engine.inputs import Configuration, Configure, Input, Stop
from loopsight.storage.timeline import DamagedLine, Header, parse_line, parts
from loopsight.storage.versions import FormatError

BLOCK_BYTES = 1 << 20


def ends_of_runs(connection: sqlite3.Connection, root: Path) -> list[float]:
    """The times after which a new run began from nothing, and that of the last write.

    Steps do not say which run took them. So a run that ended while another went on has no end here.
    """
    written: dict[str, float] = dict(connection.execute("SELECT session_id, written FROM runs"))
    spans = [(began, written[id]) for id, began in _beginnings(root) if id in written]
    return sorted(end for end in written.values() if not any(began < end < last for began, last in spans))


def latest_configuration(root: Path) -> Configuration | None:
    """Of the latest run, as it last stood. Raises FormatError."""
    with suppress(OSError, ValueError):
        folder = root / (root / "latest").read_text(encoding="utf-8").strip()
        for part in reversed(parts(folder).values()):
            found = [
                each for each in _records(part, b"session_start", b"settings") if isinstance(each, Header | Configure)
            ]
            if found:
                return found[-1].configuration
    return None


def stops_and_resumes(root: Path) -> Iterator[Stop]:
    """Those by hand, as far back as the timelines go."""
    for folder in root.glob("run-*"):
        with suppress(OSError):
            for part in parts(folder).values():
                yield from (record for record in _records(part, b"stop") if isinstance(record, Stop))


def _beginnings(root: Path) -> Iterator[tuple[str, float]]:
    for folder in root.glob("run-*"):
        with suppress(OSError, ValueError, FormatError, StopIteration):
            with next(iter(parts(folder).values())).open("rb") as file:
                line = file.readline()
            if isinstance(header := parse_line(line), Header):
                began = datetime.fromisoformat(json.decode(line)["ts"]).timestamp()
                yield header.session_id, began if header.part == 1 else -inf


def _records(part: Path, *events: bytes) -> Iterator[Header | Input | None]:
    """Decodes no other line, since nearly all of a timeline is steps."""
    marks = [b'"event":"%b"' % event for event in events]
    with part.open("rb") as file:
        for block in iter(partial(file.read, BLOCK_BYTES), b""):
            lines = block + file.readline()
            for line in lines.splitlines() if any(mark in lines for mark in marks) else ():
                if any(mark in line for mark in marks):
                    with suppress(DamagedLine):
                        yield parse_line(line)
