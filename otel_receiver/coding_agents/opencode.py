"""opencode's spans: its own, which name only a tool, and the AI SDK's, which have usage and content."""

import re

from msgspec import Struct
from msgspec.structs import replace

from engine.bounded_map import BoundedMap
from engine.content.error_kinds import error_of
from engine.steps import Delegation, ModelCall, Step, ToolCall, UserTurn
from otel_receiver.coding_agents.program import MAX_SESSIONS, Joiner, Program, Reader
from otel_receiver.counts import Counts
from otel_receiver.coverage import ARGUMENTS, TOKENS
from otel_receiver.decode.keys import Keys
from otel_receiver.dialects.messages import announced_tools, parsed
from otel_receiver.observations.model import AgentRecord, Link
from otel_receiver.observations.raw_record import RawRecord, digest_of
from otel_receiver.programs.agents import MAIN_AGENT
from otel_receiver.programs.shell import has_failed
from otel_receiver.programs.values import object_of
from otel_receiver.scalars import amount_of, name_of

DIALECT = "opencode"

_REMEDY = "set experimental.openTelemetry to true in opencode.json, and let its traces through the pipeline"
_AGENT_TOOL = "task"
_PROMPTED = "SessionPrompt.createUserMessage"
"""It does not name its session. It is the role of its record too."""
_MODEL_CALLS = (
    "ai.streamText.doStream",
    "ai.generateText.doGenerate",
    "ai.generateObject.doGenerate",
    "ai.streamObject.doStream",
)
_SPANS = frozenset(("Tool.execute", "ai.toolCall", _PROMPTED, *_MODEL_CALLS))
_PARENT_HEADERS = ("ai.request.headers.x-parent-session-id", "ai.request.headers.x-opencode-parent-session-id")
_NOT_TYPED = (
    "<system-reminder>",
    "<task ",
    "Attached image(s) from tool result",
    "Attached media from tool result",
    "Continue if you have next steps",
    "Summarize the task tool output above",
    "The previous request exceeded",
)
# The fields of a log line are JSON but for `undefined`.
_CREATED = re.compile(r'"(id|parentID|agent)":"([^"\\]+)"')
_TYPE_IN_TITLE = re.compile(r'\(@([^()"]{1,100}) subagent\)"')
_TASK_WRAPPING = re.compile(r"\Atask_id: .*|</?task(?:_result|_metadata)?(?: [^<>]*)?>|ses_\w+")


