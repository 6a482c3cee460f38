"""Tells whether a figure in a repeated call's result moves steadily one way, as a percentage or a count of failures.

Order cannot be told from digests, so the latest results are held here, in memory alone.
"""

import re
from collections.abc import Hashable

from engine.bounded_map import make_room

REMEMBERED_RESULTS = 4096

_IDS_AND_CLOCKS = re.compile(
    rb"""
      (?: (?:\b|_)(?:id|no|number|ticket|order|seq|pid|port|at|ts|ref|try|retry|retries|attempts?|polls?|checks?)
        | [a-z]Id | \#| time\w* | elapsed\w* | duration\w* | latency\w* | age\w* | _ms | _s | seconds
      ) [\\"':= -]{0,5} [\d.]+
    | \d[\d.]* \ ? (?:ms|s|secs?|seconds?|m|mins?|minutes?|h|hours?|attempts?|tries|retries|times)\b
    | \d+ (?:[-:T]\d+){2,} [.\d]*
    | \d+:\d\d
    | [a-zA-Z-]\d+ | \d+-
    | \d{9,} [.\d]*
    """,
    re.VERBOSE | re.IGNORECASE,
)
_NUMBER = re.compile(rb"\d+(?:\.\d+)?")


class Figures:
    def __init__(self) -> None:
        self._latest: dict[Hashable, tuple[bytes, list[int]]] = {}
        """A result, and the way in which each of its figures has gone: 1, -1, 0 for not yet, or 2 for both."""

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
        steps = [(now > then) - (now < then) for then, now in zip(_figures(earlier[0]), _figures(result), strict=False)]
        ways = [*earlier[1], *[0] * len(steps)]
        ways = [way if step in (0, way) else 2 if way else step for step, way in zip(steps, ways, strict=False)]
        self._latest[call] = result, ways
        return any(step and step == way and not (only_down and step > 0) for step, way in zip(steps, ways, strict=True))


def _figures(text: bytes) -> list[float]:
    return list(map(float, _NUMBER.findall(_IDS_AND_CLOCKS.sub(b" ", text))))
