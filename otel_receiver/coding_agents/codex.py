"""The Codex CLI's events. Its spans repeat some of them as span events, without their text."""

import re
from collections import deque

from msgspec.structs import replace

from engine.bounded_map import BoundedMap
from engine.content.error_kinds import error_of
from engine.steps import Content, Delegation, ModelCall, Return, Step, ToolCall, UserTurn
from otel_receiver.coding_agents.program import MAX_SESSIONS, Joiner, Program, Reader
from otel_receiver.counts import Counts
from otel_receiver.coverage import ARGUMENTS
from otel_receiver.decode.keys import Keys
from otel_receiver.observations.model import AgentRecord, Link
from otel_receiver.observations.raw_record import RawRecord, digest_of
from otel_receiver.programs import codex
from otel_receiver.programs.agents import UNNAMED_SUBAGENT
from otel_receiver.programs.values import object_of
from otel_receiver.scalars import name_of

THREAD = "conversation.id"

_USAGE_KEY = "codex.usage.total_tokens"
"""Marks a span that has a response's usage, without its thread or its model."""
_SAMPLING = "codex.sampling"
"""It names the thread, and ends just after that span."""
_SPANS_WITH_EVENTS = (
    "session_init",
    "session_task.turn",
    "run_hooks_and_record",
    "dispatch_tool_call",
    "endpoint_session",
)
_RECENT_RESPONSES = 512
_SAME_MOMENT_SECONDS = 0.05

_SETTINGS = "settings"
"""Its step holds the thread's model and provider."""
_RESPONDED = "responded"
_INNER, _SCRIPT = "inner", "script"


