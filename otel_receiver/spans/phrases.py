"""Tells how much of a prompt was taken from the last answer, from samples that cannot be read without the secret."""

from array import array
from collections.abc import Sequence
from itertools import pairwise

from msgspec import Struct
from xxhash import xxh3_128_digest

from engine.content import WORD_BYTES
from engine.secret import Keyed

_SAMPLED_CHARACTERS = 400
_LEAST_SHARED_PAIRS = 4
_LEAST_UNQUOTED_PAIRS = 2


def sample(text: str, keyed: Keyed) -> bytes:
    """A mark for each pair of neighbouring words at the text's end."""
    words = text[-_SAMPLED_CHARACTERS:].encode(errors="replace").translate(WORD_BYTES).split()
    return keyed.marks(map(xxh3_128_digest, map(b" ".join, pairwise(words))))


class Echo(Struct, frozen=True, gc=False):
    """What a prompt shares with the answer before it."""

    of_answer: float = 0.0
    """The share of the answer that is in the prompt."""
    own_words: float = 0.0
    """How much of the prompt is in neither the answer nor an earlier prompt, for each pair that is in the answer."""


def echo(prompt: bytes, answer: bytes, earlier_prompts: Sequence[bytes]) -> Echo | None:
    """None if they share too little, or only what the answer quoted from its own prompt, which is the first given."""
    asked, answered = _pairs(prompt), _pairs(answer)
    shared = asked & answered
    if len(shared) < _LEAST_SHARED_PAIRS:
        return None
    unquoted = answered - _pairs(earlier_prompts[0])
    if len(shared & unquoted) < min(len(unquoted), _LEAST_UNQUOTED_PAIRS):
        return None
    # A program's template comes with every prompt, so it is nobody's own words.
    own = (asked - answered).difference(*map(_pairs, earlier_prompts))
    return Echo(len(shared) / len(answered), len(own) / len(shared))


def _pairs(sampled: bytes) -> set[int]:
    return set(array("I", sampled))
