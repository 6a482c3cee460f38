"""The lines of a Codex rollout, and which of them only repeat the history of another session."""

from typing import Any

from msgspec import Raw, Struct, field

from otel_receiver.decode import parse
from otel_receiver.programs.agents import UNNAMED_SUBAGENT
from otel_receiver.programs.codex import INNER_CALL
from otel_receiver.programs.values import object_of
from otel_receiver.scalars import name_of, time_of
from otel_receiver.sessions.threads import Source, Tokens, entry_time

COPY_PAUSE_SECONDS = 1.0
"""History is copied in one burst, so a longer pause ends it."""

CALLS = ("function_call", "custom_tool_call", "local_shell_call", "tool_search_call")
RESULTS = ("function_call_output", "custom_tool_call_output", "tool_search_output")
TURN_ENDS = ("task_complete", "turn_complete", "turn_aborted")
_TURN_STARTS = ("task_started", "turn_started")
_ITEMS = frozenset((*CALLS, *RESULTS, "message", "reasoning", "agent_message"))
_EVENTS = frozenset((*TURN_ENDS, *_TURN_STARTS, "token_count", "user_message"))
_INNER_ITEMS = ("CommandExecution", "FileChange", "McpToolCall")
_IMPORTED_TURN = "external-import-"


class Rollout(Source):
    """`conversation` is the thread's own id."""

    parent: str = ""
    """The thread that spawned it."""
    root: str = ""
    path: str = ""
    """A subagent's name among its team, such as /root/review."""
    model: str = ""
    asks_permission: bool = True
    is_bare: bool = False
    """Until September 2025 a line was just an item, with no time and no usage."""
    is_fork: bool = False
    created: float = 0.0
    latest: float = 0.0
    first_own_line: int | None = None
    has_own_lines: bool = False
    in_older_turn: bool = False
    in_imported_turn: bool = False
    """Codex takes over other programs' sessions, whose work counts where it was done."""


class Usage(Struct, frozen=True, gc=False):
    input_tokens: Tokens = 0
    cached_input_tokens: Tokens | None = None
    cache_write_input_tokens: Tokens | None = None
    output_tokens: Tokens = 0


class Total(Struct, frozen=True, gc=False):
    """It may pass what one call can have."""

    input_tokens: int = 0
    output_tokens: int = 0


class Counter(Struct, gc=False):
    total: Total = field(name="total_token_usage", default=Total())
    last: Usage = field(name="last_token_usage", default=Usage())


class Item(Struct, gc=False):
    """What the user interface was shown of a prompt or a call."""

    type: str = ""
    id: str = ""
    status: Any = None
    content: Any = None
    command: Any = None
    aggregated_output: str | None = None
    exit_code: int | None = None
    changes: Any = None
    stdout: str | None = None
    stderr: str | None = None
    tool: str = ""
    arguments: Any = None
    result: Any = None
    error: Any = None


class Payload(Struct, gc=False):
    type: str = ""
    id: str | None = None
    role: str = ""
    author: str = ""
    content: Any = None
    summary: Any = None
    message: Any = None
    call_id: str | None = None
    name: str = ""
    namespace: str | None = None
    arguments: Any = None
    input: Any = None
    action: Any = None
    output: Any = None
    tools: Any = None
    turn_id: str | None = None
    response_id: str | None = None
    model: str | None = None
    usage: Usage | None = None
    info: Counter | None = None
    item: Item | None = None
    started_at_ms: float | None = None
    last_agent_message: str | None = None
    error: Any = None


class _Meta(Struct, gc=False):
    id: str = ""
    session_id: str | None = None
    parent_thread_id: str | None = None
    forked_from_id: str | None = None
    subagent_history_start_ordinal: int | None = None
    source: Any = None
    agent_path: str | None = None
    agent_role: str | None = None
    model_provider: str | None = None
    cli_version: Any = None


class _Settings(Struct, gc=False):
    turn_id: str | None = None
    model: str | None = None
    approval_policy: Any = None


class _Kind(Struct, gc=False):
    type: Any = None
    role: Any = None
    id: Any = None
    item: "_Kind | None" = None


class _Line(Struct, gc=False):
    type: str = ""
    id: Any = None
    timestamp: str | float | None = None
    ordinal: int | None = None
    payload: Raw = Raw()


