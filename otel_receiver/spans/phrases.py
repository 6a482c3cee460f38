"""Tells whether one text repeats another, from samples that cannot be read without the secret."""

from array import array
from itertools import pairwise

from xxhash import xxh3_128_digest

from engine.content import WORD_BYTES
from engine.secret import Keyed

_SAMPLED_CHARACTERS = 400
_LEAST_SHARED_PAIRS = 4
_SHARED = 0.75


def sample(text: str, keyed: Keyed) -> bytes:
    """A mark for each pair of neighbouring words at the text's end, in an order that says nothing of the text."""
    words = text[-_SAMPLED_CHARACTERS:].encode(errors="replace").translate(WORD_BYTES).split()
    marks = keyed.marks(map(xxh3_128_digest, map(b" ".join, pairwise(words))))
    return array("I", sorted(array("I", marks))).tobytes()


def echoes(one: bytes, other: bytes) -> bool:
    """Whether one text is part of the other."""
    first, second = set(array("I", one)), set(array("I", other))
    shared = len(first & second)
    return shared >= _LEAST_SHARED_PAIRS and shared >= _SHARED * min(len(first), len(second))
