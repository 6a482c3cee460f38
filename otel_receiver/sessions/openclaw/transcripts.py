"""Makes steps of a session's entries. The first names the session, and each message is one entry."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePath
from typing import cast

from engine.bounded_map import BoundedMap
from engine.content import Asked, Digester
from engine.seen_ids import SeenIds
from engine.steps import ModelCall, Step, clip
from otel_receiver.counts import Counts
from otel_receiver.decode import DecodeError, Fields, parse
from otel_receiver.programs import openclaw
from otel_receiver.programs.agents import MAIN_AGENT, UNNAMED_SUBAGENT
from otel_receiver.scalars import amount_of, name_of, time_of
from otel_receiver.sessions.openclaw.entries import Cost, Details, Entry, Message, NestedCall, Usage
from otel_receiver.sessions.openclaw.kin import Kin, Session, kin_beside
from otel_receiver.sessions.openclaw.launches import Launch, Launches
from otel_receiver.sessions.threads import (
    MAX_THREADS,
    Call,
    Source,
    Thread,
    Threads,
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
_NESTED_CALL = "openclaw.nested-tool.v1"
_COPY_DELAY = 1e-4
"""Puts a fork's copy of an entry just after the original, where sessions are merged by time."""

_Parsed = tuple[str | int | None, Message]


class OpenClawTranscripts:
    title = "OpenClaw"
    dialect = "openclaw-transcript"
    service = SERVICE

    def __init__(self, counts: Counts, digester: Digester) -> None:
        self.threads = Threads(SERVICE, counts, digester)
        self._launches = Launches(counts, digester)
        self._seen = SeenIds(MAX_ENTRIES, counts.count_eviction)
        self._seen_in_any_session = SeenIds(MAX_ENTRIES, counts.count_eviction)
        self._wrappers: BoundedMap[tuple[Thread, str], bool] = BoundedMap(MAX_THREADS, counts.count_eviction)
        """Calls that only made other calls, which count in their place."""
        self._launch_of: BoundedMap[str, Launch] = BoundedMap(MAX_THREADS, counts.count_eviction)
        """By the id of the subagent's session."""

    @staticmethod
    def folders(home: Path, environ: Mapping[str, str]) -> list[Path]:
        if state := environ.get("OPENCLAW_STATE_DIR"):
            return [Path(state) / "agents"]
        home = Path(environ.get("OPENCLAW_HOME") or home)
        return [state / "agents" for state in (home / ".openclaw", *sorted(home.glob(".openclaw-*")))]

    @staticmethod
    def recognises(fields: Fields) -> bool:
        kind = bytes(fields.get("type", b""))
        is_cold = fields.keys() >= {"kind", "sessionId", "generation"}
        return is_cold or (kind == b'"session"' and "id" in fields) or (kind == b'"message"' and "message" in fields)

    def source_of(self, path: PurePath) -> Source:
        return Session(stem_of(path), agent_of(path), find_kin=partial(kin_beside, Path(path)))

    def parse(self, text: bytes, source: Source) -> tuple[float, _Parsed] | None:
        entry = parse(text, Entry)
        if entry.row:
            entry = parse(entry.row.event_json.encode(), Entry)
        stamp = entry.timestamp or entry.time or entry.created_at
        if entry.type == "session":
            source.conversation = name_of(entry.id) or source.conversation
            source.inherited_before = time_of(stamp) if entry.parent_session else 0.0
        if entry.type != "message" or not isinstance(entry.message, Message):
            return None
        time = entry_time(stamp or entry.message.timestamp)
        return time + _COPY_DELAY * (time < source.inherited_before), (entry.id, entry.message)

    def identity(self, time: float, entry: _Parsed, source: Source) -> int | None:
        return None if entry[0] is None else stable_digest(source.conversation, entry[0], time)

    def steps(self, time: float, entry: _Parsed, source: Source) -> list[Step]:
        entry_id, message = entry
        inherited = time < source.inherited_before
        if entry_id is not None:
            is_first = self._seen_in_any_session.add((entry_id, round(time, 3)))
            if not self._seen.add((source.conversation, entry_id, time)) or (inherited and not is_first):
                return []
        text = message.text
        thread = self._thread(cast(Session, source), text if message.role == "user" else "", inherited=inherited)
        if message.role == "assistant":
            return self._reply(time, thread, message)
        if message.role == "toolResult":
            call_id = clip(message.tool_call_id)
            return [] if self._wrappers.discard((thread, call_id)) else self._result(time, thread, call_id, message)
        if message.custom_type == _NESTED_CALL:
            return self._nested_call(time, thread, message)
        if (origin := message.provenance) and (origin.source_tool or "").startswith("subagent_"):
            return self._launches.announced(time, name_of(origin.source_session_key))
        if thread.instance or not _is_typed(message, text):
            return []
        self._launches.stop_waiting(thread)
        return thread.user_turn(time, text)

    def _thread(self, session: Session, prompt: str, *, inherited: bool) -> Thread:
        own = session.conversation
        if session.find_kin and not inherited:
            kin, session.find_kin = session.find_kin(own), None
            session.thread = self._subagent_thread(own, kin, prompt)
        if (thread := session.thread) and thread.instance:
            session.thread = self.threads.get(thread.conversation, own, thread.agent, own)
        else:
            session.thread = self.threads.get(own, "", session.agent)
        return session.thread

    def _subagent_thread(self, session: str, kin: Kin, prompt: str) -> Thread | None:
        if launch := self._launch_of.get(session) or self._launches.claim(tuple(map(clip, kin.names)), prompt):
            self._launch_of.put(session, launch)
            return self.threads.get(launch.caller.conversation, session, launch.call.target, session)
        return self.threads.get(clip(kin.root), session, UNNAMED_SUBAGENT, session) if kin.root else None

    def _call(self, time: float, thread: Thread, call_id: str, tool: str, given: object) -> list[Step]:
        if tool not in openclaw.AGENT_TOOLS:
            return thread.call_tool(time, call_id, tool, given)
        target, task = openclaw.subagent_of(given)
        steps = thread.call_agent(time, call_id, target, task)
        if tool == openclaw.SPAWN_TOOL:
            self._launches.called(thread, call_id, task)
        return steps

    def _nested_call(self, time: float, thread: Thread, message: Message) -> list[Step]:
        try:
            nested = parse(bytes(message.details), NestedCall)
        except DecodeError:
            return []  # Then the call around it counts.
        wrapper, call_id, result = (
            clip(nested.parent_tool_call_id),
            clip(nested.tool_call_id),
            nested.result or Message(),
        )
        thread.calls.pop(wrapper, None)
        self._wrappers.put((thread, wrapper), True)
        result.is_error = nested.is_error
        steps = self._call(time_of(nested.started_at) or time, thread, call_id, clip(nested.tool_name), nested.input)
        return steps + self._result(time, thread, call_id, result)

    def _result(self, time: float, thread: Thread, call_id: str, message: Message) -> list[Step]:
        call = thread.calls.pop(call_id, None) or Call(clip(message.tool_name), time, Asked())
        text, details = message.text, Details()
        answer: str | None = text
        if message.details:
            with suppress(DecodeError):
                details = parse(bytes(message.details), Details)
        if call.target:
            with suppress(DecodeError):
                details = parse(text.encode(), Details)
                answer = details.reply if isinstance(details.reply, str) else None
        failed = bool(message.is_error) or openclaw.is_failure(text, details.status, details.exit_code)
        names = () if failed else tuple(filter(None, map(name_of, (details.run_id, details.child_session_key))))
        if call.target and self._launches.receipt(thread, call_id, names):
            return []
        return [thread.finish(time, call, text if failed else answer, failed=failed, exit_code=details.exit_code)]

    def _reply(self, time: float, thread: Thread, message: Message) -> list[Step]:
        # The program copies what it delivered to a channel into the transcript, as a reply that no model wrote.
        if message.model in ("delivery-mirror", "gateway-injected"):
            return []
        steps = thread.settle()
        thread.running = not thread.instance
        model_call = _model_call(time, thread, message)
        failed = message.stop_reason in ("error", "aborted")
        if model_call.input_tokens or model_call.output_tokens or not failed:
            steps.append(model_call)
        for block in message.blocks:
            if block.type not in ("toolCall", "toolUse", "tool_use"):
                continue
            call_id, given = clip(block.id), block.input if block.arguments is None else block.arguments
            steps += self._call(time, thread, call_id, clip(block.name), given)
        model_call.announced = tuple([call.tool for call in thread.calls.values() if call.tool])
        # An agent ends its turn to wait for its subagents, and their answers start the next one.
        if failed or not (thread.calls or self._launches.awaits(thread)):
            launch = self._launch_of.get(thread.instance)
            steps += self._launches.end(time, launch, message.text or None, failed=failed)
            steps += thread.end_run(time)
        return steps


