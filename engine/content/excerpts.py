"""Holds a short, redacted opening of each recent text by its digest, until it is known whether its step repeats."""

import re
from itertools import takewhile
from threading import Lock

from engine.bounded_map import BoundedMap
from engine.content.redaction import redacted

MAX_LENGTH = 200
READ_BYTES = 800
MAX_HELD = 20_000

_torn_end = re.compile(r"""[^\s"]*(?:\s\d+(?![^\s"]))*""").match
"""Backwards: a word or a card's number that was cut, and so may no longer be known for what it is."""


class RecentExcerpts:
    """One thread may add while another gets."""

    def __init__(self) -> None:
        self.missed = 0
        """Those that were asked for and no longer held. Most are never asked for, so eviction itself is no loss."""
        self._held: BoundedMap[int | bytes, str] = BoundedMap(MAX_HELD, lambda _key, _excerpt: None)
        self._lock = Lock()

    def add(self, digest: int, text: bytes) -> None:
        known = self._held.get(digest)
        self._hold(digest, excerpt_of(text) if known is None else known)

    def add_sketched(self, sketch: bytes, text: bytes) -> None:
        """Texts that share a sketch keep only their common opening, so that no step gets words of another."""
        excerpt, known = excerpt_of(text), self._held.get(sketch)
        if known is not None and known != excerpt:
            shared = takewhile(lambda pair: pair[0] == pair[1], zip(known, excerpt, strict=False))
            excerpt = "".join(letter for letter, _ in shared) + "…"
        self._hold(sketch, excerpt)

    def get(self, key: int | bytes | None) -> str | None:
        if not key:
            return None
        with self._lock:
            self.missed += key not in self._held
            return self._held.get(key)

    def _hold(self, key: int | bytes, excerpt: str) -> None:
        with self._lock:
            self._held.put(key, excerpt)


def excerpt_of(text: bytes) -> str:
    """Only the opening, since what marks a secret comes before it."""
    opening, is_cut = text[:READ_BYTES].decode(errors="replace"), len(text) > READ_BYTES
    if is_cut and (torn := _torn_end(opening[::-1])):
        opening = opening[: len(opening) - torn.end()]
    shown = " ".join(redacted(opening).split())
    return shown[: MAX_LENGTH - 1] + "…" if is_cut or len(shown) > MAX_LENGTH else shown
