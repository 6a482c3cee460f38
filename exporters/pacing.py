"""Long work on the event loop goes in slices, so that intake goes on meanwhile."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator
from time import perf_counter
from typing import TypeVar

SLICE_SECONDS = 0.002

T = TypeVar("T")


async def paced(items: Iterable[T]) -> AsyncIterator[T]:
    """Lets the event loop run every few milliseconds. A collection is copied first, since it may change meanwhile."""
    resumed = perf_counter()
    for item in items if isinstance(items, Iterator) else list(items):
        yield item
        if perf_counter() - resumed > SLICE_SECONDS:
            await asyncio.sleep(0)
            resumed = perf_counter()