class CodexReader(Reader):
    def event(self, event: RawRecord) -> AgentRecord | None:
        if event.kind == "codex.tool_result":
            record = self._tool_call(event)
            # Some providers give every call the same id.
            if record and event.dated and (call_id := event.id("call_id")):
                record.id = digest_of(call_id, record.session, str(event.time))
            return record
        if event.kind == "codex.user_prompt":
            return self._prompt(event)
        if event.kind == "codex.conversation_starts":
            return _settings(event)
        if event.kind == "codex.agent_communication":
            return _communication(event)
        # A response is reported as completed twice, and once with its usage.
        if "input_token_count" not in event.positions or event.get("event.kind") != "response.completed":
            return None
        call = ModelCall(
            *event.place(event.conversation(THREAD), ""),
            model=event.name("model"),
            input_tokens=event.count("input_token_count"),
            output_tokens=event.count("output_token_count"),
            cache_read_tokens=event.count("cached_token_count"),
            cache_write_tokens=event.count("cache_write_token_count"),
        )
        return _record(call)

    def span(self, span: RawRecord) -> AgentRecord | None:
        if _USAGE_KEY in span.positions:
            call = ModelCall(
                *span.place("", ""),
                input_tokens=span.count("gen_ai.usage.input_tokens"),
                output_tokens=span.count("gen_ai.usage.output_tokens"),
                cache_read_tokens=span.count("gen_ai.usage.cache_read.input_tokens"),
                cache_write_tokens=span.count("gen_ai.usage.cache_write.input_tokens"),
            )
            record: AgentRecord | None = _record(call)
        elif span.kind == _SAMPLING:
            record = _record(ModelCall(*span.place(span.id(THREAD), "")), _RESPONDED)
        else:
            record = self._span_events({event.kind: event for event in span.events()})
        if record:
            record.is_poorer = True
        return record

    def _span_events(self, events: dict[str, RawRecord]) -> AgentRecord | None:
        if event := events.get("codex.tool_result"):
            record = self._tool_call(event)
            if record and (spawned := events.get("codex.multi_agent.spawned")):
                record.link = Link(spawned.id("child_thread_id"), record.session)
            return record
        if event := events.get("codex.user_prompt"):
            return self._prompt(event)
        if event := events.get("codex.conversation_starts") or events.get("codex.api_request"):
            return _settings(event)
        if (event := events.get("codex.multi_agent.turn.lifecycle")) and event.get("status") != "started":
            return _record(Return(*event.place(event.conversation(THREAD), "")))
        return None

    def _prompt(self, event: RawRecord) -> AgentRecord | None:
        if (text := event.text("prompt")) and not codex.is_typed(text):
            return None
        record = _record(
            UserTurn(*event.place(event.conversation(THREAD), ""), self._digester.prompt(text) if text else 0)
        )
        # In older versions a subagent gets its task so too, and then the result of its spawn overrules this.
        record.link = Link(record.session)
        return record

    def _tool_call(self, event: RawRecord) -> AgentRecord | None:
        tool, thread = event.name("tool_name"), event.conversation(THREAD)
        arguments, output = event.text("arguments"), event.text("output")
        if arguments is None:
            remedy = "set [otel.exporter] in config.toml, and let `arguments` and `output` through the pipeline"
            self._coverage.lacks(event.service, ARGUMENTS, remedy)
        else:
            self._coverage.has(event.service, ARGUMENTS)
        if tool == codex.SPAWN_TOOL or tool in codex.FOLLOW_UP_TOOLS:
            return self._agent_call(event, tool, thread, arguments, output)
        result = codex.result_of(output or "")
        if tool == codex.SCRIPT_TOOL and result.running:
            return None
        failed, is_script = event.failed or result.failed, tool == codex.SCRIPT_TOOL
        tool = codex.tool_of(tool, arguments)
        content = self._digester.tool(
            codex.arguments_of(arguments), output and result.text, failed=failed, scope=thread, time=event.time
        )
        if content is None and (size := event.count("output_length")):
            content = Content(arguments_size=event.count("arguments_length"), result_size=size)
        error = error_of(failed, content, result.text, exit_code=result.exit_code)
        record = _record(ToolCall(*event.place(thread, ""), tool, event.duration, failed, content, "", error))
        if is_script:  # Its span does not show what it calls.
            record.twin = _twin(ToolCall, codex.SCRIPT_TOOL)
        if event.get("agent_name") == "/root":
            record.link = Link(thread)
        if tool == codex.WAIT_TOOL and not is_script:
            # Older versions tell only here that subagents have ended.
            record.awaits_subagents, ended = True, object_of(object_of(output).get("status"))
            record.steps[:0] = [Return(*event.place(thread, ""), UNNAMED_SUBAGENT) for _ in ended]
        if event.id("call_id").startswith(codex.INNER_CALL):
            record.role = _INNER
        elif is_script or tool == codex.SCRIPT_WAIT_TOOL:
            record.role = _SCRIPT
        return record

    def _agent_call(
        self, event: RawRecord, tool: str, thread: str, arguments: str | None, output: str | None
    ) -> AgentRecord:
        """Either kind of call gives the work and returns at once."""
        failed, resumes, receipt = event.failed, tool != codex.SPAWN_TOOL, object_of(output)
        if resumes:
            target, (alias, task) = "", codex.follow_up_of(arguments)
        else:
            target, task = codex.subagent_of(arguments)
            alias = name_of(receipt.get("agent_id") or receipt.get("task_name"))
        call = Delegation(
            *event.place(thread, "", before=event.duration),
            target=target,
            call=True,
            running=not failed,
            failed=failed,
            content=self._digester.call(task, output if failed else None, failed=failed),
        )
        record = _record(call)
        record.resumes, record.alias = resumes, self._digester.asked(alias.rpartition("/")[2]).digest
        if child := name_of(receipt.get("agent_id")):
            record.link = Link(child, thread)
        return record


def _record(step: Step, role: str = "") -> AgentRecord:
    twin = _twin(type(step), step.tool if type(step) is ToolCall else "")
    return AgentRecord(0, codex.DIALECT, step.time, step.conversation, [step], twin, role=role)


def _twin(kind: type[Step], tool: str) -> int:
    """An event and its span share no id that both always state."""
    return digest_of(kind.__name__, tool)


