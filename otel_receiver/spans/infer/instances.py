"""Tells apart the copies of an agent that work on tasks of their own in one trace.

A wrong split would hide a loop, so a new span around an agent's work is never reason enough. There are two reasons:

- Copies that work at the same time take different lanes. A lane is used again once it is free, so turns that follow one
  another stay together, and a mistake about times costs a lane or two, not one for each lap.
- An agent that was called as a tool begins a new round once it has returned from a new task. If that goes on without
  end, it shows in the caller.
"""

from bisect import bisect, insort

from msgspec import Struct

from otel_receiver.dialects import dialect_named
from otel_receiver.dialects.model import AGENT, MODEL, TOOL
from otel_receiver.dialects.tool_names import agent_key, tool_name
from otel_receiver.spans.records import SpanRecord
from otel_receiver.spans.tree import MISSING, OVERLAP_SECONDS, Tree

MAX_LANES = 256
MAX_ROUNDS = 4096


class _Copy(Struct, gc=False, eq=False):
    """An agent's work inside one span."""

    since: float
    until: float
    round: int
    lane: int = 0
    instance: str = ""
    is_seated: bool = False
    """No other copy has worked in its lane since it did."""

    def overlaps(self, start: float, end: float) -> bool:
        return start + OVERLAP_SECONDS < self.until and self.since + OVERLAP_SECONDS < end


class _Agent(Struct, gc=False):
    lanes: list[_Copy] = []
    """The copy that last worked in each."""
    returns: list[float] = []
    """When it returned from each new task."""
    tasks: set[int] = set()
    is_ongoing: bool = False
    """It began the trace or was handed control, so its work goes on whatever returns."""

    def round_at(self, time: float) -> int:
        return bisect(self.returns, time + OVERLAP_SECONDS) if self.returns and not self.is_ongoing else 0

    def seat(self, copy: _Copy, span: SpanRecord) -> None:
        """Of two copies that work in one lane at once, the later one moves."""
        lanes = self.lanes
        if copy.lane >= len(lanes):
            self._put(copy, len(lanes))
            return
        other = lanes[copy.lane]
        if not other.overlaps(span.start, span.end):
            self._put(copy, copy.lane)
            return
        stayer, mover = (copy, other) if copy.since < other.since else (other, copy)
        self._put(stayer, copy.lane)
        free = next((at for at, one in enumerate(lanes) if not one.overlaps(mover.since, mover.until)), len(lanes))
        if free < MAX_LANES and free != stayer.lane:
            self._put(mover, free)

    def _put(self, copy: _Copy, lane: int) -> None:
        if lane < len(self.lanes):
            self.lanes[lane].is_seated = False
        self.lanes[lane : lane + 1] = [copy]
        copy.lane, copy.instance, copy.is_seated = lane, _instance(copy.round, lane), True


class Instances(Struct, gc=False):
    _tree: Tree
    _agents: dict[str, _Agent] = {}
    """By `agent_key`."""
    _copies: dict[tuple[str, str], _Copy] = {}
    """By agent, and the span or the invocation that holds the work."""

    def of_work(self, span: SpanRecord, agent: str) -> str:
        """For a model call or a tool call."""
        copy = self._copies.get((agent, span.invocation or span.parent))
        if copy is None:
            copy = self._find(span, agent)
            if copy is None:
                return _instance(self._agent(agent).round_at(span.start))
        if span.id not in self._tree.turns:  # Otherwise its time is that of the agents inside it.
            if span.end > copy.until:
                copy.until = span.end
            if not copy.is_seated:
                self._agent(agent).seat(copy, span)
        return copy.instance

    def of_caller(self, span: SpanRecord, agent: str) -> str:
        """For the agent that delegates through `span`, or to the turn that it is."""
        above = self._tree.spans.get(span.parent) if span.role == MODEL else None
        copy = self._copies.get((agent, self._holder(above or span, agent)[0]))
        return copy.instance if copy else _instance(self._agent(agent).round_at(span.start))

    def note_return(self, span: SpanRecord) -> None:
        """For a span that may be a call to an agent, or for the turn of an agent that was called without one."""
        if span.role == AGENT and span.target is None:
            callees = {span.agent}
        elif span.role == TOOL and (turns := self._tree.turns.get(span.id)):
            callees = set() if tool_name(span.tool).hands_off else {turn.agent for turn in turns}
        else:
            callees = {span.target.name} if span.target and span.target.call else set()
        content = span.call_content or span.content
        task = content.arguments if content else 0
        for state in map(self._agent, callees):
            if task not in state.tasks and span.end not in state.returns[-1:] and len(state.returns) < MAX_ROUNDS:
                insort(state.returns, span.end)
                if task:
                    state.tasks.add(task)

    def note_handoff(self, target: str) -> None:
        self._agent(target).is_ongoing = True

    def trim(self) -> None:
        kept = {holder for span in self._tree.spans.values() for holder in (span.id, span.invocation)}
        self._copies = {key: copy for key, copy in self._copies.items() if key[1] in kept}
        working = {agent_key(agent) for agent, _ in self._copies}
        self._agents = {key: state for key, state in self._agents.items() if key in working}

    def _find(self, span: SpanRecord, agent: str) -> _Copy | None:
        if span.role == MODEL and (copy := self._copies.get((agent, span.id))):  # A second record of one call.
            return copy
        holder, is_open = self._holder(span, agent)
        copy = self._copies.get((agent, holder))
        # A tool call is no sign of a copy by itself, since each of an agent's parallel calls may have its own wrapper.
        if copy is None and not (is_open and span.role == TOOL):
            round = self._agent(agent).round_at(span.start)
            copy = self._copies[agent, holder] = _Copy(span.start, span.start, round, 0, _instance(round))
        return copy

    def _agent(self, name: str) -> _Agent:
        key = agent_key(name)
        state = self._agents.get(key)
        if state is None:
            state = self._agents[key] = _Agent(is_ongoing=not name or not self._agents)
        return state

    def _holder(self, span: SpanRecord, agent: str) -> tuple[str, bool]:
        """What holds the agent's work, and whether that is a span whose role is not known yet."""
        if span.invocation:
            return span.invocation, False
        holder, turns = span, self._tree.turns
        turns_are_steps = dialect_named(span.dialect).tools_follow_turns
        for holder in self._tree.ancestors(span):
            role = holder.role
            if (
                (agent, holder.id) in self._copies
                or (role == AGENT and not turns_are_steps)
                or (role == TOOL and (holder.id in turns or holder.target))
            ):
                return holder.id, False
        return holder.id, holder.role == MISSING


def _instance(round: int, lane: int = 0) -> str:
    return f"{round}.{lane}" if round or lane else ""
