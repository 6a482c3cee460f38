"""Tells whether one text repeats another, from samples that cannot be read."""

from zlib import crc32

from engine.content import WORD_BYTES

_SAMPLED_CHARACTERS = 400
_BITS = 512
_LEAST_SHARED_PAIRS = 4
_SHARED = 0.75


def sample(text: str) -> bytes:
    """One of a few hundred bits for each pair of neighbouring words at the text's end.

    A word alone sets no bit, and countless pairs set the same one, so a word list reveals nothing.
    """
    words = text[-_SAMPLED_CHARACTERS:].encode(errors="replace").translate(WORD_BYTES).split()
    bits = 0
    for pair in map(crc32, words[1:], map(crc32, words)):
        bits |= 1 << pair % _BITS
    return bits.to_bytes(_BITS // 8)


def echoes(one: bytes, other: bytes) -> bool:
    """Whether one text is part of the other."""
    first, second = int.from_bytes(one), int.from_bytes(other)
    shared = (first & second).bit_count()
    return shared >= _LEAST_SHARED_PAIRS and shared >= _SHARED * min(first.bit_count(), second.bit_count())
