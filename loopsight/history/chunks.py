"""A run of steps as it is stored: MessagePack, with the timeline's names, under zstd."""

import sqlite3
from collections.abc import Iterator, Sequence

from msgspec import msgpack

from engine.trail import Taken
from loopsight.history import sql
from otel_receiver.compression import zstd

MAX_STEPS = 256

_WORDS = (
    "doubtful neutral stuck new end user text return delegation target call running task breadcrumbs dimensions version"
    " environment failed problem gist about result_shape result_size arguments_size arguments result content duration"
    " tool cache_write_tokens cache_read_tokens announced said provider instance estimated context_window usd"
    " output_tokens input_tokens model span trace agent conversation service time kind"
)
_DICTIONARY = zstd.ZstdDict(b"".join(map(msgpack.encode, _WORDS.split())), is_raw=True)
"""Spares a short chunk its field names. It is part of the format, so it never changes."""
_decode = msgpack.Decoder(list[Taken]).decode


class Packer:
    """For one thread."""

    def __init__(self) -> None:
        self._encode = msgpack.Encoder().encode_into
        self._buffer = bytearray()
        self._compressor = zstd.ZstdCompressor(-1, zstd_dict=_DICTIONARY.as_digested_dict)

    def pack(self, steps: Sequence[Taken]) -> bytes:
        self._encode(steps, self._buffer)
        return self._compressor.compress(self._buffer, zstd.ZstdCompressor.FLUSH_FRAME)


def unpack(packed: bytes) -> list[Taken]:
    return _decode(zstd.decompress(packed, _DICTIONARY))


def between(connection: sqlite3.Connection, conversation: int, first: int, last: int) -> Iterator[tuple[int, Taken]]:
    """The steps of the chunks that hold any from `first` to `last`, with their numbers."""
    query = """SELECT first_step, hex(packed) AS packed FROM chunks WHERE conversation = :of AND first_step BETWEEN
        (SELECT coalesce(max(first_step), 0) FROM chunks WHERE conversation = :of AND first_step <= :first) AND :last
        ORDER BY first_step"""
    for row in sql.select(
        connection, ("first_step", "packed"), query, {"of": conversation, "first": first, "last": last}
    ):
        yield from enumerate(unpack(bytes.fromhex(row["packed"])), row["first_step"])


def latest_first(connection: sqlite3.Connection, id: str, service: str) -> Iterator[Taken]:
    query = """SELECT packed FROM chunks JOIN conversations ON number = conversation
        WHERE id = ? AND service = ? ORDER BY first_step DESC"""
    for (packed,) in connection.execute(query, (id, service)):
        yield from reversed(unpack(packed))
