"""Splits a file into its JSON values, whether each has a line or they are pretty-printed."""

import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from json import detect_encoding
from typing import BinaryIO

from msgspec import Raw

from otel_receiver.decode import DecodeError, parse
from otel_receiver.files import download

MAX_RECORD_LENGTH = 512 << 20
BLOCK_BYTES = 256 << 10

Record = tuple[int, bytes]
"""The number of a value's first line, and its text."""

_FOREIGN = {b"PK\x03\x04": "a zip archive", b"\x28\xb5\x2f\xfd": "compressed with zstd", b"SQLi": "an SQLite database"}


class InputError(ValueError):
    """A file cannot be used at all. The message names the file and the cause."""


class Unreadable(Exception):
    """The rest of a file cannot be read."""

    def __init__(self, line: int, reason: str) -> None:
        super().__init__(reason)
        self.line = line


def line_of(error: Exception, record: Record) -> int:
    """The line of a fault inside a record of many lines."""
    number, text = record
    found = re.search(r"\(byte (\d+)\)$", str(error))
    return number + text.count(b"\n", 0, int(found[1])) if found else number


def parts(record: Record, values: list[Raw]) -> Iterator[Record]:
    """Values inside a record, each with its own line."""
    (number, text), at = record, 0
    for value in map(bytes, values):
        start = max(at, text.find(value[:64], at))
        number += text.count(b"\n", at, start)
        yield number, value
        number, at = number + value.count(b"\n"), start + len(value)


def records(source: BinaryIO, on_read: Callable[[int], None]) -> Iterator[Record]:
    """The items of an outermost array are values too. Raises Unreadable after the last value that is whole."""
    held: list[str] = []
    first = number = length = 0
    closed = False
    fault = ""
    try:
        stream, is_download = _text(source, on_read)
        with stream:
            start, rest = (yield from download.traces_in(stream, MAX_RECORD_LENGTH)) if is_download else (1, "")
            lines = chain(io.StringIO(rest), iter(partial(stream.readline, MAX_RECORD_LENGTH + 1), ""))
            for number, line in enumerate(lines, start):
                text = line.strip()
                # Inside one JSON value, only a comma or another closing bracket follows a closing bracket.
                if held and closed and line[0] not in " \t\n,]}":
                    yield from _document(first, held)
                    held, length = [], 0
                if length + len(line) > MAX_RECORD_LENGTH:
                    raise Unreadable(number, f"one JSON value is over {MAX_RECORD_LENGTH >> 20} MiB; write it as lines")
                if held or (text.startswith(("{", "[")) and text.endswith(("{", "[", ",", ":"))):
                    first = first if held else number
                    held.append(line)
                    length += len(line)
                    closed = text[-1] in "}]" if text else closed
                elif text.startswith("["):
                    yield from _document(number, [text])
                elif text:
                    yield number, text.encode(errors="replace")
    except EOFError:
        fault = "the gzip stream is cut short"
    except (gzip.BadGzipFile, zlib.error):
        fault = "the gzip stream is damaged"
    except OSError as error:
        fault = error.strerror or "reading failed"
    if held:
        yield from _document(first, held)
    if fault:
        raise Unreadable(number + 1, fault)


def _document(first: int, lines: list[str]) -> Iterator[Record]:
    text = "".join(lines).encode(errors="replace")
    # A line that was torn after a comma looks like the start of a document, and holds up the whole line after it.
    torn = len(lines) > 1 and lines[-1].startswith("{") and lines[-1].rstrip().endswith("}")
    try:
        if text.lstrip().startswith(b"["):
            yield from parts((first, text), parse(text, list[Raw]))
            return
        if torn:
            parse(text, Raw)
    except DecodeError:
        if torn:
            yield from ((first + at, line.encode()) for at, line in enumerate(lines) if line.strip())
            return
    lines.clear()
    yield first, text


class _Counted(io.RawIOBase):
    def __init__(self, source: BinaryIO, on_read: Callable[[int], None]) -> None:
        self._source = source
        self._on_read = on_read

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        data = self._source.read(len(buffer))
        buffer[: len(data)] = data
        self._on_read(len(data))
        return len(data)


def _text(source: BinaryIO, on_read: Callable[[int], None]) -> tuple[io.TextIOWrapper, bool]:
    """Also whether it opens as Jaeger's download does."""
    counted = io.BufferedReader(_Counted(source, on_read), BLOCK_BYTES)
    stream = gzip.GzipFile(fileobj=counted) if counted.peek(2).startswith(b"\x1f\x8b") else counted
    head = stream.peek(512)[:512]
    encoding = detect_encoding(head)
    if kind := _FOREIGN.get(head[:4]) or (head[257:262] == b"ustar" and "a tar archive"):
        raise Unreadable(0, f"it is {kind}, not JSON")
    if re.search(r"[\x01-\x08\x0e-\x1a]", head.decode(encoding, "ignore")):
        raise Unreadable(0, "it is binary, not JSON; for the Collector's file exporter, set `format: json`")
    return io.TextIOWrapper(stream, encoding, errors="replace"), bool(
        download.OPENING.match(head.decode(encoding, "ignore"))
    )