class OpencodeReader(Reader):
    def event(self, event: RawRecord) -> AgentRecord | None:
        """The log line of a new session."""
        body = event.get("body")
        if not (isinstance(body, list) and isinstance(text := body[-1], str)):
            return None
        fields = {key: name_of(value) for key, value in reversed(_CREATED.findall(text))}
        if not (session := fields.get("id", "")).startswith("ses"):
            return None
        self._coverage.lacks(event.service, TOKENS, _REMEDY)
        parent, titled = fields.get("parentID", ""), _TYPE_IN_TITLE.search(text)
        subagent_type = (fields.get("agent") or name_of(titled and titled[1])) if parent else ""
        link = Link(session, parent, subagent_type)
        return AgentRecord(digest_of("created", session), DIALECT, event.time, session, [], link=link)

    def span(self, span: RawRecord) -> AgentRecord | None:
        session = span.id("session.id") or span.conversation("ai.telemetry.metadata.sessionId")
        record = AgentRecord(0, DIALECT, span.time, session, [])
        if span.kind == _PROMPTED:
            record.role, record.steps = _PROMPTED, [UserTurn(*span.place("", MAIN_AGENT))]
        elif span.kind in _MODEL_CALLS:
            if span.error is not None and "ai.response.finishReason" not in span.positions:
                return None
            record.steps = [*self._user_turn(span, session), call := self._model_call(span, session)]
            record.time, record.twin = call.time, digest_of("model")
            record.link = Link(session, next(filter(None, map(span.id, _PARENT_HEADERS)), ""))
        else:
            record.is_poorer = span.kind == "Tool.execute"
            call_id = span.id("tool.call_id" if record.is_poorer else "ai.toolCall.id")
            record.twin, record.has_call_id = digest_of(call_id, session), bool(call_id)
            self._tool_call(span, record)
        return record

    def _user_turn(self, span: RawRecord, session: str) -> list[Step]:
        """Calls on the side, such as for a title, are offered no tools."""
        if "ai.prompt.tools" not in span.positions or not (messages := span.text("ai.prompt.messages")):
            return []
        # The history may be long, and only its last message is of use.
        last = object_of(messages[max(messages.rfind('{"role":'), 0) : -1])
        if last.get("role") != "user":
            return []
        parts = last.get("content")
        text = object_of(parts[0]).get("text") if parts and isinstance(parts, list) else parts
        if not isinstance(text, str) or text.lstrip().startswith(_NOT_TYPED):
            return []
        return [UserTurn(*span.place(session, "", before=span.length), self._digester.prompt(text))]

    def _model_call(self, span: RawRecord, session: str) -> ModelCall:
        self._coverage.has(span.service, TOKENS)
        announced, duration = announced_tools(parsed(span.get("ai.response.toolCalls"))), span.length
        if announced:  # The span lasts until its tools have ended.
            duration = min(duration, (amount_of(span.get("ai.response.msToFirstChunk")) or 0) / 1000)
        words = span.text("ai.response.text") or span.text("ai.response.reasoning")
        has_answer = words or announced or "ai.response.text" in span.positions
        return ModelCall(
            *span.place(session, "", before=span.length - duration),
            model=span.name("ai.model.id"),
            input_tokens=span.count("ai.usage.inputTokens") or span.count("gen_ai.usage.input_tokens"),
            output_tokens=span.count("ai.usage.outputTokens") or span.count("gen_ai.usage.output_tokens"),
            cache_read_tokens=span.count("ai.usage.inputTokenDetails.cacheReadTokens")
            or span.count("ai.usage.cachedInputTokens"),
            cache_write_tokens=span.count("ai.usage.inputTokenDetails.cacheWriteTokens"),
            announced=tuple(map(name_of, announced)),
            said=self._digester.said(words or "") if has_answer and "ai.prompt.tools" in span.positions else None,
            duration=duration,
            provider=span.name("ai.model.provider"),
        )

    def _tool_call(self, span: RawRecord, record: AgentRecord) -> None:
        tool, given = span.name("ai.toolCall.name") or span.name("tool.name"), span.parsed("ai.toolCall.args")
        if given is None:
            self._coverage.lacks(span.service, ARGUMENTS, _REMEDY)
            self._coverage.lacks(span.service, TOKENS, _REMEDY)
        else:
            self._coverage.has(span.service, ARGUMENTS)
        result = span.text("ai.toolCall.result") or span.error or None
        fields = object_of(result)
        about, failed = object_of(fields.get("metadata")), span.error is not None or tool == "invalid"
        if isinstance(output := fields.get("output"), str):
            result = output
            failed |= has_failed(about.get("exit"), "" if output == "(no output)" else output)
        session, duration = record.session, span.length
        if tool != _AGENT_TOOL:
            content = self._digester.tool(given, result, failed=failed, scope=session, time=span.time)
            error = error_of(failed, content, result, exit_code=about.get("exit"))
            record.steps.append(ToolCall(*span.place(session, ""), tool, duration, failed, content, "", error))
            return
        asked, running = object_of(given), about.get("background") is True
        answer = None if running or result is None else _TASK_WRAPPING.sub("", result).strip()
        content = self._digester.call(asked.get("prompt"), answer, failed=failed, scope=session, time=span.time)
        where, target = span.place(session, "", before=duration), name_of(asked.get("subagent_type"))
        record.steps.append(
            Delegation(
                *where, target, True, running, duration, failed, content, error=error_of(failed, content, answer)
            )
        )
        record.resumes, record.never_returns = bool(asked.get("task_id")), running


class _Prompt(Struct, gc=False):
    untold: Step | None
    told_early: bool = False


class OpencodeJoiner(Joiner):
    """A user's turn is a new trace in which a message was made. Later messages in it may be the tasks of subagents.

    Its words come with the first model call, if at all, and that is reported only when its subagents have ended.
    """

    def __init__(self, counts: Counts) -> None:
        self._prompts: BoundedMap[str, _Prompt] = BoundedMap(MAX_SESSIONS, counts.count_eviction)

    def note(self, record: AgentRecord) -> bool:
        if record.role == _PROMPTED and (turn := record.steps[0]).trace not in self._prompts:
            self._prompts.put(turn.trace, _Prompt(turn))
        return record.role == _PROMPTED

    def complete(self, record: AgentRecord) -> None:
        if not (record.steps and (prompt := self._prompts.get(record.steps[0].trace))):
            return
        if type(record.steps[0]) is UserTurn:
            del record.steps[: prompt.told_early]
            prompt.untold, prompt.told_early = None, False
        elif prompt.untold and (record.is_poorer or record.subagent):
            record.steps.insert(0, replace(prompt.untold, conversation=record.session))
            prompt.untold, prompt.told_early = None, True


def _is_internal(keys: Keys) -> bool:
    """A plugin may add spans in a convention that the general rules know."""
    return "gen_ai.operation.name" not in keys and "openinference.span.kind" not in keys


PROGRAM = Program(
    name=DIALECT,
    senders=re.compile("opencode$"),
    prefix="opencode.",
    reader=OpencodeReader,
    joiner=OpencodeJoiner,
    events=("opencode.created",),
    reads_span=lambda name, _keys: name in _SPANS,
    is_internal=_is_internal,
    has_threads=True,
)
