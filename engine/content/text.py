"""Cuts a text into the pieces by which it is compared. The cost is the same however long the text is."""

import re
from operator import itemgetter

from xxhash import xxh3_128_digest

END_BYTES = 1024
SKETCH_MARKS = 16
MAX_MASKED_IDS = 16
MAX_READ_BYTES = 16_384
LONG_CLAUSE_BYTES = 24
PHRASE_BYTES = 20
FEW_TERMS = 4

WORD_BYTES = bytes(c if c > 127 or bytes([c]).isalnum() else 32 for c in range(256)).lower()
_TERM_BYTES = bytes(c if c > 127 or bytes([c]).isalnum() or c in b"_-./@" else 32 for c in range(256))
_CLAUSE_ENDS = bytes(10 if c in b"\n.,;{}[]|" else c for c in range(256)).lower()
_DIGITS_AND_LETTERS = bytes(48 if 48 <= c <= 57 else 97 if bytes([c]).isalpha() else 32 for c in range(256))
_LABELLED_DIGITS = bytes(97 if c in b"[_=#" else _DIGITS_AND_LETTERS[c] for c in range(256))
"""A number names a thing in e31, [31] and ref=31, and measures one elsewhere."""
_DIGITS = b"0123456789"
_HEAD, _TAIL = itemgetter(slice(PHRASE_BYTES)), itemgetter(slice(-PHRASE_BYTES, None))
_COMMON_WORDS = frozenset(
    b"a about again all also an and any are as at be been but by can could did do does for from had has have i if in "
    b"is it its just kindly me more my now of on once one or our please so that the their them then there these they "
    b"this to us was we were what which will with would you your".split()
)
_ATTEMPTS = re.compile(rb"(?:[Aa]ttempt|[Tt]ry|[Rr]ound|[Ii]teration)\W{0,4}\d+")
_SCORES = re.compile(rb"(?:score|similarity|distance|relevance)\w{0,8}[\\\"': =]{1,5}-?[\d.]+")


def ends(text: bytes, size: int = END_BYTES) -> bytes:
    return text if len(text) <= 2 * size else b"\n".join((text[:size], text[-size:]))


def middle(text: bytes) -> bytes:
    return text[END_BYTES : max(min(len(text) - END_BYTES, MAX_READ_BYTES), 0)]


def words(text: bytes) -> list[bytes]:
    return text.translate(WORD_BYTES).split()


def key_words(text: bytes) -> list[bytes]:
    found = words(text)
    return list(set(found) - _COMMON_WORDS) or found


def numbers(text: bytes) -> list[bytes]:
    """The terms with a digit in them."""
    return [term for term in subject_terms(text) if len(term.translate(None, _DIGITS)) < len(term)]


def subject_terms(text: bytes) -> list[bytes]:
    """The number of an attempt is no subject."""
    return terms(_ATTEMPTS.sub(b"", text))


def terms(text: bytes) -> list[bytes]:
    """Words with their case, of which src/load_user.py is one."""
    return text.replace(b". ", b" ").rstrip(b".").translate(_TERM_BYTES).split()


def names(text: bytes) -> list[bytes]:
    """The terms that say what a text is about: those that are no plain words, or all of them if they are few."""
    found = terms(text)
    return found if len(found) <= FEW_TERMS else [term for term in found[1:] if not (term.isalpha() and term.islower())]


def clauses(text: bytes) -> list[bytes]:
    """Without case, spacing and quotes."""
    return text.replace(b"\\n", b"\n").translate(_CLAUSE_ENDS, b' \t"').split()


def phrases(text: bytes) -> list[bytes]:
    """How its long clauses begin and end, since a model that repeats itself changes their middles. Else the whole."""
    found = clauses(text)
    long = [clause for clause in found if len(clause) >= LONG_CLAUSE_BYTES]
    if long:
        return [*map(_HEAD, long), *map(_TAIL, long)]
    return [b"".join(found)] if found else []


def without_noise(text: bytes) -> bytes:
    """A search gives the same hit another score for each query, and a page numbers the same elements anew."""
    text = _SCORES.sub(b"", text) if b"0." in text else text
    classes = text.translate(_LABELLED_DIGITS)
    numbers_are_labels = classes.count(b"a0") > classes.count(b" 0")
    return text.translate(None, _DIGITS) if numbers_are_labels else text


def without_ids(text: bytes) -> bytes:
    """Drops the words in which a letter follows a digit, as one does in nearly every id."""
    classes = text.translate(_DIGITS_AND_LETTERS)
    kept, start = list[bytes](), 0
    while (found := classes.find(b"0a", start)) >= 0 and len(kept) < MAX_MASKED_IDS:
        kept.append(text[start : classes.rfind(b" ", 0, found) + 1])
        start = classes.find(b" ", found) % (len(text) + 1)
    return b"".join((*kept, text[start:])) if kept else text


def without_numbers(text: bytes) -> bytes:
    """The hex letters go too, which takes care of the ids that `without_ids` leaves."""
    return text.translate(None, b"0123456789abcdef")


def sample(pieces: list[bytes]) -> list[bytes]:
    """The least hashes. Two texts share as many of those as they share of their pieces, give or take."""
    return sorted(set(map(xxh3_128_digest, pieces)))[:SKETCH_MARKS]
