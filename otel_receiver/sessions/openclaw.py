"""OpenClaw's transcripts. The first line names the session, and each message has one line."""

from collections.abc import Mapping
from pathlib import Path, PurePath, PurePosixPath
from typing import Any

from msgspec import Struct, field

from engine.content import Asked, Digester
from engine.seen_ids import SeenIds
from engine.steps import ModelCall, Step, clip
from otel_receiver.counts import Counts
from otel_receiver.decode import DecodeError, Fields, parse
from otel_receiver.scalars import amount_of, name_of, time_of
from otel_receiver.sessions.threads import (
    Call,
    Source,
    Thread,
    Threads,
    Tokens,
    entry_time,
    name_in_path,
    stable_digest,
    stem_of,
)

SERVICE = "openclaw"
MAX_ENTRIES = 100_000

_NOT_TYPED = (
    "[Inter-session message",
    "[Subagent Context]",
    "[cron:",
    "A background task ",
    "A subagent task ",
    "Agent-to-agent announce step",
    "Pre-compaction memory flush",
    "Read HEARTBEAT.md",
)
_PREFIX_LENGTH = 120
"""A clock may come before the words that mark a prompt as the program's own."""


class _Block(Struct, gc=False):
    type: str = ""
    text: str = ""
    thinking: str = ""
    data: str = ""
    id: str = ""
    name: str = ""
    arguments: Any = None
    input: Any = None


class _Cost(Struct, gc=False):
    total: float | None = None


class _Usage(Struct, gc=False):
    input: Tokens | None = None
    output: Tokens | None = None
    cache_read: Tokens | None = field(name="cacheRead", default=None)
    cache_write: Tokens | None = field(name="cacheWrite", default=None)
    total: Tokens | None = field(name="totalTokens", default=None)
    input_tokens: Tokens | None = None
    output_tokens: Tokens | None = None
    total_tokens: Tokens | None = None
    cost: _Cost | float | None = None


class _Provenance(Struct, gc=False):
    kind: str = ""


class _Message(Struct, rename="camel", gc=False):
    role: str = ""
    content: str | list[_Block] | None = None
    timestamp: str | float | None = None
    model: str | None = None
    usage: _Usage | None = None
    stop_reason: str | None = None
    provenance: _Provenance | None = None
    tool_call_id: str = ""
    tool_name: str = ""
    is_error: bool | None = None


class _Sent(Struct, gc=False):
    reply: str | None = None


class _Entry(Struct, gc=False):
    type: str = ""
    id: str | int | None = None
    timestamp: str | float | None = None
    time: str | float | None = None
    created_at: str | float | None = None
    parent_session: str | None = field(name="parentSession", default=None)
    message: _Message | str | None = None


