"""Claude Code's events, and its spans, which tell the same things under the same attribute names."""

import re

from msgspec import Struct
from msgspec.structs import replace

from engine.bounded_map import BoundedMap, make_room
from engine.content.error_kinds import error_of
from engine.steps import Content, Delegation, ModelCall, Return, RunEnd, ToolCall, UserTurn
from otel_receiver.coding_agents.program import MAX_SESSIONS, Joiner, Program, Reader
from otel_receiver.counts import Counts
from otel_receiver.coverage import ARGUMENTS
from otel_receiver.observations.model import AgentRecord
from otel_receiver.observations.raw_record import RawRecord, digest_of
from otel_receiver.programs.claude_code import AGENT_TOOLS, DIALECT, arguments_of, is_typed, subagent_of
from otel_receiver.programs.values import object_of
from otel_receiver.scalars import amount_of, name_of

PREFIX = "claude_code."
SESSION = "session.id"
REFUSED_CALL = "(refused call)"
"""Stands for the name of a tool, since nothing is exported of a call whose input the tool finds invalid."""

_LAUNCH_SECONDS = 1.0
"""A call to a subagent that ends sooner has only started it in the background."""
_NOTIFICATION_SECONDS = 2.0
_MAX_THREADS = 256
_CUT = re.compile(r"…\[\d+ chars\]\Z")
_PROMPT = digest_of("prompt")
_NO_CONTENT = Content()

_FAILURE = "failure"
"""A tool's error, which is in a span beneath the tool's own."""
_IN_LOOP = "in loop"
"""A model call of an agent's own loop, and not one on the side."""
_TOOL, _DENIED = "tool", "denied"
_STOPPED = "stopped"
"""The agent had finished, so its next model call needs no tool call before it."""


