"""Reduces arguments, results and prompts to digests, so that nothing later holds their text."""

import re
from array import array
from functools import lru_cache
from zlib import crc32

from msgspec import json
from xxhash import xxh3_64_intdigest, xxh3_128_digest

from engine.secret import Keyed
from engine.steps import Content

SKETCH_WORDS = 48
MASKED_BYTES = 2048
"""Longer results are compared as they are: masking costs time by the byte."""
MASKED_BYTES_OF_A_REPEAT = 16_384
SKETCHED_BYTES = 8192
REMEMBERED_CALLS = 50_000
MAX_PARSED_PARTS = 500_000

# Every branch starts at a digit, which lets the regex engine skip plain text quickly.
_IDS_AND_CLOCKS = rb"""\d(?:
      \d{3}-\d\d-\d\d[T\ ]\d\d:\d\d[\d:.,]*
    | \d?:\d\d:\d\d[\d.]*
    | [\d.]*\ ?(?:ms|s|secs?|seconds)\b
    | %s
)"""
_CLOCKS = re.compile(_IDS_AND_CLOCKS % rb"\d{9,}[\d.]*", re.VERBOSE)
_CLOCKS_AND_LONG_NUMBERS = re.compile(_IDS_AND_CLOCKS % rb"\d{3,}", re.VERBOSE)
_IDS = re.compile(
    rb"\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?<![^\W_])(?=[^\W_]{8})(?:[a-zA-Z]*\d+[a-zA-Z])[^\W_]*"
)
_ERROR_START = re.compile(rb'\w*(?:Error|Exception):|An error occurred|Traceback |\{\s*"error"\s*:\s*["{]')
_PASSING_ERROR = re.compile(
    rb"\b(?:429|50[0234]|529)\b|rate.?limit|too many requests|time[ds]?.?out|overloaded|temporar|try again|retry"
    rb"|unavailable|conn(?:ection.)?(?:reset|refused)|\bbusy\b|\blocked\b|not ready"
)
ERROR_HEAD_BYTES = 300
_DIGITS_AND_LETTERS = bytes(48 if 48 <= c <= 57 else 97 if bytes([c]).isalpha() else 32 for c in range(256))
WORD_BYTES = bytes(c if c > 127 or bytes([c]).isalnum() else 32 for c in range(256)).lower()
_COMMON_WORDS = frozenset(
    b"a about again all also an and any are as at be been but by can could did do does for from had has have i if in "
    b"is it its just kindly me more my now of on once one or our please so that the their them then there these they "
    b"this to us was we were what which will with would you your".split()
)
_CLAUSE_ENDS = bytes(10 if byte in b"\n.,;{}[]|" else byte for byte in range(256)).lower()
_canonical = json.Encoder(order="sorted").encode


class Digester:
    """Makes a step's `Content`. Values are text, parsed JSON, or None where nothing was captured."""

    def __init__(self, secret: bytes) -> None:
        self._keyed = Keyed(secret)
        self._asked: set[int] = set()

    def prompt(self, text: str) -> int:
        return self._keyed.digest(_as_bytes(text).strip())

    def said(self, text: str) -> bytes:
        """For `ModelCall.said`."""
        clauses = _as_bytes(text[:1024]).translate(_CLAUSE_ENDS, b' \t"').split()
        return self._keyed.marks(sorted(set(map(xxh3_128_digest, clauses)))[:16])

    def tool(self, arguments: object, result: object, *, failed: bool = False) -> Content | None:
        asked_text = b"" if arguments is None else _arguments_bytes(arguments)
        asked = 0 if arguments is None else self._keyed.digest(asked_text)
        if result is None:
            return Content(asked) if asked else None
        text = _as_bytes(result)
        if failed:
            return _error(self._keyed, asked, asked_text, text)
        # A closer look is dear, and matters only when a call is repeated.
        if asked in self._asked:
            return _result(self._keyed, asked, text, MASKED_BYTES_OF_A_REPEAT, b"", _sketch(text))
        if len(self._asked) >= REMEMBERED_CALLS:
            self._asked.clear()
        if asked:
            self._asked.add(asked)
        return _result(self._keyed, asked, text, MASKED_BYTES, b"", b"")

    def call(self, task: object, answer: object, *, failed: bool = False) -> Content | None:
        """For a call to another agent."""
        if task is None and answer is None:
            return None
        task_text = b"" if task is None else _arguments_bytes(task)
        asked = 0 if task is None else self._keyed.digest(task_text)
        if answer is None:
            return Content(asked, arguments_sketch=_sketch(task_text))
        text = _as_bytes(answer)
        if failed:
            return _error(self._keyed, asked, task_text, text)
        return _result(self._keyed, asked, text, MASKED_BYTES, _sketch(task_text), _sketch(text))


