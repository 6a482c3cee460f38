"""Reads files, folders and standard input for `analyze`."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from itertools import chain
from pathlib import Path
from typing import Any

from msgspec import Struct

from otel_receiver.decode import DecodeError, fields_of
from otel_receiver.files import jaeger
from otel_receiver.files.formats import Format, format_of
from otel_receiver.files.records import InputError, Record, Unreadable, line_of, records
from otel_receiver.receiver import Receiver, Signal
from otel_receiver.sessions.merge import Entry, Merge
from otel_receiver.sessions.programs import Transcripts

MAX_UNKNOWN_RECORDS = 1000
"""A file is given up when this many records in a row are of no known format."""

_SIGNALS: dict[str, Signal] = {"resourceSpans": "traces", "resourceLogs": "logs", "resourceMetrics": "metrics"}
_KNOWN = "OTLP/JSON, Jaeger's JSON, a Claude Code or OpenClaw transcript, or a loopsight timeline"


class _File(Struct):
    path: Path
    named: bool
    """The user named this file, and not only its folder."""
    size: int

    @property
    def name(self) -> str:
        return "standard input" if self.path == Path("-") else str(self.path)


class _NothingReadable(InputError):
    pass


def read_files(
    paths: Iterable[str | Path],
    receiver: Receiver,
    on_timeline_line: Callable[[bytes], None],
    on_skip: Callable[[str], None],
    on_progress: Callable[[int, int], None],
) -> None:
    """Pass everything in `paths` to the receiver, and flush it. "-" is standard input.

    loopsight's own timelines go to `on_timeline_line` instead, which may raise DecodeError or InputError. `on_skip`
    gets a line of text for each thing left out. `on_progress` gets the bytes read so far and the size of all files,
    which leaves out pipes. Raises InputError for a path that holds nothing readable.
    """
    seen: set[Path] = set()
    inputs = [(path, _files(path, seen, on_skip)) for path in map(Path, paths)]
    total = sum(file.size for _, files in inputs for file in files)
    reader = _Reader(receiver, on_timeline_line, on_skip, on_progress, total)
    for path, files in inputs:
        if files and not sum(map(reader.read, files)):
            raise InputError(f"{path}: no file in this folder is {_KNOWN}")
    reader.merge.run()
    receiver.flush()


def _files(path: Path, seen: set[Path], on_skip: Callable[[str], None]) -> list[_File]:
    """The files that a path adds. Sorted by name, a timeline's rotated parts come before it."""
    if path == Path("-"):
        return [_File(path, True, 0)]
    try:
        if path.name == "latest" and path.is_file():  # loopsight's pointer to its newest run folder.
            run = path.parent / path.read_text(errors="replace").strip()
            path = run if run in path.parent.glob("run-*") else path
        named = not path.is_dir()
        is_run = (path / "alerts.log").exists() and (path / "timeline.jsonl").exists()
        found = [path] if named else sorted(path.glob("timeline*.jsonl") if is_run else _walk(path, on_skip))
        if not found:
            raise InputError(f"{path}: the folder holds no files")
        files = []
        for each in found:
            size, real = each.stat().st_size, each.resolve()
            if real not in seen:
                seen.add(real)
                files.append(_File(each, named, size))
    except OSError as error:
        raise InputError(f"{error.filename or path}: {error.strerror}") from None
    return files


def _walk(top: Path, on_skip: Callable[[str], None]) -> Iterator[Path]:
    for folder, folders, names in os.walk(top, onerror=lambda error: on_skip(f"{error.filename}: {error.strerror}")):
        folders[:] = [name for name in folders if name != ".git"]
        yield from filter(Path.is_file, (Path(folder, name) for name in names if not name.startswith(".")))


