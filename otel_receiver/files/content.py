"""A file's bytes, decompressed, in blocks. Its start can be looked at before it is read, even in a pipe."""

import gzip
import io
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from otel_receiver.compression import zstd
from otel_receiver.files.outcome import Unreadable

BLOCK_BYTES = 128 << 10
HEAD_BYTES = 4096
MAX_RECORD_BYTES = 512 << 20
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_GZIP_MAGIC = b"\x1f\x8b"
_HOLE = bytes(8)
"""No text and no message starts with so many."""


class Content:
    def __init__(self, source: BinaryIO | io.RawIOBase, on_read: Callable[[int], None]) -> None:
        self._source = io.BufferedReader(_Counted(source, on_read), BLOCK_BYTES)
        self._stream: io.BufferedIOBase | None = None
        self.compression = ""
        self._sampled: deque[bytes] = deque()
        self.fault = ""
        """Why reading has ended early, if it has."""
        self.has_hole = self.head.startswith(_HOLE)
        """It starts with NUL bytes, which are left out."""
        while self.has_hole and next(self.sample(1), b"").startswith(b"\0"):
            if rest := self._sampled.popleft().lstrip(b"\0"):
                self.put_back(rest)

    @property
    def head(self) -> bytes:
        return b"".join(block[:HEAD_BYTES] for block in self.sample(HEAD_BYTES))[:HEAD_BYTES]

    def put_back(self, start: bytes) -> None:
        self._sampled.appendleft(start)

    def sample(self, size: int) -> Iterator[bytes]:
        """The first blocks, until they hold `size` bytes. They are kept for `blocks`."""
        for block in list(self._sampled):
            if size <= 0:
                return
            size -= len(block)
            yield block
        while size > 0 and (block := self._read()):
            size -= len(block)
            self._sampled.append(block)
            yield block

    def blocks(self) -> Iterator[bytes]:
        """All of them, once. Raises Unreadable after the last that is sound."""
        while self._sampled:
            yield self._sampled.popleft()
        yield from iter(self._read, b"")
        if self.fault:
            raise Unreadable(self.fault)

    def _read(self) -> bytes:
        try:
            self._stream = self._stream or self._decompressed()
            return b"" if self.fault else self._stream.read1(BLOCK_BYTES)
        except EOFError:
            self.fault = f"the {self.compression} stream is cut short"
        except (gzip.BadGzipFile, zlib.error, zstd.ZstdError):
            self.fault = f"the {self.compression} stream is damaged"
        except OSError as error:
            self.fault = error.strerror or "reading failed"
        return b""

    def _decompressed(self) -> io.BufferedIOBase:
        magic = self._source.peek(len(ZSTD_MAGIC))
        if magic.startswith(_GZIP_MAGIC):
            self.compression = "gzip"
            return gzip.GzipFile(fileobj=self._source)
        if magic.startswith(ZSTD_MAGIC):
            self.compression = "zstd"
            return zstd.ZstdFile(self._source)
        return self._source


class ByName(io.RawIOBase):
    """A file that is open only during each read, so that thousands can be read side by side."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._offset = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        with self._path.open("rb", buffering=0) as file:
            file.seek(self._offset)
            size = file.readinto(buffer) or 0
        self._offset += size
        return size


class _Counted(io.RawIOBase):
    def __init__(self, source: BinaryIO | io.RawIOBase, on_read: Callable[[int], None]) -> None:
        self._source = source
        self._on_read = on_read

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        data = self._source.read(len(buffer)) or b""
        buffer[: len(data)] = data
        self._on_read(len(data))
        return len(data)
