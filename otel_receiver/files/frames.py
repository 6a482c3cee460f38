"""Splits a binary file into OTLP requests: one bare request, or the Collector's, each of which follows its length."""

import re
from collections.abc import Callable, Iterator
from itertools import count

from otel_receiver.compression import unzstd
from otel_receiver.files.content import MAX_RECORD_BYTES, ZSTD_MAGIC
from otel_receiver.files.outcome import Unreadable
from otel_receiver.files.records import Record

BARE_REQUEST = re.compile(rb"\x0a[\x80-\xff]{0,4}[\x01-\x7f][\x0a\x12\x1a]")
LENGTH_PREFIXED = re.compile(rb'(?s)[\x00-\x08]...(?:%b|\{"|%b)' % (BARE_REQUEST.pattern, re.escape(ZSTD_MAGIC)))
_RESOURCE = re.compile(rb"\x0a([\x80-\xff]{0,4}[\x00-\x7f])")
_LONGEST_PREFIX = 6
_CUT_SHORT = "the last message is cut short"


def length_prefixed(blocks: Iterator[bytes]) -> Iterator[Record]:
    """With `compression: zstd`, the Collector compresses each message by itself."""
    for number, frame in _frames(blocks, lambda start: 4 + int.from_bytes(start[:4])):
        message = unzstd(frame[4:], MAX_RECORD_BYTES) if frame.startswith(ZSTD_MAGIC, 4) else frame[4:]
        yield Record(number, message or b"", "the zstd frame is damaged" if message is None else "")


def bare_request(blocks: Iterator[bytes]) -> Iterator[Record]:
    """A request is a row of resources, and each of them is a request too."""
    return (Record(number, frame, piece=True) for number, frame in _frames(blocks, _resource_size))


def _resource_size(start: bytes) -> int | None:
    prefix = _RESOURCE.match(start)
    return prefix.end() + sum((byte & 127) << 7 * at for at, byte in enumerate(prefix[1])) if prefix else None


def _frames(blocks: Iterator[bytes], size_of: Callable[[bytes], int | None]) -> Iterator[tuple[int, bytes]]:
    held = bytearray()

    def holds(size: int) -> bool:
        while len(held) < size and (block := next(blocks, None)):
            held.extend(block)
        return len(held) >= size

    for number in count(1):
        whole_prefix = holds(_LONGEST_PREFIX)
        if not held:
            return
        size = size_of(bytes(held[:_LONGEST_PREFIX]))
        if size is None or size > MAX_RECORD_BYTES:
            raise Unreadable("a message's length is damaged" if whole_prefix else _CUT_SHORT, number)
        if not holds(size):
            raise Unreadable(_CUT_SHORT, number)
        frame = bytes(memoryview(held)[:size])
        del held[:size]
        yield number, frame