class ClaudeReader(Reader):
    def event(self, event: RawRecord) -> AgentRecord | None:
        record: AgentRecord | None = None
        match event.kind:
            case "claude_code.api_request":
                record = self._model_call(event)
            case "claude_code.tool_result" if not _is_rejected(event):
                record = self._tool_call(event)
                if type(call := record.steps[0]) is Delegation:
                    call.running = call.duration < _LAUNCH_SECONDS and not call.failed
            case "claude_code.tool_decision" if _is_rejected(event):
                record = self._tool_call(event, denied=_is_denied(event))
            case "claude_code.assistant_response" if (words := event.text("response")) is not None:
                # They follow their call in an event of their own.
                record = _record(event)
                said = self._digester.said(words)
                if message := event.id("message.uuid"):
                    record.id = digest_of("words", message)
                record.steps.append(
                    ModelCall(*event.place(record.session, ""), event.name("model"), calls=0, said=said)
                )
            case "claude_code.user_prompt":
                record = self._prompt(event)
            case "claude_code.subagent_completed":
                record = _subagent_completed(event)
            case "claude_code.hook_execution_complete" if event.get("hook_event") in ("Stop", "SubagentStop"):
                record = _record(event)
                record.role, record.subagent = _STOPPED, ""
        if record and record.has_call_id:
            record.id = record.twin
        return record

    def span(self, span: RawRecord) -> AgentRecord | None:
        if span.kind == "claude_code.llm_request":
            record = self._model_call(span)
        elif span.kind == "claude_code.tool":
            record = self._tool_call(span)
        elif span.kind == "claude_code.interaction":
            record = self._prompt(span)
            record.steps.append(RunEnd(*span.place(record.session, "")))
        elif span.failed if span.kind == "claude_code.tool.execution" else _is_rejected(span) and _is_denied(span):
            record, error = _record(span), self._digester.tool(None, _error(span), failed=True)
            record.role = _FAILURE
            record.steps.append(
                ToolCall(
                    span.time, span.service, record.session, "", span=span.parent, content=error, error=_kind(span)
                )
            )
        else:
            return None
        record.is_poorer = True
        return record

    def _model_call(self, raw: RawRecord) -> AgentRecord:
        record = _record(raw, raw.id("request_id") or raw.id("client_request_id"), "model")
        if raw.failed:
            record.twin, record.has_call_id = 0, False
            return record
        if not raw.get(SESSION):
            self._coverage.lacks(raw.service, "session ids", "leave OTEL_METRICS_INCLUDE_SESSION_ID at true")
        source = raw.name("query_source") or raw.name("query_source_safe")
        if source.startswith("agent" if record.subagent else ("repl_main_thread", "sdk")):
            record.role = _IN_LOOP if raw.name("stop_reason") in ("", "tool_use") else _STOPPED
        read, written = raw.count("cache_read_tokens"), raw.count("cache_creation_tokens")
        provider = raw.name("gen_ai.provider.name") or raw.name("anthropic.provider")
        call = ModelCall(
            *raw.place(record.session, ""),
            model=raw.name("model"),
            input_tokens=raw.count("input_tokens") + read + written,
            output_tokens=raw.count("output_tokens"),
            cache_read_tokens=read,
            cache_write_tokens=written,
            cache_write_1h_tokens=min(raw.count("cache_creation_1h_tokens"), written),
            fast=raw.text("speed") == "fast",
            usd=amount_of(raw.get("cost_usd")),
            duration=raw.duration,
            provider="anthropic" if provider == "firstParty" else provider,
        )
        record.steps.append(call)
        return record

    def _tool_call(self, raw: RawRecord, *, denied: bool = False) -> AgentRecord:
        record = _record(raw, raw.id("tool_use_id"), "tool")
        record.role = _DENIED if denied else _TOOL
        tool, given, duration = raw.name("tool_name"), raw.parsed("tool_input"), raw.duration
        failed = denied or raw.failed
        error = _error(raw) if failed else None
        if tool in AGENT_TOOLS:
            # A subagent's answer is never exported.
            target, task = subagent_of(given)
            if isinstance(task, str) and _CUT.search(task):  # Different tasks often begin alike.
                task = f"{object_of(given).get('description')}\n{task}"
            call = Delegation(
                *raw.place(record.session, "", before=duration),
                target=target or name_of(_parameter(raw, "subagent_type")),
                call=True,
                duration=duration,
                failed=failed or _is_rejected(raw),
                content=self._digester.call(task, error, failed=failed),
                error=_kind(raw) if failed else "",
            )
            record.steps.append(call)
            return record
        if tool == "mcp_tool":
            tool = name_of(_parameter(raw, "mcp_tool_name")) or tool
        # Long texts in `tool_input` are cut, and the command is whole.
        arguments = _parameter(raw, "full_command") or (None if given is None else arguments_of(tool, given))
        result: object = error
        if output := next((each for each in raw.events() if each.kind == "tool.output"), None):
            result = output.get("output") if arguments else None
            arguments = arguments or {key: output.get(key) for key in output.positions}
        if arguments is not None:
            self._coverage.has(raw.service, ARGUMENTS)
        elif not _is_rejected(raw):
            self._coverage.lacks(raw.service, ARGUMENTS, "set OTEL_LOG_TOOL_DETAILS=1 and OTEL_LOGS_EXPORTER=otlp")
        content = self._digester.tool(arguments, result, failed=failed, scope=record.session, time=raw.time)
        kind = _kind(raw) if failed else error_of(False, content, result)
        record.steps.append(
            ToolCall(*raw.place(record.session, ""), tool, duration, failed, _with_sizes(content, raw), "", kind)
        )
        return record

    def _prompt(self, raw: RawRecord) -> AgentRecord:
        record, text = _record(raw), raw.text("prompt") or raw.text("user_prompt")
        record.role = _STOPPED
        if not record.subagent and (text is None or is_typed(text)):
            turn = UserTurn(*raw.place(record.session, ""), self._digester.prompt(text) if text else 0)
            turn.time, record.twin = raw.started or raw.time, _PROMPT
            record.steps.append(turn)
        return record


def _record(raw: RawRecord, call_id: str = "", kind_of_call: str = "") -> AgentRecord:
    session, subagent = raw.id(SESSION), raw.name("agent_id")
    twin = digest_of(call_id, session) if call_id else digest_of(kind_of_call) if kind_of_call else 0
    return AgentRecord(
        0,
        DIALECT,
        raw.time,
        session or raw.conversation(SESSION),
        [],
        twin,
        has_call_id=bool(call_id),
        subagent=subagent,
        caller=raw.name("parent_agent_id") if subagent else "",
        # Only model calls name a subagent's type. Its tool calls carry its id.
        subagent_type=_subagent_type(raw) or None,
    )


def _subagent_completed(event: RawRecord) -> AgentRecord:
    record, target = _record(event), event.name("agent_type")
    record.role, record.subagent_type = _STOPPED, None
    if event.get("is_async") in (True, "true"):
        record.steps.append(Return(*event.place(record.session, ""), target))
    else:
        # Without tool details, only this names the agent that the result after it came from.
        record.finished_subagent = target
    return record


def _subagent_type(raw: RawRecord) -> str:
    name = raw.name("agent.name")
    if not name and (source := raw.name("query_source_safe")).startswith("agent."):
        name = source.rpartition(".")[2]
    if not name and (source := raw.name("query_source")).startswith("agent:"):
        name = source.rpartition(":")[2]
    return name


def _is_rejected(raw: RawRecord) -> bool:
    """Older versions tell that in a result as well as in a decision."""
    return raw.get("decision") == "reject" or raw.get("decision_type") == "reject"


def _is_denied(decision: RawRecord) -> bool:
    """By a hook or a rule. A person who turns calls down is watching, and that is no failure."""
    return not decision.name("source").startswith("user")


