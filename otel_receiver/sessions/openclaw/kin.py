"""A subagent's transcript does not say who started it. The database does, and so do the files beside a transcript."""

import gzip
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from msgspec import Struct

from otel_receiver.decode import DecodeError, parse
from otel_receiver.sessions.threads import Source

MAX_DEPTH = 100
MAX_HEAD_BYTES = 1 << 20


class Kin(Struct, frozen=True):
    names: tuple[str, ...] = ()
    """The session's first run id and its key, by which the call that started it names it."""
    root: str = ""
    """For a subagent, the id of the session at the top of its chain."""


class Session(Source):
    """Its `conversation` is the session's own id, even if it is a subagent's."""

    find_kin: Callable[[str], Kin] | None = None
    """Takes that id. It is asked once, at the first message."""


class Indexed(Struct, rename="camel", frozen=True):
    session_id: str | None = None
    spawned_by: str | None = None


class _Trajectory(Struct, rename="camel"):
    run_id: str = ""
    session_key: str = ""


def root_of(spawned_by: str | None, by_key: Callable[[str], Indexed | None]) -> str:
    root = ""
    for _ in range(MAX_DEPTH):
        if not (parent := spawned_by and by_key(spawned_by)):
            break
        root, spawned_by = parent.session_id or root, parent.spawned_by
    return root


def kin_beside(transcript: Path, session: str) -> Kin:
    """`sessions.json` forgets a subagent soon after its end, and not every version writes a trajectory."""
    names: tuple[str, ...] = ()
    with suppress(OSError, EOFError, zlib.error, DecodeError):
        names = _names_in_trajectory(transcript)
    with suppress(OSError, DecodeError):
        index = transcript.with_name("sessions.json")
        by_key, keys = _index(index, index.stat().st_mtime_ns) if index.is_file() else ({}, {})
        if key := keys.get(session):
            return Kin((*names, key), root_of(by_key[key].spawned_by, by_key.get))
    return Kin(names)


def _names_in_trajectory(transcript: Path) -> tuple[str, ...]:
    packed = transcript.suffix == ".gz"
    path = transcript.with_name(f"{transcript.name.partition('.json')[0]}.trajectory.jsonl{'.gz' * packed}")
    if not path.is_file():
        return ()
    with gzip.open(path) if packed else path.open("rb") as lines:
        first = parse(lines.readline(MAX_HEAD_BYTES), _Trajectory)
    return first.run_id, first.session_key


@lru_cache(maxsize=16)
def _index(path: Path, _modified: int) -> tuple[dict[str, Indexed], dict[str | None, str]]:
    """Also the key of each session id."""
    by_key = parse(path.read_bytes(), dict[str, Indexed])
    return by_key, {entry.session_id: key for key, entry in by_key.items()}
