"""Tells whether a figure in a repeated call's result moves steadily one way, as a percentage or a count of failures.

Order cannot be told from digests, so the latest results are held here, in memory alone.
"""

import re
from collections.abc import Hashable
from itertools import chain, repeat

from engine.bounded_map import make_room

REMEMBERED_RESULTS = 4096

_NO_FIGURES = re.compile(
    rb"""
      (?: quota | credit | rate.?limit | balance | token | retry.?after )\w* \W{0,5} [\d.]+
    | \d+ (?:[-:T]\d+){2,} [.\d]* | \b[\da-f]* (?:-[\da-f]*){3,} | \b\d+[a-f]\w*
    | [a-f-]\d+(?![\d ]*of\b) | \d+- | \b1[6-9]\d{8}(?:\d{3})?\b [.\d]*
    """,
    re.VERBOSE | re.IGNORECASE,
)
"""Dates, parts of ids, and allowances that any call uses up."""
_RISING_ANYWAY = re.compile(
    rb"""
      (?: (?:\b|_)(?:id|no|number|ticket|order|seq|pid|port|at|ts|ref|try|retry|retries|attempts?|polls?|checks?)
        | [a-z]Id | \#| time\w* | elapsed\w* | duration\w* | latency\w* | age\w* | _ms | _s | seconds
      ) [\\"':= -]{0,5} [\d.]+
    | \d[\d.]* \ ? (?:ms|s|secs?|seconds?|m|mins?|minutes?|h|hours?|attempts?|tries|retries|times)\b
    | \d+:\d\d | [a-z]\d+
    """,
    re.VERBOSE | re.IGNORECASE,
)
"""Ids, clocks and counts of tries. One that falls is a place in a queue, or the time that is left."""
_has_an_end = re.compile(rb"\d ?(?:%|/ ?\d|of \d)|percent|progress|process|complete|done", re.IGNORECASE).search
_NUMBER = re.compile(rb"\d+(?:\.\d+)?")
_LETTER = re.compile(rb"[a-zA-Z]")

BOTH_WAYS = 2
DATA_FIGURES = 3


class Figures:
    def __init__(self) -> None:
        self._latest: dict[Hashable, tuple[bytes, list[int]]] = {}
        """A result, and the way in which each of its figures has gone: 1, -1, 0 for not yet, or `BOTH_WAYS`."""

    def moved(self, call: Hashable, result: bytes, *, only_down: bool) -> bool:
        """`call` is the same only for results that differ in nothing but their numbers.

        In an error, what goes up is a count of tries or an id, so `only_down` is for those.
        """
        earlier = self._latest.get(call)
        if earlier is None:
            if len(self._latest) >= REMEMBERED_RESULTS:
                make_room(self._latest, REMEMBERED_RESULTS)
            self._latest[call] = result, []
            return False
        if earlier[0] == result:
            return False
        figures, ways, steady, changed = _figures(result), [], False, 0
        # A figure that goes up by one with each call only counts the calls, unless it counts towards an end.
        least_rise = 0 if _has_an_end(result) else 1
        for (then, _), (now, may_rise), way in zip(
            _figures(earlier[0]), figures, chain(earlier[1], repeat(0)), strict=False
        ):
            step = (now > then) - (now < then)
            ways.append(way if step in (0, way) else BOTH_WAYS if way else step)
            changed += may_rise and step != 0
            steady |= step == ways[-1] and (
                step < 0 or (may_rise and not only_down and now - then != least_rise and step > 0)
            )
        self._latest[call] = result, ways
        # A result of many figures that change, or of nothing else, is data.
        return steady or (not only_down and (changed >= DATA_FIGURES or not _LETTER.search(result)))


def _figures(text: bytes) -> list[tuple[float, bool]]:
    """Each with whether a rise in it may be progress."""
    text = _NO_FIGURES.sub(b" ", text)
    rising = {place for found in _RISING_ANYWAY.finditer(text) for place in range(*found.span())}
    return [(float(found[0]), found.start() not in rising) for found in _NUMBER.finditer(text)]
