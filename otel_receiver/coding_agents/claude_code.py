"""Claude Code's events, and its spans, which tell the same things under the same attribute names."""

from msgspec.structs import replace

from engine.content import Digester
from engine.steps import Content, Delegation, ModelCall, Return, RunEnd, Step, ToolCall, UserTurn
from otel_receiver.coverage import ARGUMENTS, Coverage
from otel_receiver.dialects.conventions import WITHHELD
from otel_receiver.observations.model import ClaudeRecord, ToolFailure
from otel_receiver.observations.raw_record import RawRecord, digest_of
from otel_receiver.programs.claude_code import AGENT_TOOLS, DIALECT, MAIN_AGENT, arguments_of, is_typed, subagent_of
from otel_receiver.scalars import amount_of, name_of

PREFIX = "claude_code."
SENDERS = ("com.anthropic.claude_code", "claude-code")
EVENTS = tuple(
    PREFIX + name for name in ("user_prompt", "api_request", "assistant_response", "tool_result", "subagent_completed")
)
SESSION = "session.id"

_LAUNCH_SECONDS = 1.0
"""A call to a subagent that ends sooner has only started it in the background."""


class ClaudeCode:
    def __init__(self, digester: Digester, coverage: Coverage) -> None:
        self._digester = digester
        self._coverage = coverage

    def event(self, event: RawRecord) -> ClaudeRecord | None:
        if event.kind == "claude_code.api_request":
            record = self._model_call(event)
        elif event.kind == "claude_code.assistant_response":
            if not isinstance(words := event.get("response"), str) or words in WITHHELD:
                return None
            record = self._words(event, words)
        elif event.kind == "claude_code.tool_result":
            record = self._tool_call(event)
            if type(call := record.steps[0]) is Delegation:
                call.running = call.duration < _LAUNCH_SECONDS and not call.failed
        elif event.kind == "claude_code.user_prompt":
            record = _prompt(event, self._digester)
        else:
            record = _subagent_completed(event)
        record.id = record.shared_id or event.event_digest(self._digester)
        return record

    def span(self, span: RawRecord, parent: RawRecord | None) -> ClaudeRecord | ToolFailure | None:
        """`parent` is given if it came in the same request."""
        if span.kind == "claude_code.llm_request":
            record = self._model_call(span)
        elif span.kind == "claude_code.tool":
            record = self._tool_call(span)
        elif span.kind == "claude_code.interaction":
            record = _prompt(span, self._digester)
            record.steps.append(RunEnd(*span.place(record.session, MAIN_AGENT)))
        elif span.kind == "claude_code.tool.execution" and span.failed:
            error = self._digester.tool(parent and _command(parent), _error(span), failed=True)
            return ToolFailure(span.span_digest, span.parent, error)
        else:
            return None
        record.id = span.span_digest
        return record

    def _model_call(self, raw: RawRecord) -> ClaudeRecord:
        record = _record(raw, raw.name("request_id") or raw.name("client_request_id"), raw.name("agent_id"))
        if raw.failed:
            return record
        if not raw.get(SESSION):
            self._coverage.lacks(raw.service, "session ids", "leave OTEL_METRICS_INCLUDE_SESSION_ID at true")
        self._coverage.saw(raw.service, DIALECT)
        read, written = raw.count("cache_read_tokens"), raw.count("cache_creation_tokens")
        call = ModelCall(
            *raw.place(record.session, _agent(raw, record)),
            model=raw.name("model"),
            input_tokens=raw.count("input_tokens") + read + written,
            output_tokens=raw.count("output_tokens"),
            cache_read_tokens=read,
            cache_write_tokens=written,
            usd=amount_of(raw.get("cost_usd")),
        )
        record.steps.append(call)
        return record

    def _words(self, event: RawRecord, words: str) -> ClaudeRecord:
        """They follow their call in an event of their own."""
        record = _record(event, "", event.name("agent_id"))
        place = event.place(record.session, _agent(event, record))
        record.steps.append(ModelCall(*place, event.name("model"), calls=0, said=self._digester.said(words)))
        return record

    def _tool_call(self, raw: RawRecord) -> ClaudeRecord:
        record = _record(raw, raw.name("tool_use_id"), raw.name("agent_id"))
        self._coverage.saw(raw.service, DIALECT)
        record.steps.append(self._tool_step(raw, record.session, _agent(raw, record)))
        return record

    def _tool_step(self, raw: RawRecord, session: str, agent: str) -> Step:
        tool, given, failed, duration = raw.name("tool_name"), raw.parsed("tool_input"), raw.failed, raw.duration
        error = _error(raw) if failed else None
        if tool in AGENT_TOOLS:
            # A subagent's answer is never exported.
            target, task = subagent_of(given)
            return Delegation(
                *raw.place(session, agent, before=duration),
                target=target or _parameter(raw, "subagent_type"),
                call=True,
                duration=duration,
                failed=failed,
                content=self._digester.call(task, error, failed=failed),
            )
        if tool == "mcp_tool":
            tool = _parameter(raw, "mcp_tool_name") or tool
        arguments = _command(raw) if given is None else arguments_of(tool, given)
        if arguments is None:
            self._coverage.lacks(raw.service, ARGUMENTS, "set OTEL_LOG_TOOL_DETAILS=1 and OTEL_LOGS_EXPORTER=otlp")
        else:
            self._coverage.has(raw.service, ARGUMENTS)
        content = _with_sizes(self._digester.tool(arguments, error, failed=failed), raw)
        return ToolCall(*raw.place(session, agent), tool, duration, failed, content)


def _record(raw: RawRecord, call_id: str = "", subagent: str = "") -> ClaudeRecord:
    session = raw.name(SESSION)
    shared_id = digest_of(call_id, session) if call_id else 0
    return ClaudeRecord(
        0, raw.time, session or raw.conversation(SESSION), [], shared_id, subagent, None, raw.name("parent_agent_id")
    )


def _subagent_completed(event: RawRecord) -> ClaudeRecord:
    record, target = _record(event), event.name("agent_type")
    if event.get("is_async") in (True, "true"):
        record.steps.append(Return(*event.place(record.session, ""), target))
    else:
        # Without tool details, only this names the agent that the result after it came from.
        record.finished_subagent = target
    return record


def _prompt(raw: RawRecord, digester: Digester) -> ClaudeRecord:
    record, text = _record(raw), raw.get("prompt") or raw.get("user_prompt")
    if not raw.get("agent_id") and (not isinstance(text, str) or is_typed(text)):
        digest = digester.prompt(text) if isinstance(text, str) and text not in WITHHELD else 0
        turn = UserTurn(*raw.place(record.session, MAIN_AGENT), digest)
        turn.time = raw.started or raw.time
        record.steps.append(turn)
    return record


def _agent(raw: RawRecord, record: ClaudeRecord) -> str:
    """Empty for a subagent whose type this record does not give."""
    name = raw.name("agent.name")
    if not name and (source := raw.name("query_source_safe")).startswith("agent."):
        name = source.rpartition(".")[2]
    if not (name or record.subagent) and (source := raw.name("query_source")).startswith("agent:"):
        name = source.rpartition(":")[2]
    return name or ("" if record.subagent else MAIN_AGENT)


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


def _command(raw: RawRecord) -> str | None:
    return _parameter(raw, "full_command") or None


def _parameter(raw: RawRecord, key: str) -> str:
    """An attribute of a span, which an event keeps in `tool_parameters`."""
    parameters = raw.parsed("tool_parameters")
    return name_of(parameters.get(key)) if isinstance(parameters, dict) else raw.name(key)
