"""What an exporter brings to a delivery queue: one attempt at one batch, and how it went."""

from collections.abc import Hashable, Mapping
from itertools import islice
from typing import Generic, TypeVar

from msgspec import Struct

T = TypeVar("T")


class Delivered(Struct, frozen=True):
    reason: str = ""
    """A warning from the other end. Every reason is logged, so it must hold no secret."""


class Retryable(Struct, frozen=True):
    reason: str
    after: float = 0.0
    """The seconds that the other end asked us to wait."""


class Rejected(Struct, frozen=True):
    """Trying again would not help."""

    reason: str
    count: int | None = None
    """How many items were rejected, if the others were taken."""


Outcome = Delivered | Retryable | Rejected


class Sender(Generic[T]):
    """Only `send` must be written."""

    batch_size = 1
    regroups = False
    """Whether each attempt chooses its batch afresh. Otherwise a retry has the same items, less those withdrawn."""

    async def send(self, batch: list[T]) -> Outcome:
        raise NotImplementedError

    async def linger(self) -> None:
        """Called before a new batch is chosen, so that more items can gather."""

    def choose(self, queued: Mapping[Hashable, T]) -> list[Hashable]:
        """The keys of the next batch."""
        return list(islice(queued, self.batch_size))

    async def close(self) -> None:
        """Called once, when the queue has shut down."""