def read_line(text: bytes, rollout: Rollout) -> tuple[float, Payload] | None:
    """Most of a rollout's bytes are instructions and copies, so a payload is decoded only once its kind is wanted."""
    line = parse(text, _Line)
    if not line.payload:
        return _read_bare(text, line, rollout)
    time, payload = entry_time(line.timestamp), None
    if line.type == "session_meta":
        _read_meta(time, parse(bytes(line.payload), _Meta), rollout)
        return (time, Payload("session_meta")) if time == rollout.latest else None
    if line.type == "turn_context":
        settings = parse(bytes(line.payload), _Settings)
        rollout.model = name_of(settings.model) or rollout.model
        rollout.asks_permission = settings.approval_policy != "never"
        _begin_turn(settings.turn_id, rollout)
    elif line.type == "token_usage_record":
        payload = parse(bytes(line.payload), Payload)
        payload.type = line.type
    elif line.type in ("response_item", "event_msg"):
        body = bytes(line.payload)
        if _is_wanted(line.type, parse(body, _Kind)):
            payload = parse(body, Payload)
            if payload.type in _TURN_STARTS:
                _begin_turn(payload.turn_id, rollout)
                payload = None
    is_copy = not rollout.has_own_lines and _is_copy(time, line.ordinal, rollout)
    return None if payload is None or is_copy or rollout.in_imported_turn else (time, payload)


def _is_wanted(envelope: str, kind: _Kind) -> bool:
    if not isinstance(kind.type, str):
        return False
    if envelope == "response_item":
        return kind.type in _ITEMS and kind.role not in ("developer", "system")
    if kind.type == "item_completed" and (item := kind.item):
        return item.type == "UserMessage" or (item.type in _INNER_ITEMS and str(item.id).startswith(INNER_CALL))
    return kind.type in _EVENTS


def _read_bare(text: bytes, line: _Line, rollout: Rollout) -> tuple[float, Payload] | None:
    if not (line.type or rollout.created) and line.id:
        rollout.conversation = name_of(line.id) or rollout.conversation
        rollout.created, rollout.is_bare = entry_time(line.timestamp), True
    if rollout.is_bare and line.type in _ITEMS:
        return time_of(line.timestamp) or rollout.created, parse(text, Payload)
    return None


def _read_meta(time: float, meta: _Meta, rollout: Rollout) -> None:
    if rollout.created:
        rollout.is_fork |= name_of(meta.id) != rollout.conversation
        return
    rollout.conversation = name_of(meta.id) or rollout.conversation
    rollout.created, rollout.latest = _minted(meta.id) or time, time
    rollout.provider, rollout.version = name_of(meta.model_provider), name_of(meta.cli_version)
    rollout.first_own_line = meta.subagent_history_start_ordinal
    rollout.is_fork = bool(meta.forked_from_id or meta.subagent_history_start_ordinal)
    origin = object_of(meta.source).get("subagent")
    if origin or meta.parent_thread_id:
        spawn = object_of(object_of(origin).get("thread_spawn"))
        rollout.parent = name_of(meta.parent_thread_id or spawn.get("parent_thread_id"))
        rollout.root = name_of(meta.session_id) if meta.session_id != meta.id else ""
        rollout.path = name_of(meta.agent_path or spawn.get("agent_path"))
        role = meta.agent_role or spawn.get("agent_role") or spawn.get("agent_type")
        # Codex's own helpers, such as its reviewer, are named by their origin.
        rollout.agent = name_of(role or object_of(origin).get("other") or origin) or UNNAMED_SUBAGENT


def _begin_turn(turn: str | None, rollout: Rollout) -> None:
    """A copied line may have been given a new time, but its turn's id still tells when that began."""
    if turn:
        rollout.in_imported_turn = turn.startswith(_IMPORTED_TURN)
    if (began := _minted(turn)) and not rollout.has_own_lines:
        rollout.in_older_turn = began < rollout.created and bool(rollout.is_fork or rollout.parent)
        rollout.has_own_lines = not rollout.in_older_turn


def _is_copy(time: float, ordinal: int | None, rollout: Rollout) -> bool:
    """For a line before the first that is known to be the thread's own."""
    paused, rollout.latest = time - rollout.latest > COPY_PAUSE_SECONDS, max(time, rollout.latest)
    if rollout.first_own_line and ordinal is not None and ordinal >= rollout.first_own_line:
        rollout.has_own_lines = True
    else:
        rollout.has_own_lines = paused and not rollout.in_older_turn
    is_older = rollout.in_older_turn or (time < rollout.created and bool(rollout.parent))
    return not rollout.has_own_lines and (rollout.is_fork or is_older)


def _minted(uuid: str | None) -> float:
    """The time in a version 7 UUID, or else zero."""
    if not uuid or uuid[13:15] != "-7":
        return 0.0
    try:
        return int(uuid[:8] + uuid[9:13], 16) / 1000
    except ValueError:
        return 0.0
