"""Tells which incidents are the same trouble: in the history, and in each of two replays."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import TypeVar

from msgspec import structs

from engine.views import EXCUSED_SECONDS
from loopsight.tune.stored import StoredIncident
from loopsight.tune.trial import SLACK_SECONDS, Replayed, Subject

_Other = TypeVar("_Other", StoredIncident, Replayed)
Pair = tuple[StoredIncident | None, Replayed | None, Replayed | None]
"""As it was stored, and as the present and the new settings raise it."""


def pair_up(stored: Sequence[StoredIncident], before: Sequence[Replayed], after: Sequence[Replayed]) -> Iterator[Pair]:
    """Each is oldest first."""
    sides = _by_subject(stored), _by_subject(before), _by_subject(after)
    for subject in dict.fromkeys(chain(*sides)):
        yield from _pairs(sides[0][subject], sides[1][subject], sides[2][subject])


def _by_subject(incidents: Sequence[_Other]) -> defaultdict[Subject, list[_Other]]:
    found = defaultdict[Subject, list[_Other]](list)
    for incident in incidents:
        found[incident.subject].append(incident)
    return found


def _pairs(stored: Sequence[StoredIncident], before: Sequence[Replayed], after: Sequence[Replayed]) -> list[Pair]:
    name_of = _matched(before, stored, _is_at_once, _is_same_spell)
    named = {at: stored[other] for at, other in name_of.items()}

    def is_excused(at: int, new: Replayed) -> bool:
        old, dismissed = before[at], named[at].dismissed if at in named else 0.0
        return old.cause == new.cause and old.fired < new.fired < dismissed + EXCUSED_SECONDS

    twin_of = _matched(before, after, _is_twin, _overlaps)
    spare = sorted(set(range(len(after))) - set(twin_of.values()))
    pairs: list[Pair] = []
    for at, old in enumerate(before):
        twin = twin_of.get(at)
        if twin is None and (twin := next((each for each in spare if is_excused(at, after[each])), None)) is not None:
            spare.remove(twin)
        # Without the stop and the resume between them, two incidents are one.
        going_on = (structs.replace(new, fired=old.fired) for new in after if new.fired < old.fired < new.until)
        pairs.append((named.get(at), old, next(going_on, None) if twin is None else after[twin]))
    unnamed = [stored[at] for at in sorted(set(range(len(stored))) - set(name_of.values()))]
    come = [after[at] for at in spare]
    earlier = _matched(come, unnamed, _is_at_once, _is_same_spell)
    pairs += [(unnamed[earlier[at]] if at in earlier else None, None, new) for at, new in enumerate(come)]
    return pairs + [(each, None, None) for at, each in enumerate(unnamed) if at not in earlier.values()]


def _matched(
    ones: Sequence[Replayed], others: Sequence[_Other], *tests: Callable[[Replayed, _Other], bool]
) -> dict[int, int]:
    """One to one by their places, with the strictest test first."""
    matches, free = dict[int, int](), dict(enumerate(others))
    for test in tests:
        for at, one in enumerate(ones):
            found = None if at in matches else next((key for key, other in free.items() if test(one, other)), None)
            if found is not None:
                matches[at] = found
                del free[found]
    return matches


def _is_at_once(replayed: Replayed, stored: StoredIncident) -> bool:
    return replayed.fired == stored.fired


def _is_same_spell(replayed: Replayed, stored: StoredIncident) -> bool:
    """A tick may have raised it, or the service ran with other settings then."""
    if replayed.conversations != (stored.conversation_id,):
        # Whether a group has lost steps to retention shows only in when it fires.
        return abs(replayed.fired - stored.fired) <= SLACK_SECONDS
    return replayed.stands_for(stored, until=stored.updated)


def _is_twin(old: Replayed, new: Replayed) -> bool:
    return (old.fired, old.cause) == (new.fired, new.cause)


def _overlaps(old: Replayed, new: Replayed) -> bool:
    return old.fired == new.fired or (old.fired < new.until and new.fired < old.until)