class _Reader:
    def __init__(
        self,
        receiver: Receiver,
        on_timeline_line: Callable[[bytes], None],
        on_skip: Callable[[str], None],
        on_progress: Callable[[int, int], None],
        total: int,
    ) -> None:
        self._receiver = receiver
        self._on_timeline_line = on_timeline_line
        self._on_skip = on_skip
        self._on_progress = on_progress
        self._done, self._total = 0, total
        self.merge = Merge(receiver, on_skip)

    def read(self, file: _File) -> bool:
        """False for an unrelated file in a folder."""
        done = self._done
        try:
            kind, rest = self._detect(file, self._on_skip)
            if kind is Format.JAEGER:
                rest = jaeger.traces_of(rest)
            if isinstance(kind, Format):
                for _ in self._each(file, rest, lambda text: self._read_record(kind, text), self._on_skip):
                    pass
                return True
            # Transcripts are merged by time, since a subagent has a file of its own. Until then they stay closed.
            entries = self._entries(file, kind, rest, (lambda _: None) if file.size else self._on_skip)
            first = next(entries, None)
        except _NothingReadable as error:
            if file.named:
                raise
            self._on_skip(str(error))
            self._progress(done + file.size - self._done)
            return False
        if file.size:
            self._done = done
            self.merge.put_off(first[0] if first else 0.0, self._reopened(file, kind))
        elif first:
            self.merge.put_off(first[0], chain([first], entries))
        return True

    def _progress(self, size: int) -> None:
        self._done += size
        self._on_progress(self._done, self._total)

    def _records(self, file: _File) -> Iterator[Record]:
        try:
            opened = nullcontext(sys.stdin.buffer) if file.path == Path("-") else file.path.open("rb")
        except OSError as error:
            raise Unreadable(0, error.strerror or "it cannot be opened") from None
        with opened as source:
            yield from records(source, self._progress)

    def _detect(
        self, file: _File, on_skip: Callable[[str], None]
    ) -> tuple[Format | type[Transcripts], Iterator[Record]]:
        """The format, and the records from the first one that shows it."""
        rest = self._records(file)
        faults: list[tuple[int, str]] = []
        unknown: list[int] = []
        try:
            for record in rest:
                try:
                    kind = format_of(record[1])
                except DecodeError as error:
                    kind = None
                    faults.append((line_of(error, record), str(error)))
                else:
                    if kind is None:
                        unknown.append(record[0])
                if kind:
                    # Transcripts open with entries of their own housekeeping.
                    if isinstance(kind, Format):
                        faults += [(line, f"not {kind.value}") for line in unknown]
                    for line, reason in sorted(faults):
                        on_skip(f"{file.name}:{line}: {reason}")
                    return kind, chain([record], rest)
                if len(faults) + len(unknown) >= MAX_UNKNOWN_RECORDS:
                    break
        except Unreadable as error:
            raise _NothingReadable(f"{file.name}: {error}") from None
        if faults and not unknown:
            raise _NothingReadable(f"{file.name}:{faults[0][0]}: {faults[0][1]}")
        raise _NothingReadable(f"{file.name}: {f'it is not {_KNOWN}' if unknown else 'it is empty'}")

    def _each(
        self, file: _File, rest: Iterator[Record], read: Callable[[bytes], Any], on_skip: Callable[[str], None]
    ) -> Iterator[Any]:
        """What `read` makes of each record, where that is something."""
        readable = False
        first_fault = ""
        try:
            for record in rest:
                try:
                    result = read(record[1])
                except (DecodeError, RecursionError) as error:
                    fault = f"{file.name}:{line_of(error, record)}: {error}"
                    first_fault = first_fault or fault
                    on_skip(fault)
                    continue
                except InputError as error:
                    raise InputError(f"{file.name}:{record[0]}: {error}") from None
                readable = True
                if result:
                    yield result
        except Unreadable as error:
            on_skip(f"{file.name}:{error.line}: {error}, so the rest is lost")
        if not readable:
            raise _NothingReadable(f"nothing could be read: {first_fault}")

    def _entries(
        self, file: _File, program: type[Transcripts], rest: Iterator[Record], on_skip: Callable[[str], None]
    ) -> Iterator[Entry]:
        reader = self.merge.readers[program]
        source = reader.source_of(file.path.absolute())
        self._receiver.coverage.saw(reader.service, reader.dialect)
        for time, entry in self._each(file, rest, lambda text: reader.parse(text, source), on_skip):
            yield time, entry, reader, source

    def _reopened(self, file: _File, program: type[Transcripts]) -> Iterator[Entry]:
        yield from self._entries(file, program, self._detect(file, lambda _: None)[1], self._on_skip)

    def _read_record(self, kind: Format, text: bytes) -> None:
        if kind is Format.TIMELINE:
            self._on_timeline_line(text)
        elif kind is Format.JAEGER:
            self._receiver.add_spans(jaeger.batch_of(text), 0.0)
        else:
            self._read_otlp(text)

    def _read_otlp(self, text: bytes) -> None:
        fields = fields_of(text)
        if "result" in fields:  # Jaeger's API v3 wraps its answers.
            text = bytes(fields["result"])
            fields = fields_of(text)
        if fields and not fields.keys() & _SIGNALS:
            raise DecodeError(f"not {Format.OTLP.value}")
        for key, signal in _SIGNALS.items():
            if key in fields:
                self._receiver.accept(signal, text, "json", 0.0)
