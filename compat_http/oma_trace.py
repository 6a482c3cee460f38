"""Turns the events on /trace into steps.

An agent's event comes when it ends, after those of its delegates, and its tokens include theirs.
"""

import json
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from msgspec.structs import astuple

from compat_http.wire import id_from, name_from
from engine.bounded_map import BoundedMap
from engine.carried_dimensions import CarriedDimensions
from engine.content import Digester
from engine.content.error_kinds import error_of
from engine.content.excerpts import RecentExcerpts
from engine.dimension_keys import DimensionKeys
from engine.seen_ids import SeenIds
from engine.steps import (
    DEFAULT_CONVERSATION,
    MAX_AMOUNT,
    MAX_TIME,
    Content,
    Delegation,
    Dimensions,
    ModelCall,
    Step,
    ToolCall,
)

SERVICE = "oma_sidecar"
MAX_REMEMBERED_EVENTS = 50_000
MAX_AGENTS_PER_TASK = 500
MODEL_CALL_MS = 2
"""A delegate starts only after its caller has asked a model, which tells it from one that runs beside it."""

Number = Annotated[float, Meta(ge=0, le=MAX_AMOUNT)]
Milliseconds = Annotated[float, Meta(ge=0, le=1000 * (MAX_TIME - 1))]


class Tokens(Struct):
    input_tokens: Number = 0
    output_tokens: Number = 0


class TraceEvent(Struct, rename="camel", gc=False):
    """As the client sends it."""

    type: Literal["agent", "task", "llm_call", "tool_call"]
    run_id: str | None = None
    task_id: str | None = None
    span_id: str | None = None
    parent_id: str | None = None
    agent: str | None = None
    start_ms: Milliseconds = 0
    end_ms: Milliseconds = 0
    tokens: Tokens | None = None
    model: str | None = None
    turns: Number = 0
    tool_calls: Number = 0
    tool: str | None = None
    is_error: bool = False
    input: Any = None
    output: Any = None


class TraceEventRead(Struct, tag=True, array_like=True, gc=False):
    """An event without its text. The intake journal stores it by position, so its fields are part of that format."""

    kind: str
    run: str
    task: str
    span: str
    parent: str
    agent: str
    start_ms: float
    end_ms: float
    calls: int
    input_tokens: int
    output_tokens: int
    model: str
    used_tools: bool
    tool: str
    failed: bool
    content: Content | None
    error: str = ""
    dimensions: Dimensions = ()

    @property
    def duration(self) -> float:
        return max(self.end_ms - self.start_ms, 0) / 1000

    def called(self, other: "TraceEventRead") -> bool:
        if self.span or other.span:
            return bool(self.span) and other.parent == self.span
        return (
            self.used_tools
            and self.start_ms + MODEL_CALL_MS <= other.start_ms
            and other.end_ms <= self.end_ms
            and other.input_tokens <= self.input_tokens
        )


_Usage = tuple[int, int, int]
"""Model calls, input tokens and output tokens."""


class _Ended(Struct, gc=False):
    event: TraceEventRead
    has_caller: bool = False


class _Task(Struct, gc=False):
    ended: BoundedMap[int, _Ended]
    reported: BoundedMap[str, _Usage]
    """What an agent's llm_call events gave, which its own event will give again."""