@lru_cache(maxsize=4096)
def digest_name(name: str) -> int:
    """Names are stored as they are, so this needs no secret."""
    return (xxh3_64_intdigest(_as_bytes(name)) >> 11) or 1


def fits_parsed(text: str) -> bool:
    """False for JSON of so many small parts that it would take gigabytes once parsed. It is used as text instead."""
    return len(text) <= MAX_PARSED_PARTS or sum(map(text.count, ",[{")) <= MAX_PARSED_PARTS


def words(sketch: bytes) -> set[int]:
    return set(array("H", sketch))


def _as_bytes(value: object) -> bytes:
    return value.encode(errors="replace") if isinstance(value, str) else _canonical(value)


def _arguments_bytes(value: object) -> bytes:
    """The same bytes whatever the order of keys and the spacing."""
    text = _as_bytes(value)
    if isinstance(value, str) and text[:1] in (b"{", b"[") and fits_parsed(value):
        try:
            return _canonical(json.decode(text))
        except (ValueError, RecursionError):
            pass
    return text


def _result(
    keyed: Keyed, asked: int, result: bytes, mask_up_to: int, asked_sketch: bytes, result_sketch: bytes
) -> Content:
    text = _masked(result, _CLOCKS) if len(result) <= mask_up_to else result
    # Dropping the hex letters too takes care of most ids in text that was too long to mask.
    shape = text.translate(None, b"0123456789abcdef#")
    reads_as_error = _ERROR_START.match(result, 0, ERROR_HEAD_BYTES) is not None
    return Content(
        asked, keyed.digest(text), keyed.digest(shape), len(result), asked_sketch, result_sketch, reads_as_error
    )


def _error(keyed: Keyed, asked: int, asked_text: bytes, error: bytes) -> Content:
    # An error that differs only in a port, a process id or a request number is the same error.
    text = _masked(error, _CLOCKS_AND_LONG_NUMBERS) if len(error) <= MASKED_BYTES_OF_A_REPEAT else error
    echoed = set(_words_of(asked_text[:MASKED_BYTES]))
    shape = b" ".join([word for word in _words_of(text[-MASKED_BYTES:]) if word not in echoed])
    passing = _PASSING_ERROR.search(error[:ERROR_HEAD_BYTES].lower()) is not None
    return Content(asked, keyed.digest(text), keyed.digest(shape), len(error), passing_error=passing)


def _masked(text: bytes, clocks: re.Pattern[bytes]) -> bytes:
    classes = text.translate(_DIGITS_AND_LETTERS)
    if b"0a" in classes:
        text = _IDS.sub(b"#", text)
    return clocks.sub(b"#", text) if b"0" in classes else text


def _words_of(text: bytes) -> list[bytes]:
    return text.translate(WORD_BYTES).split()


def _sketch(text: bytes) -> bytes:
    """A fixed sample of the text's words: enough to compare, too little to read.

    Each is 15 bits of a hash, and a lowest bit that tells whether the word holds a digit.
    """
    if len(text) > SKETCHED_BYTES:
        return b""
    distinct = set(_words_of(text)) - _COMMON_WORDS
    hashes = [crc32(word) & 0xFFFE | (not word.isalpha() and word.isascii()) for word in distinct]
    return array("H", sorted(hashes)[:SKETCH_WORDS]).tobytes()
