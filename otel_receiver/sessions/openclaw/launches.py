"""Ties a subagent's session to the call that started it."""

from msgspec import Struct

from engine.bounded_map import BoundedMap
from engine.content import Digester
from engine.steps import Step
from otel_receiver.counts import Counts
from otel_receiver.sessions.tasks import ByTask
from otel_receiver.sessions.threads import MAX_THREADS, Call, Thread

MAX_OF_ONE_CALLER = 256
"""Of launches with one task that no session has claimed, and of those that one agent waits for."""

_TASK_STARTS = ("[Subagent Task]:", "[Subagent Task]")
_TASK_END = "\n\nBegin. "


class Launch(Struct, eq=False):
    caller: Thread
    call: Call
    claimed: bool = False
    """A session has been found to be its subagent."""
    accepted: bool = False
    ended: bool = False


class Launches:
    """A launch is known by its task from the call on, and by the subagent's run id and key from the call's receipt."""

    def __init__(self, counts: Counts, digester: Digester) -> None:
        self._counts = counts
        self._by_task: ByTask[list[Launch]] = ByTask(counts, digester)
        self._by_name: BoundedMap[str, Launch] = BoundedMap(2 * MAX_THREADS, counts.count_eviction)
        self._by_call: BoundedMap[tuple[Thread, str], Launch] = BoundedMap(MAX_THREADS, counts.count_eviction)
        self._awaited: BoundedMap[Thread, set[Launch]] = BoundedMap(MAX_THREADS, counts.count_eviction)

    def called(self, caller: Thread, call_id: str, task: object) -> None:
        launch = self._by_call.put((caller, call_id), Launch(caller, caller.calls[call_id]))
        if isinstance(task, str):
            others = [other for other in self._by_task.get(task, []) if not (other.claimed or other.ended)]
            self._counts.evicted += len(others) >= MAX_OF_ONE_CALLER
            launches = [*others[1 - MAX_OF_ONE_CALLER :], launch]
            self._by_task.put(task, launches, weight=len(launches))

    def receipt(self, caller: Thread, call_id: str, names: tuple[str, ...]) -> bool:
        """True if the call stays open until the subagent answers. Without names, nothing was started."""
        if (launch := self._by_call.discard((caller, call_id))) is None:
            return False
        for name in names:
            self._by_name.put(name, launch)
        launch.accepted = True
        launch.ended |= not names
        if not launch.ended:
            awaited = self._awaited.get(caller, set())
            if len(awaited) < MAX_OF_ONE_CALLER:
                awaited.add(launch)
            self._awaited.put(caller, awaited, len(awaited))
        return not launch.ended

    def claim(self, names: tuple[str, ...], prompt: str) -> Launch | None:
        """The launch of a session with these names and this first prompt."""
        launch = next(filter(None, map(self._by_name.get, names)), None)
        if launch is None and prompt:
            launches = self._by_task.get(_task_in(prompt), [])
            launch = next((each for each in launches if not (each.claimed or each.ended)), None)
        if launch:
            launch.claimed = True
        return launch

    def end(self, time: float, launch: Launch | None, answer: str | None, *, failed: bool = False) -> list[Step]:
        if launch is None or launch.ended:
            return []
        launch.ended = True
        self._awaited.get(launch.caller, set()).discard(launch)
        # Where the receipt is yet to come, that ends the call.
        return [launch.caller.finish(time, launch.call, answer, failed=failed)] if launch.accepted else []

    def announced(self, time: float, key: str) -> list[Step]:
        """The end of a subagent whose own session has not told of it."""
        return self.end(time, self._by_name.get(key), None)

    def awaits(self, caller: Thread) -> bool:
        return bool(self._awaited.get(caller))

    def stop_waiting(self, caller: Thread) -> None:
        self._awaited.discard(caller)


def _task_in(prompt: str) -> str:
    """Versions that give the task in the prompt wrap it in words of their own, or put a clock before it."""
    for start in _TASK_STARTS:
        if f"\n{start}" in prompt:
            return prompt.rpartition(f"\n{start}")[2].partition(_TASK_END)[0].strip()
    return (prompt.partition("] ")[2] if prompt.startswith("[") else prompt).strip()
