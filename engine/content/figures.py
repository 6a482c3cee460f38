"""Tells whether a figure in a repeated call's result moves steadily one way, as a percentage or a count of failures.

Order cannot be told from digests, so the latest results are held here, in memory alone.
"""

import re
from collections.abc import Hashable

from msgspec import Struct

from engine.bounded_map import make_room

REMEMBERED_RESULTS = 4096
LABEL_BYTES = 24
STEADY_MOVES = 4
"""In a row, before a figure that has turned round counts again."""
DATA_FIGURES = 3

_split = re.compile(rb"(\d+(?:\.\d+)?)").split
_is_epoch = re.compile(rb"1[6-9]\d{8}(?:\d{3})?(?:\.\d+)?").fullmatch
_is_allowance = re.compile(rb"(?:quota|credit|rate.?limit|balance|token|retry.?after)\w*\W{0,5}$").search
"""Any call uses it up."""
_is_label = re.compile(
    rb"""(?: (?:\b|_)(?:id|no|number|ticket|order|seq|pid|port|at|ts|ref|try|retry|retries|attempts?|polls?|checks?)
           | id | \#| (?:time|elapsed|duration|latency|\bage)\w* | _ms | _s | seconds
         ) [\\"':=\ -]{0,5} $ | [a-z]$""",
    re.VERBOSE,
).search
_is_unit = re.compile(rb" ?(?:ms|s|secs?|seconds?|m|mins?|minutes?|h|hours?|attempts?|tries|retries|times)\b").match
"""Ids, clocks and counts of tries rise anyway. One that falls is a place in a queue, or the time that is left."""
_has_an_end = re.compile(rb"\d ?(?:%|/ ?\d|of \d)|percent|progress|process|complete|done").search
_has_words = re.compile(rb"[a-z]").search


class _Poll(Struct, gc=False):
    result: bytes
    time: float
    moved: bool = False
    runs: dict[int, int] = {}
    """By its place in the result, how often in a row each figure has gone up, or if negative, down."""


class Figures:
    def __init__(self) -> None:
        self._polls: dict[Hashable, _Poll] = {}

    def moved(self, call: Hashable, result: bytes, time: float, only_down: bool) -> bool:
        """`call` is the same only for results that differ in nothing but their numbers. `time` is zero if not known.

        In an error, what goes up is a count of tries or an id, so `only_down` is for those.
        """
        poll = self._polls.get(call)
        if poll is None:
            if len(self._polls) >= REMEMBERED_RESULTS:
                make_room(self._polls, REMEMBERED_RESULTS)
            self._polls[call] = _Poll(result, time)
            return False
        # One that is sent again or comes late is no step back.
        if not 0 < time <= poll.time:
            poll.moved = result != poll.result and _compare(poll.result.lower(), result.lower(), poll.runs, only_down)
            poll.result, poll.time = result, time
        return poll.moved


def _compare(earlier: bytes, result: bytes, runs: dict[int, int], only_down: bool) -> bool:
    old, new, steady, changed = _split(earlier), _split(result), False, 0
    for place in range(1, len(new), 2) if len(old) == len(new) else ():
        if old[place] == new[place]:
            continue
        label, after = new[place - 1][-LABEL_BYTES:], new[place + 1]
        if b":" in (label.lstrip(b'" '), after) or _is_epoch(new[place]) or _is_allowance(label):
            continue
        step = float(new[place]) - float(old[place])
        way = -1 if step < 0 else 1
        run = runs.get(place, way * STEADY_MOVES)
        runs[place] = run = run + way if run * way > 0 else way
        may_rise = not (only_down or _is_unit(after) or _is_label(label))
        changed += may_rise
        # A figure that goes up by one with each call only counts the calls, unless it counts towards an end.
        steady |= abs(run) >= STEADY_MOVES and (way < 0 or (may_rise and (step != 1 or bool(_has_an_end(result)))))
    # A result of many figures that change, or of nothing else, is data.
    return steady or changed >= DATA_FIGURES or (changed > 0 and not _has_words(result))