class TraceMapper:
    """`read` leaves the text behind, and `add` gives the same steps whenever it is given the same events."""

    def __init__(
        self, secret: bytes, dimensions: DimensionKeys | None = None, excerpts: RecentExcerpts | None = None
    ) -> None:
        self.dimensions = dimensions or DimensionKeys({})
        self.carried = CarriedDimensions(self.dimensions)
        """/ingest shares both, since a session there may be a run here."""
        self.evicted = 0
        self.repeated = 0
        self._tasks: BoundedMap[tuple[str, str], _Task] = BoundedMap(MAX_REMEMBERED_EVENTS, self._count_eviction)
        self._seen = SeenIds(MAX_REMEMBERED_EVENTS, self._count_eviction)
        self._arrivals = 0
        self._digester = Digester(secret, excerpts)

    def read(self, event: TraceEvent, dimensions: Dimensions = ()) -> TraceEventRead | None:
        """None for an event that can give no step."""
        agent, tool, tokens = name_from(event.agent), name_from(event.tool), event.tokens or Tokens()
        is_tool = event.type == "tool_call"
        if event.type == "task" or not agent or (is_tool and tool in ("", "delegate_to_agent")):
            return None
        output = _text(event.output) if is_tool else None
        content = self._digester.tool(_text(event.input), output, failed=event.is_error) if is_tool else None
        return TraceEventRead(
            event.type,
            id_from(event.run_id) or DEFAULT_CONVERSATION,
            id_from(event.task_id),
            id_from(event.span_id),
            id_from(event.parent_id),
            agent,
            event.start_ms,
            event.end_ms,
            int(event.turns) if event.type == "agent" else 1,
            int(tokens.input_tokens),
            int(tokens.output_tokens),
            name_from(event.model),
            event.tool_calls > 0,
            tool,
            event.is_error,
            content,
            error_of(event.is_error, content, output),
            dimensions,
        )

    def add(self, event: TraceEventRead, now: float) -> list[Step]:
        steps = self._steps(event, now)
        for step in steps:
            step.dimensions = event.dimensions
        self.carried.fill(steps)
        return steps

    def _steps(self, event: TraceEventRead, now: float) -> list[Step]:
        if self._was_sent_before(event):
            self.repeated += 1
            return []
        place = _seconds(event.end_ms, now), SERVICE, event.run, event.agent, "", ""
        if event.kind == "tool_call":
            return [
                ToolCall(
                    *place,
                    event.tool,
                    event.duration if event.start_ms else 0.0,
                    event.failed,
                    event.content,
                    "",
                    event.error,
                )
            ]
        key = event.run, event.task
        task = self._tasks.get(key) or _Task(
            BoundedMap(MAX_AGENTS_PER_TASK, self._count_eviction),
            BoundedMap(MAX_AGENTS_PER_TASK, self._count_eviction),
        )
        steps, used = self._agent_ended(event, task, now) if event.kind == "agent" else ([], _model_called(event, task))
        self._tasks.put(key, task, 1 + len(task.ended) + len(task.reported))
        calls, input_tokens, output_tokens = used
        call = ModelCall(*place, event.model, input_tokens, output_tokens, calls=calls, summed=not calls)
        return [call, *steps] if any(used) else steps

    def _was_sent_before(self, event: TraceEventRead) -> bool:
        """Without an id or a time, an event that is sent again looks like a new one, and counts."""
        if not (event.span or event.end_ms):
            return False
        *said, content, _error, _dimensions = astuple(event)
        return not self._seen.add((*said, content and content.arguments))

    def _agent_ended(self, event: TraceEventRead, task: _Task, now: float) -> tuple[list[Step], _Usage]:
        """Its delegations, and what it used that has not been counted yet."""
        new, related = _Ended(event), task.ended.values() if event.span or event.task else ()
        pairs = [(new, old) for old in related if not old.has_caller and event.called(old.event)]
        reported = task.reported.discard(event.agent) or (0, 0, 0)
        input_tokens = event.input_tokens - reported[1] - sum(callee.event.input_tokens for _, callee in pairs)
        output_tokens = event.output_tokens - reported[2] - sum(callee.event.output_tokens for _, callee in pairs)
        if callers := [old for old in related if old.event.called(event)]:
            # It was overtaken by its caller's event, whose total already held these tokens.
            pairs.append((min(callers, key=lambda old: old.event.duration), new))
            input_tokens = output_tokens = 0
        for _, callee in pairs:
            callee.has_caller = True
        self._arrivals += 1
        task.ended.put(self._arrivals, new)
        steps = [_delegation(caller.event, callee.event, now) for caller, callee in pairs]
        return steps, (max(event.calls - reported[0], 0), max(input_tokens, 0), max(output_tokens, 0))

    def _count_eviction(self, _key: object, _value: object) -> None:
        self.evicted += 1


def _model_called(event: TraceEventRead, task: _Task) -> _Usage:
    calls, input_tokens, output_tokens = task.reported.get(event.agent, (0, 0, 0))
    task.reported.put(event.agent, (calls + 1, input_tokens + event.input_tokens, output_tokens + event.output_tokens))
    return 1, event.input_tokens, event.output_tokens


def _delegation(caller: TraceEventRead, callee: TraceEventRead, now: float) -> Step:
    return Delegation(
        _seconds(callee.start_ms, now),
        SERVICE,
        caller.run,
        caller.agent,
        target=callee.agent,
        call=True,
        duration=callee.duration,
        stop_through=DEFAULT_CONVERSATION,
    )


def _seconds(milliseconds: float, otherwise: float) -> float:
    return milliseconds / 1000 if milliseconds else otherwise


def _text(value: object) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value, sort_keys=True)