def agent_of(path: PurePath) -> str:
    """Both transcripts and the database lie in a folder beneath agents/AGENT."""
    for folder in path.parents:
        if folder.name in ("sessions", "agent") and folder.parent.parent.name == "agents":
            return name_in_path(folder.parent.name)
    return MAIN_AGENT


def _is_typed(message: Message, text: str) -> bool:
    if message.role != "user" or (message.provenance and message.provenance.kind != "external_user"):
        return False
    start = text[:_PREFIX_LENGTH].lstrip()
    return not (start.startswith(_NOT_TYPED) or start.partition("] ")[2].startswith(_NOT_TYPED))


def _model_call(time: float, thread: Thread, message: Message) -> ModelCall:
    usage, blocks = message.usage or Usage(), message.blocks
    read, written = usage.cache_read or 0, usage.cache_write or 0
    output = usage.output or usage.output_tokens or 0
    prompt = (usage.input or usage.input_tokens or 0) + read + written
    return ModelCall(
        *thread.place(time),
        model=clip(message.model or ""),
        provider=clip(message.provider or ""),
        input_tokens=prompt or max(0, (usage.total or usage.total_tokens or 0) - output),
        output_tokens=output,
        cache_read_tokens=read,
        cache_write_tokens=written,
        cache_write_1h_tokens=min(written, usage.cache_write_1h or 0),
        # A model without a price in OpenClaw's settings is recorded as costing nothing.
        usd=amount_of(usage.cost.total if isinstance(usage.cost, Cost) else usage.cost) or None,
        said=thread.said(block.text for block in blocks) or thread.said(block.thinking for block in blocks),
        instance=thread.instance,
    )
