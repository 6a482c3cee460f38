"""What a table of totals has gained between two looks, although the engine folds its least used rows into one."""

from collections.abc import AsyncIterator

from exporters.otel.series import Labels
from exporters.pacing import paced

Amounts = tuple[float, ...]
Totals = dict[Labels, Amounts]


async def growth(before: Totals, after: Totals, other: Labels) -> AsyncIterator[tuple[Labels, Amounts]]:
    """Never negative. What `other` gained from folded rows is left out, since it was counted under their names."""
    rest: list[Amounts] = []
    async for key in paced(before | after):
        old, new = before.get(key), after.get(key)
        if old == new:
            continue
        zeros = (0,) * len(old or new or ())
        change = tuple(now - then for now, then in zip(new or zeros, old or zeros, strict=True))
        if key == other:
            rest.append(change)
            continue
        rest.append(tuple(min(amount, 0) for amount in change))
        if new:
            yield key, tuple(max(amount, 0) for amount in change)
    if rest:
        yield other, tuple(max(sum(column), 0) for column in zip(*rest, strict=True))