def _settings(event: RawRecord) -> AgentRecord:
    where = event.place(event.conversation(THREAD), "")
    return _record(ModelCall(*where, event.name("model"), provider=event.name("provider_name")), _SETTINGS)


def _communication(event: RawRecord) -> AgentRecord | None:
    sender, receiver, kind = event.id("sender_thread_id"), event.id("receiver_thread_id"), event.get("kind")
    if not (sender and receiver):
        return None
    if kind == "spawn":
        return AgentRecord(0, codex.DIALECT, event.time, sender, [], link=Link(receiver, sender))
    # The answer itself is withheld.
    return _record(Return(*event.place(sender, ""))) if kind == "result" else None


class CodexJoiner(Joiner):
    def __init__(self, counts: Counts) -> None:
        self._settings: BoundedMap[str, tuple[str, str]] = BoundedMap(MAX_SESSIONS, counts.count_eviction)
        self._responses: BoundedMap[str, deque[tuple[float, str]]] = BoundedMap(MAX_SESSIONS, counts.count_eviction)
        """For each trace: when its latest responses ended, and in which threads."""
        self._with_inner_calls: BoundedMap[str, bool] = BoundedMap(MAX_SESSIONS, counts.count_eviction)
        self._patience: BoundedMap[str, codex.Patience] = BoundedMap(MAX_SESSIONS, counts.count_eviction)

    def note(self, record: AgentRecord) -> bool:
        if record.role not in (_SETTINGS, _RESPONDED) or type(step := record.steps[0]) is not ModelCall:
            return False
        if record.role == _SETTINGS:
            _, provider = self._settings.get(record.session, ("", ""))
            self._settings.put(record.session, (step.model, step.provider or provider))
        else:
            responses = self._responses.get(step.trace) or deque(maxlen=_RECENT_RESPONSES)
            responses.append((step.time, record.session))
            self._responses.put(step.trace, responses, len(responses))
        return True

    def locate(self, record: AgentRecord) -> None:
        call = record.steps[0]
        gaps = [(abs(ended - call.time), thread) for ended, thread in self._responses.get(call.trace, ())]
        if gaps and (nearest := min(gaps))[0] < _SAME_MOMENT_SECONDS:
            record.session = call.conversation = nearest[1]

    def complete(self, record: AgentRecord) -> None:
        thread, step = record.subagent or record.session, record.steps[-1] if record.steps else None
        if type(step) is ModelCall and (settings := self._settings.get(thread)):
            model, step.provider = self._settings.put(thread, settings)
            step.model = step.model or model
        elif record.role == _INNER:
            self._with_inner_calls.put(thread, True)
        elif record.role == _SCRIPT and self._with_inner_calls.discard(thread):
            # A script counts only where none of its calls does, as when it cannot be parsed.
            record.steps.clear()
            return
        if type(step) is ToolCall and step.tool in codex.WAITS:
            patience = self._patience.put(thread, self._patience.get(thread) or codex.Patience())
            if patience.is_waiting(step.tool, step.time) and not step.failed:
                step.content = replace(step.content, moved=True) if step.content and step.content.arguments else None
        elif isinstance(step, ToolCall | Delegation | UserTurn):
            self._patience.discard(thread)


def _reads_span(name: str, keys: Keys) -> bool:
    return name == _SAMPLING or name.startswith(_SPANS_WITH_EVENTS) or _USAGE_KEY in keys


PROGRAM = Program(
    name=codex.DIALECT,
    senders=re.compile("codex"),
    prefix="codex.",
    reader=CodexReader,
    joiner=CodexJoiner,
    events=tuple(
        f"codex.{name}"
        for name in "conversation_starts user_prompt sse_event websocket_event tool_result agent_communication".split()
    ),
    reads_span=_reads_span,
    # Rust's tracing gives every span this attribute.
    is_internal=lambda keys: "busy_ns" in keys,
    has_threads=True,
    has_thin_spans=True,
)