def _with_sizes(content: Content | None, raw: RawRecord) -> Content | None:
    """An event states them even where it holds no text."""
    asked, answered = raw.count("tool_input_size_bytes"), raw.count("tool_result_size_bytes")
    if content is None:
        return Content(arguments_size=asked, result_size=answered) if asked or answered else None
    return replace(content, arguments_size=asked or content.arguments_size, result_size=content.result_size or answered)


def _error(raw: RawRecord) -> str | None:
    """Without tool details, a span's `error` is only the error's type. That of a shell says no more than that."""
    error = raw.get("error")
    return error if isinstance(error, str) and " " in error and error != "Shell command failed" else None


def _kind(failure: RawRecord) -> str:
    return error_of(True, None, failure.get("error"), stated=failure.get("error_type"))


def _parameter(raw: RawRecord, key: str) -> object:
    """An attribute of a span, which an event keeps in `tool_parameters`."""
    parameters = raw.parsed("tool_parameters")
    return parameters.get(key) if isinstance(parameters, dict) else raw.get(key)


class _Session(Struct, gc=False):
    calls_alone: dict[str, int] = {}
    """For each agent's loop: its model calls since its last tool call."""
    reports_tools: bool = False
    last_asked: int = 0
    unannounced: int = 0
    """Subagents that have ended in the background, of which the main agent may yet be told in a prompt."""
    active_at: float = 0.0


class ClaudeJoiner(Joiner):
    def __init__(self, counts: Counts) -> None:
        self._counts = counts
        self._errors: BoundedMap[str, ToolCall] = BoundedMap(MAX_SESSIONS, counts.count_eviction)
        self._sessions: BoundedMap[str, _Session] = BoundedMap(MAX_SESSIONS, counts.count_eviction)

    def note(self, record: AgentRecord) -> bool:
        if record.role == _FAILURE and type(failure := record.steps[0]) is ToolCall:
            self._errors.put(failure.span, failure)
            return True
        return False

    def complete(self, record: AgentRecord) -> None:
        if not record.role:
            return
        session = self._sessions.put(record.session, self._sessions.get(record.session) or _Session())
        step = record.steps[0] if record.steps else None
        if record.role == _IN_LOOP:
            _infer_refusal(record, session, self._counts)
        elif record.subagent:
            session.calls_alone.pop(record.subagent, None)
        else:
            session.calls_alone.clear()  # In some versions it may be any agent's.
        if isinstance(step, ToolCall | Delegation):
            asked = step.content or _NO_CONTENT
            if record.is_poorer and step.span in self._errors:
                step.failed, step.error = True, self._errors[step.span].error or step.error
                if error := self._errors[step.span].content:
                    step.content = replace(error, arguments=asked.arguments, arguments_size=asked.arguments_size)
            elif record.role == _DENIED and 0 != asked.arguments == session.last_asked:
                step.failed = False  # It never ran, so what is wrong is the repeat, and not the tool.
            session.reports_tools, session.last_asked = True, asked.arguments
        elif type(step) is Return and not record.caller:
            session.unannounced += 1
        elif type(step) is UserTurn and session.unannounced:
            # A withheld prompt that comes the moment the agent is free is the news of a subagent's end.
            if not step.text and step.time - session.active_at < _NOTIFICATION_SECONDS:
                session.unannounced -= 1
                del record.steps[0]
            else:
                session.unannounced = 0
        if not record.subagent or type(step) is Return:
            session.active_at = record.time


def _infer_refusal(record: AgentRecord, session: _Session, counts: Counts) -> None:
    """An agent's loop goes on only after a tool call, so a run of model calls with none shows calls that were refused.

    A quick tool may be reported before its own model call, so one gap alone proves nothing.
    """
    if record.subagent not in session.calls_alone:
        counts.evicted += len(make_room(session.calls_alone, _MAX_THREADS))
    alone = session.calls_alone[record.subagent] = session.calls_alone.get(record.subagent, 0) + 1
    if alone > 2 and session.reports_tools and type(call := record.steps[0]) is ModelCall:
        where = call.time - call.duration, call.service, call.conversation, ""
        record.steps.insert(0, ToolCall(*where, call.trace, "", REFUSED_CALL, failed=True))


PROGRAM = Program(
    name=DIALECT,
    senders=re.compile(r"com\.anthropic\.claude_code|claude-code"),
    prefix=PREFIX,
    reader=ClaudeReader,
    joiner=ClaudeJoiner,
    events=tuple(
        PREFIX + name
        for name in (
            "user_prompt api_request assistant_response tool_decision tool_result subagent_completed "
            "hook_execution_complete"
        ).split()
    ),
    reads_span=lambda name, _keys: name.startswith(PREFIX),
    is_internal=lambda _keys: False,
)