class OpenClawTranscripts:
    title = "OpenClaw"
    dialect = "openclaw-transcript"
    service = SERVICE

    def __init__(self, counts: Counts, digester: Digester) -> None:
        self.threads = Threads(SERVICE, counts, digester)
        self._seen = SeenIds(MAX_ENTRIES, counts.count_eviction)

    @staticmethod
    def folders(home: Path, environ: Mapping[str, str]) -> list[Path]:
        return [Path(environ.get("OPENCLAW_STATE_DIR") or home / ".openclaw") / "agents"]

    @staticmethod
    def recognises(fields: Fields) -> bool:
        kind = bytes(fields.get("type", b""))
        return (kind == b'"session"' and "id" in fields) or (kind == b'"message"' and "message" in fields)

    def source_of(self, path: PurePath) -> Source:
        """A session is kept at agents/AGENT/sessions/ID.jsonl."""
        agent = path.parts[-3] if path.parent.name == "sessions" and path.parts[-4:-3] == ("agents",) else "main"
        return Source(stem_of(path), name_in_path(agent))

    def parse(self, text: bytes, source: Source) -> tuple[float, tuple[str | int | None, _Message]] | None:
        """None for an entry that gives no step."""
        entry = parse(text, _Entry)
        stamp = entry.timestamp or entry.time or entry.created_at
        if entry.type == "session":
            source.conversation = name_of(entry.id) or source.conversation
            source.parent = clip(PurePosixPath((entry.parent_session or "").replace("\\", "/")).stem)
            source.inherited_before = time_of(stamp) if entry.parent_session else 0.0
        if entry.type != "message" or not isinstance(entry.message, _Message):
            return None
        return entry_time(stamp or entry.message.timestamp), (entry.id, entry.message)

    def identity(self, time: float, entry: tuple[str | int | None, _Message], source: Source) -> int | None:
        return None if entry[0] is None else stable_digest(_origin(time, source), entry[0], time)

    def steps(self, time: float, entry: tuple[str | int | None, _Message], source: Source) -> list[Step]:
        entry_id, message = entry
        if entry_id is not None and not self._seen.add((_origin(time, source), entry_id, time)):
            return []
        thread = source.thread = self.threads.get(source.conversation, "", source.agent)
        blocks = [_Block("text", message.content)] if isinstance(message.content, str) else message.content or []
        if message.role == "assistant":
            return _reply(time, thread, message, blocks)
        text = "\n".join([block.text or block.data for block in blocks])
        if message.role == "toolResult":
            call = thread.calls.pop(clip(message.tool_call_id), None) or Call(clip(message.tool_name), time, Asked())
            return [thread.finish(time, call, _answer(text) if call.target else text, failed=bool(message.is_error))]
        if message.role != "user" or (message.provenance and message.provenance.kind != "external_user"):
            return []
        start = text[:_PREFIX_LENGTH].lstrip()
        if start.startswith(_NOT_TYPED) or start.partition("] ")[2].startswith(_NOT_TYPED):
            return []
        return thread.user_turn(time, text)


def _origin(time: float, source: Source) -> str:
    return source.parent if time < source.inherited_before else source.conversation


def _reply(time: float, thread: Thread, message: _Message, blocks: list[_Block]) -> list[Step]:
    # The program copies what it delivered to a channel into the transcript, as a reply that no model wrote.
    if message.model in ("delivery-mirror", "gateway-injected"):
        return []
    steps = thread.settle()
    thread.running = True
    calls: list[Step] = []
    announced = []
    for block in blocks:
        if block.type not in ("toolCall", "toolUse", "tool_use"):
            continue
        given = block.input if block.arguments is None else block.arguments
        if target := _target(block.name, given):
            calls += thread.call_agent(time, clip(block.id), target, given.get("task") or given.get("message"))
        else:
            calls += thread.call_tool(time, clip(block.id), clip(block.name), given)
            announced.append(clip(block.name))
    usage = message.usage or _Usage()
    read, written = usage.cache_read or 0, usage.cache_write or 0
    output = usage.output or usage.output_tokens or 0
    prompt = (usage.input or usage.input_tokens or 0) + read + written
    # A model without a price in OpenClaw's settings is recorded as costing nothing.
    usd = amount_of(usage.cost.total if isinstance(usage.cost, _Cost) else usage.cost) or None
    steps.append(
        ModelCall(
            *thread.place(time),
            model=clip(message.model or ""),
            input_tokens=prompt or max(0, (usage.total or usage.total_tokens or 0) - output),
            output_tokens=output,
            cache_read_tokens=read,
            cache_write_tokens=written,
            usd=usd,
            announced=tuple(announced),
            said=thread.said(block.text for block in blocks) or thread.said(block.thinking for block in blocks),
        )
    )
    steps += calls
    if message.stop_reason in ("error", "aborted") or not thread.calls:
        steps += thread.end_run(time)
    return steps


def _target(tool: str, given: object) -> str:
    if tool not in ("sessions_spawn", "sessions_send") or not isinstance(given, dict):
        return ""
    scheme, _, rest = name_of(given.get("sessionKey")).partition(":")
    agent = "subagent" if ":subagent:" in rest else rest.partition(":")[0] if scheme == "agent" else ""
    return agent or name_of(given.get("agentId")) or "subagent"


def _answer(result: str) -> str | None:
    """The other agent's reply, where the call waited for one."""
    try:
        return parse(result.encode(), _Sent).reply
    except DecodeError:
        return result
