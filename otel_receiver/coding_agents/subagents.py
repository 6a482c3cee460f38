"""Follows the subagents of any program: which one a record means, who called it, and when it began and ended.

A call that waits for its subagent is reported only at its end, so the subagent's first record stands for its beginning.
A call that starts one in the background is reported at once, and another record tells of its end.
"""

from typing import TypeVar

from msgspec import Struct

from engine.bounded_map import BoundedMap
from engine.steps import Content, Delegation, ModelCall, Return, Step, ToolCall
from otel_receiver.counts import Counts
from otel_receiver.observations.model import AgentRecord
from otel_receiver.programs.agents import MAIN_AGENT, UNNAMED_SUBAGENT

T = TypeVar("T")

MAX_SUBAGENTS = 20_000
MAX_CALLS = 256
_WITH_INSTANCE = (ModelCall, ToolCall, Delegation)


class _Calls(Struct, gc=False):
    """Those of one caller. A list has their subagents' types, the oldest first."""

    unseen: list[str] = []
    """They were reported, and their subagents have not been heard from."""
    awaited: list[str] = []
    """They were reported as running, going by a subagent's first record."""
    in_background: list[tuple[str, Content | None]] = []
    """With their tasks. A call is judged once, when it returns, or the wait for it would pass for work."""
    unnamed: int = 0
    """They started subagents in the background without saying of what type, and wait for those to tell."""
    finished: str | None = None
    """The type of the subagent whose result comes next."""


class Subagents:
    def __init__(self, counts: Counts) -> None:
        self._counts = counts
        self._types: BoundedMap[str | tuple[str, int], str] = BoundedMap(MAX_SUBAGENTS, counts.count_eviction)
        """By a subagent's id, and by its alias in its session."""
        self._calls: BoundedMap[tuple[str, str], _Calls] = BoundedMap(MAX_SUBAGENTS, counts.count_eviction)

    def named_steps(self, record: AgentRecord) -> list[Step]:
        if record.finished_subagent is not None:
            self._calls_of(record, record.caller).finished = record.finished_subagent
        steps: list[Step] = []
        if record.subagent and record.steps and record.subagent_type is not None:
            steps += self._heard_from(record, record.subagent_type)
        agent = self._type_of(record.subagent) if record.subagent else record.subagent_type or MAIN_AGENT
        for step in record.steps:
            if type(step) is Return:
                step.target = step.target or self._type_of(record.subagent)
                caller = record.subagent if record.awaits_subagents else record.caller
                steps += self._ended_in_background(record, caller, step)
                continue
            step.agent = step.agent or agent
            if isinstance(step, _WITH_INSTANCE):
                step.instance = record.subagent
            steps += self._call(record, step) if type(step) is Delegation else [step]
        if record.link and record.link.parent == (record.subagent or record.session):
            self._started(record, record.link.thread)
        return steps

    def _started(self, callers: AgentRecord, subagent: str) -> None:
        """Subagents are started in the order of their calls, but may first be heard from in any."""
        if subagent not in self._types and (unseen := self._calls_of(callers, callers.subagent).unseen):
            self._types.put(subagent, unseen.pop(0))

    def _heard_from(self, record: AgentRecord, stated_type: str) -> list[Step]:
        if known := self._types.get(record.subagent):
            self._types.put(record.subagent, stated_type or known)
            return []
        calls = self._calls_of(record, record.caller)
        if calls.unseen:
            called = _take(calls.unseen, stated_type)
            self._types.put(record.subagent, stated_type or called)
            return []
        target = self._types.put(record.subagent, stated_type or UNNAMED_SUBAGENT)
        if calls.unnamed:
            calls.unnamed -= 1
            self._add(calls.in_background, (target, None))
        else:
            self._add(calls.awaited, target)
        return [self._running(record, record.caller, record.steps[-1], target)]

    def _call(self, record: AgentRecord, call: Delegation) -> list[Step]:
        calls = self._calls_of(record, record.subagent)
        finished, calls.finished = calls.finished, None
        call.running &= finished is None
        if record.alias:
            alias = record.session, record.alias
            call.target = self._types.put(alias, call.target or self._types.get(alias, UNNAMED_SUBAGENT))
        if call.running and not call.target:
            calls.unnamed += 1
            return []
        if calls.awaited and not call.running and not record.resumes:
            where = call.time + call.duration, call.service, call.conversation, call.agent, call.trace, call.span
            target = _take(calls.awaited, finished or call.target)
            return [Return(*where, target, call.failed, call.content, call.instance, call.error)]
        call.target = call.target or finished or UNNAMED_SUBAGENT
        if finished is None and not (call.failed or record.resumes):
            self._add(calls.unseen, call.target)
        if call.running and not record.never_returns:
            # Copies of a task that run side by side are a panel, which is counted and not judged as repeats.
            task = None if (call.target, call.content) in calls.in_background else call.content
            self._add(calls.in_background, (call.target, task))
            call.content = None if task else call.content
        return [call]

    def _ended_in_background(self, record: AgentRecord, caller: str, end: Return) -> list[Step]:
        calls = self._calls_of(record, caller)
        end.agent, end.instance = self._agent(caller), caller
        if calls.in_background:
            targets = [target for target, _ in calls.in_background]
            end.target, end.content = calls.in_background.pop(_place_of(end.target, targets))
            return [end]
        if calls.unnamed:  # Older versions of Claude Code do not say which subagent a record is from.
            calls.unnamed -= 1
            return [self._running(record, caller, end, end.target), end]
        return []

    def _running(self, record: AgentRecord, caller: str, at: Step, target: str) -> Delegation:
        where = at.time, at.service, record.session, self._agent(caller), at.trace, at.span
        return Delegation(*where, target, call=True, running=True, instance=caller)

    def _add(self, calls: list[T], call: T) -> None:
        calls.append(call)
        if len(calls) > MAX_CALLS:
            del calls[0]
            self._counts.evicted += 1

    def _agent(self, subagent: str) -> str:
        return self._type_of(subagent) if subagent else MAIN_AGENT

    def _type_of(self, subagent: str) -> str:
        return self._types.get(subagent, UNNAMED_SUBAGENT)

    def _calls_of(self, record: AgentRecord, caller: str) -> _Calls:
        key = record.session, caller
        return self._calls.put(key, self._calls.get(key) or _Calls())


def _take(targets: list[str], wanted: str) -> str:
    return targets.pop(_place_of(wanted, targets))


def _place_of(wanted: str, targets: list[str]) -> int:
    """That of the oldest call to a subagent of this type, or else of the oldest of all."""
    return targets.index(wanted) if wanted in targets else 0
