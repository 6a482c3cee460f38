"""Follows Claude Code's subagents: which one a record means, who called it, and when it began and ended.

A call that waits for its subagent is reported only at its end, so the subagent's first record stands for its beginning.
A call that starts one in the background is reported at once, and an event tells of its end.
"""

from msgspec import Struct

from engine.bounded_map import BoundedMap
from engine.steps import Delegation, ModelCall, Return, Step, ToolCall
from otel_receiver.counts import Counts
from otel_receiver.observations.model import ClaudeRecord
from otel_receiver.programs.claude_code import MAIN_AGENT, UNNAMED_SUBAGENT

MAX_SUBAGENTS = 20_000
_WITH_INSTANCE = (ModelCall, ToolCall, Delegation)


class _Calls(Struct, gc=False):
    """Those of one caller."""

    unseen: int = 0
    """They were reported, and their subagents have not been heard from."""
    awaited: int = 0
    """They were reported as running, going by a subagent's first record."""
    unnamed: int = 0
    """They started subagents in the background without saying of what type, and wait for those to tell."""
    in_background: int = 0
    last_target: str = ""
    finished: str | None = None
    """The type of the subagent whose result comes next."""


class Subagents:
    def __init__(self, counts: Counts) -> None:
        self._types: BoundedMap[str, str] = BoundedMap(MAX_SUBAGENTS, counts.count_eviction)
        self._calls: BoundedMap[tuple[str, str], _Calls] = BoundedMap(MAX_SUBAGENTS, counts.count_eviction)

    def named_steps(self, record: ClaudeRecord) -> list[Step]:
        if record.finished_subagent is not None:
            self._calls_of(record, record.caller).finished = record.finished_subagent
        steps: list[Step] = []
        for step in record.steps:
            if type(step) is Return:
                steps += self._ended_in_background(record, step)
                continue
            # Only model calls name a subagent's type. Its tool calls carry its id.
            if not step.agent:
                step.agent = self._types.get(record.subagent, UNNAMED_SUBAGENT)
            elif record.subagent:
                if record.subagent not in self._types:
                    steps += self._began(record, step)
                self._types.put(record.subagent, step.agent)
            if isinstance(step, _WITH_INSTANCE):
                step.instance = record.subagent
            steps += self._call(record, step) if type(step) is Delegation else [step]
        return steps

    def _began(self, record: ClaudeRecord, first: Step) -> list[Step]:
        calls = self._calls_of(record, record.caller)
        if calls.unseen:
            calls.unseen -= 1
            return []
        if calls.unnamed:
            calls.unnamed, calls.in_background = calls.unnamed - 1, calls.in_background + 1
        else:
            calls.awaited, calls.last_target = calls.awaited + 1, first.agent
        return [self._running(record, first, first.agent)]

    def _call(self, record: ClaudeRecord, call: Delegation) -> list[Step]:
        calls = self._calls_of(record, record.subagent)
        finished, calls.finished = calls.finished, None
        call.running &= finished is None
        if call.running and not call.target:
            calls.unnamed += 1
            return []
        if calls.awaited and not call.running:
            calls.awaited -= 1
            where = call.time + call.duration, call.service, call.conversation, call.agent, call.trace, call.span
            target = finished or call.target or calls.last_target
            return [Return(*where, target, call.failed, call.content, call.instance)]
        call.target = call.target or finished or UNNAMED_SUBAGENT
        calls.unseen += finished is None and not call.failed
        calls.in_background += call.running
        return [call]

    def _ended_in_background(self, record: ClaudeRecord, end: Return) -> list[Step]:
        calls = self._calls_of(record, record.caller)
        end.agent, end.instance, end.target = self._caller(record), record.caller, end.target or UNNAMED_SUBAGENT
        if calls.in_background:
            calls.in_background -= 1
            return [end]
        if calls.unnamed:  # Older versions do not say which subagent a record is from.
            calls.unnamed -= 1
            return [self._running(record, end, end.target), end]
        return []

    def _running(self, record: ClaudeRecord, at: Step, target: str) -> Delegation:
        where = at.time, at.service, at.conversation, self._caller(record), at.trace, at.span
        return Delegation(*where, target, call=True, running=True, instance=record.caller)

    def _caller(self, record: ClaudeRecord) -> str:
        return self._types.get(record.caller, UNNAMED_SUBAGENT) if record.caller else MAIN_AGENT

    def _calls_of(self, record: ClaudeRecord, caller: str) -> _Calls:
        key = record.session, caller
        return self._calls.put(key, self._calls.get(key) or _Calls())
