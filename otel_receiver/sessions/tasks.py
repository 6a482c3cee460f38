"""A subagent's transcript may show who it is only by its first prompt, which is the task that it was given."""

from typing import Generic, TypeVar

from engine.bounded_map import BoundedMap
from engine.content import Digester
from otel_receiver.counts import Counts
from otel_receiver.sessions.threads import MAX_THREADS

T = TypeVar("T")


class ByTask(Generic[T]):
    """It keeps only a digest of each task. `within` is a conversation, where a subagent's transcript names that."""

    def __init__(self, counts: Counts, digester: Digester) -> None:
        self._digester = digester
        self._values: BoundedMap[tuple[str, int], T] = BoundedMap(MAX_THREADS, counts.count_eviction)

    def put(self, task: str, value: T, *, within: str = "", weight: int = 1) -> None:
        self._values.put(self._key(within, task), value, weight)

    def get(self, prompt: str, default: T, *, within: str = "") -> T:
        return self._values.get(self._key(within, prompt), default)

    def _key(self, within: str, task: str) -> tuple[str, int]:
        return within, self._digester.prompt(task.strip())
