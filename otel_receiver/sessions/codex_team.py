"""Pairs the tasks that Codex's agents give one another with their answers, which are in another rollout."""

from msgspec import Struct

from engine.bounded_map import BoundedMap
from engine.steps import Step
from otel_receiver.counts import Counts
from otel_receiver.programs.agents import UNNAMED_SUBAGENT
from otel_receiver.programs.values import object_of
from otel_receiver.scalars import name_of
from otel_receiver.sessions.codex_lines import Rollout
from otel_receiver.sessions.threads import MAX_THREADS, Call, Thread, Threads

ROOT_PATH = "/root"


class _Answer(Struct, gc=False):
    time: float
    text: str | None
    failed: bool


class _Member(Struct, gc=False):
    agent: str = UNNAMED_SUBAGENT
    is_read: bool = False
    """Its own rollout tells when it answers, so its parent's later word of that is not needed."""
    early: _Answer | None = None
    """An answer that came before the receipt for its task."""


class Team:
    """A subagent goes by its path, or in older versions by its thread's id."""

    def __init__(self, threads: Threads, counts: Counts) -> None:
        self._threads = threads
        self._roots: BoundedMap[str, str] = BoundedMap(MAX_THREADS, counts.count_eviction)
        self._members: BoundedMap[tuple[str, str], _Member] = BoundedMap(2 * MAX_THREADS, counts.count_eviction)

    def thread_of(self, rollout: Rollout) -> Thread:
        own, above = rollout.conversation, rollout.root or rollout.parent
        if not above:
            return self._threads.get(own, "", rollout.agent)
        root = self._roots.put(own, self._roots.get(own) or self._roots.get(above, above))
        for member in self._members_of(root, rollout):
            member.agent, member.is_read = rollout.agent, True
        return self._threads.get(root, own, rollout.agent, own)

    def addressee(self, caller: Thread, rollout: Rollout, name: str) -> tuple[str, str]:
        """The full name and the kind of the subagent that a follow-up is for."""
        if not (name.startswith("/") or (caller.conversation, name) in self._members):
            name = f"{rollout.path or ROOT_PATH}/{name}"
        return name, self._members.get((caller.conversation, name), _Member()).agent

    def receipt(self, time: float, caller: Thread, call: Call, name: str, output: str) -> list[Step]:
        """`name` is that of a follow-up's subagent. A receipt is JSON or empty, and a refusal is a sentence."""
        fields = object_of(output)
        name = name or name_of(fields.get("task_name") or fields.get("agent_id"))
        if not name or (output.strip() and not fields):
            return [caller.finish(time, call, output, failed=not fields)]
        member = self._member(caller.conversation, name)
        member.agent, early, member.early = call.target, member.early, None
        if early and early.time >= call.time:
            return [caller.finish(time, call, early.text, failed=early.failed)]
        # A subagent that is still busy gives one answer to both tasks.
        steps = self._threads.answered(time, caller.conversation, name, None)
        self._threads.launched(caller, call, name)
        return steps

    def answered(self, time: float, thread: Thread, rollout: Rollout, text: str | None, *, failed: bool) -> list[Step]:
        for name in (rollout.path, rollout.conversation):
            if steps := self._threads.answered(time, thread.conversation, name, text, failed=failed):
                return steps
        for member in self._members_of(thread.conversation, rollout):
            member.early = _Answer(time, text, failed)
        return []

    def told(self, time: float, thread: Thread, name: str, text: str | None, *, failed: bool = False) -> list[Step]:
        """What a parent hears of a subagent's answer."""
        if self._members.get((thread.conversation, name), _Member()).is_read:
            return []
        return self._threads.answered(time, thread.conversation, name, text, failed=failed)

    def told_status(self, time: float, thread: Thread, name: object, status: object) -> list[Step]:
        """The same in older versions."""
        ending = object_of(status)
        if ending.keys().isdisjoint(("completed", "errored")):
            return []
        text = ending.get("completed") or ending.get("errored")
        return self.told(time, thread, name_of(name), str(text) if text else None, failed="errored" in ending)

    def _members_of(self, conversation: str, rollout: Rollout) -> list[_Member]:
        return [self._member(conversation, name) for name in (rollout.path, rollout.conversation) if name]

    def _member(self, conversation: str, name: str) -> _Member:
        return self._members.put((conversation, name), self._members.get((conversation, name)) or _Member())
