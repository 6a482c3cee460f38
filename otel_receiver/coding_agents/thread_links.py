"""Puts the work of a subagent that has a session of its own into the conversation of its root."""

from msgspec import Struct

from engine.bounded_map import BoundedMap
from engine.steps import UserTurn
from otel_receiver.counts import Counts
from otel_receiver.observations.model import AgentRecord, Link

MAX_THREADS = 20_000


class _Thread(Struct, gc=False):
    parent: str = ""
    subagent_type: str = ""
    above: str = ""
    """The furthest ancestor that was known when it was last looked for."""


class ThreadLinks:
    def __init__(self, counts: Counts) -> None:
        self._threads: BoundedMap[str, _Thread] = BoundedMap(MAX_THREADS, counts.count_eviction)

    def link(self, link: Link) -> None:
        """A thread keeps its first parent, and never becomes its own ancestor."""
        thread = self._threads.put(link.thread, self._threads.get(link.thread) or _Thread())
        thread.subagent_type = thread.subagent_type or link.subagent_type
        if link.parent and not thread.parent and (root := self._root_of(link.parent)) != link.thread:
            thread.parent, thread.above = link.parent, root

    def knows(self, session: str) -> bool:
        return session in self._threads

    def place(self, record: AgentRecord) -> None:
        if not (thread := self._threads.get(id := record.subagent or record.session)):
            return
        self._threads.put(id, thread)
        record.subagent_type = record.subagent_type or thread.subagent_type
        if not thread.parent:
            return
        record.session = thread.above = root = self._root_of(thread.above)
        record.subagent, record.caller = id, "" if thread.parent == root else thread.parent
        # What a subagent is told in the user's role is its task.
        record.steps = [step for step in record.steps if type(step) is not UserTurn]
        for step in record.steps:
            step.conversation = root

    def _root_of(self, id: str) -> str:
        while (thread := self._threads.get(id)) and thread.above:
            id = thread.above
        return id
