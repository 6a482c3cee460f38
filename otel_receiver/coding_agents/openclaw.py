"""OpenClaw's spans. A run is a trace, but a command's exit code and a turn's usage may come in traces of their own."""

import re
from collections import deque

from msgspec import Struct
from msgspec.structs import replace

from engine.bounded_map import BoundedMap
from engine.content.error_kinds import error_of
from engine.steps import Content, Delegation, ModelCall, RunEnd, Step, ToolCall
from otel_receiver.coding_agents.program import MAX_SESSIONS, Joiner, Program, Reader
from otel_receiver.counts import Counts
from otel_receiver.coverage import ARGUMENTS, TOKENS
from otel_receiver.decode.keys import Keys
from otel_receiver.dialects.messages import parsed
from otel_receiver.dialects.own_words import own_words
from otel_receiver.observations.model import AgentRecord
from otel_receiver.observations.raw_record import Place, RawRecord
from otel_receiver.programs import openclaw
from otel_receiver.programs.agents import MAIN_AGENT
from otel_receiver.programs.values import object_of

DIALECT = "openclaw"

_EXEC, _TOOL, _CALL, _TOTAL, _RUN = _SPANS = tuple(
    f"openclaw.{name}" for name in ("exec", "tool.execution", "model.call", "model.usage", "run")
)
"""Each is the role of its record too."""
_TOKENS = tuple(f"openclaw.tokens.{kind}" for kind in ("input", "output", "cache_read", "cache_write"))
_MAX_UNSIZED = 64
_RECENT = 256
_SAME_MOMENT_SECONDS = 0.25


class OpenClawReader(Reader):
    def span(self, span: RawRecord) -> AgentRecord | None:
        session = span.id("gen_ai.conversation.id") or span.conversation("openclaw.sessionId")
        # The newest conventions name a model call's span after its model.
        role = span.kind if span.kind in _SPANS else _CALL
        where, size = span.place(session, span.name("openclaw.agent") or MAIN_AGENT), 0
        step: Step
        if role == _TOOL:
            step = self._tool_call(span, where)
        elif role == _EXEC:
            exit_code = span.get("openclaw.exec.exit_code")
            failed = exit_code not in (0, "0", None) or span.error is not None
            error = error_of(failed, None, span.error, exit_code=exit_code)
            step, size = (
                ToolCall(*where, "", span.length, failed, error=error),
                span.count("openclaw.exec.command_length"),
            )
        elif role == _CALL:
            step, size = self._model_call(span, where), span.count("openclaw.model_call.request_bytes")
        elif role == _TOTAL:
            step = self._total(span, where)
        else:
            step = RunEnd(*where)
        record = AgentRecord(0, DIALECT, span.time, session, [step], never_returns=True, role=role, size=size)
        record.resumes = type(step) is Delegation and not step.running
        if type(step) is ModelCall and span.get("openclaw.model_call.observation_unit") == "turn":
            step.summed, record.size = True, 0
        return record

    def _model_call(self, span: RawRecord, where: Place) -> ModelCall:
        if "gen_ai.usage.input_tokens" in span.positions:
            self._coverage.has(span.service, TOKENS)
        else:
            self._coverage.lacks(span.service, TOKENS, "update OpenClaw: older versions report only chat turns' usage")
        answer = span.get("gen_ai.output.messages") or span.get("openclaw.content.output_messages")
        words = own_words(parsed(answer), answer)
        return ModelCall(
            *where,
            model=span.name("gen_ai.request.model") or span.name("openclaw.model"),
            input_tokens=span.count("gen_ai.usage.input_tokens"),
            output_tokens=span.count("gen_ai.usage.output_tokens"),
            cache_read_tokens=span.count("gen_ai.usage.cache_read.input_tokens"),
            cache_write_tokens=span.count("gen_ai.usage.cache_creation.input_tokens")
            or span.count("gen_ai.usage.cache_write.input_tokens"),
            said=None if words is None else self._digester.said(words),
            duration=span.length,
            provider=_provider(span),
        )

    def _total(self, span: RawRecord, where: Place) -> ModelCall:
        self._coverage.has(span.service, TOKENS)
        fresh, output, read, written = map(span.count, _TOKENS)
        return ModelCall(
            *where,
            model=span.name("openclaw.model") or span.name("gen_ai.request.model"),
            input_tokens=fresh + read + written,
            output_tokens=output,
            cache_read_tokens=read,
            cache_write_tokens=written,
            duration=span.length,
            provider=_provider(span),
            summed=True,
        )

    def _tool_call(self, span: RawRecord, where: Place) -> Step:
        tool = span.name("gen_ai.tool.name") or span.name("openclaw.toolName")
        given = span.text("gen_ai.tool.call.arguments") or span.text("openclaw.content.tool_input")
        result, failed, exit_code = _result_of(
            span.text("gen_ai.tool.call.result") or span.text("openclaw.content.tool_output")
        )
        failed |= span.error is not None or span.get("openclaw.outcome") == "blocked"
        if given is None:
            remedy = "set diagnostics.otel.captureContent to true, and update OpenClaw if it still exports none"
            self._coverage.lacks(span.service, ARGUMENTS, remedy)
        else:
            self._coverage.has(span.service, ARGUMENTS)
        if tool in openclaw.AGENT_TOOLS:
            (target, task), receipt = openclaw.subagent_of(given), object_of(result)
            failed |= openclaw.is_failure("", receipt.get("status"), None)
            running = tool == openclaw.SPAWN_TOOL and not failed
            return Delegation(
                span.time - span.length,
                *where[1:],
                target=target,
                call=True,
                running=running,
                duration=0.0 if running else span.length,
                failed=failed,
                content=self._digester.call(task, result if failed else receipt.get("reply"), failed=failed),
            )
        content = self._digester.tool(given, result, failed=failed, scope=span.trace, time=span.time)
        error = error_of(failed, content, result or span.error, stated=span.get("error.type"), exit_code=exit_code)
        return ToolCall(*where, tool, span.length, failed, content, "", error)


def _provider(span: RawRecord) -> str:
    return span.name("openclaw.provider") or span.name("gen_ai.provider.name") or span.name("gen_ai.system")


def _result_of(output: str | None) -> tuple[str | None, bool, object]:
    """Its text without the details, which differ on every call, whether those say that it failed, and any exit code."""
    fields = object_of(output)
    if not isinstance(blocks := fields.get("content"), list):
        return output, False, None
    text = "\n".join(str(object_of(block).get("text", block)) for block in blocks)
    details = object_of(fields.get("details"))
    exit_code = details.get("exitCode")
    failed = openclaw.is_failure(str(details.get("aggregated", text)), details.get("status"), exit_code)
    return text, failed or fields.get("isError") is True, exit_code


class _Run(Struct, gc=False):
    calls: int = 0
    has_usage: bool = False
    request_bytes: int = 0
    """Of its latest model call, if that stated no usage."""
    unsized: list[ToolCall] = []
    """Calls without content, kept back until the next request shows how much they added to the prompt."""


class OpenClawJoiner(Joiner):
    """Early versions send only a turn's usage, later ones each call too, and current ones each call's usage."""

    def __init__(self, counts: Counts) -> None:
        self._runs: BoundedMap[str, _Run] = BoundedMap(MAX_SESSIONS, counts.count_eviction)
        self._recent: BoundedMap[tuple[str, str], deque[AgentRecord]] = BoundedMap(MAX_SESSIONS, counts.count_eviction)
        """By service and role: the commands that no tool call has claimed, and the runs that no total has."""

    def note(self, record: AgentRecord) -> bool:
        step = record.steps[0]
        if record.role == _CALL and type(step) is ModelCall:
            run = self._run(record.session)
            run.calls, run.has_usage = run.calls + 1, run.has_usage or step.input_tokens > 0
        elif record.role == _EXEC:
            self._remember(record)
        return record.role == _EXEC

    def complete(self, record: AgentRecord) -> None:
        step = record.steps[0]
        if record.role == _TOTAL and type(step) is ModelCall:
            record.steps = self._uncounted(step)
        elif type(step) is ToolCall:
            self._tool_call(record, step)
        elif type(step) is ModelCall:
            run = self._run(record.session)
            growth = record.size - run.request_bytes if record.size else 0
            run.request_bytes = 0 if run.has_usage else record.size
            record.steps[:0] = _sized(run, growth)
        elif type(step) is RunEnd:
            self._remember(replace(record, steps=[step]))
            record.steps[:0] = _sized(self._run(record.session), 0)

    def flush(self) -> list[Step]:
        return [step for run in self._runs.values() for step in _sized(run, 0)]

    def _tool_call(self, record: AgentRecord, call: ToolCall) -> None:
        margin = min(call.duration, _SAME_MOMENT_SECONDS)
        command = self._claim(_EXEC, call, margin) if call.tool in ("exec", "bash") else None
        if call.content and call.content.result:
            return
        if command is not None and type(ran := command.steps[0]) is ToolCall and ran.failed:
            call.failed, call.error = True, ran.error or call.error
        run = self._run(record.session)
        if call.content is None and run.request_bytes and len(run.unsized) < _MAX_UNSIZED:
            call.content = Content(arguments_size=command.size) if command else None
            run.unsized.append(call)
            record.steps = []

    def _uncounted(self, total: ModelCall) -> list[Step]:
        """What the turn's own model calls have not told."""
        # Some versions put the total in a trace of its own, with no session id. Its run has only just ended.
        if total.conversation not in self._runs and (ended := self._claim(_RUN, total, total.duration)):
            total.conversation = ended.session
        total.duration, run = 0.0, self._runs.get(total.conversation)
        if run and run.calls:
            total.calls = 0
            return [] if run.has_usage else [total]
        return [total]

    def _remember(self, record: AgentRecord) -> None:
        key = record.steps[0].service, record.role
        recent = self._recent.get(key) or deque(maxlen=_RECENT)
        recent.append(record)
        self._recent.put(key, recent, len(recent))

    def _claim(self, role: str, step: Step, within: float) -> AgentRecord | None:
        """The one that ended last before the step did, and at most so many seconds before."""
        recent = self._recent.get((step.service, role), deque())
        found = [at for at, each in enumerate(recent) if -0.002 <= step.time - each.time <= within]
        if not found:
            return None
        record = recent[at := max(found, key=lambda at: recent[at].time)]
        del recent[at]
        return record

    def _run(self, session: str) -> _Run:
        return self._runs.put(session, self._runs.get(session) or _Run())


def _sized(run: _Run, growth: int) -> list[Step]:
    """Calls that ran side by side have one size between them. That of an error says no more than the failure does."""
    calls, run.unsized = run.unsized, []
    if calls and growth > 0 and not (last := calls[-1]).failed:
        last.content = replace(last.content or Content(), result_size=growth)
    return list(calls)


def _reads_span(name: str, keys: Keys) -> bool:
    return name in _SPANS or ("openclaw.model" in keys and "gen_ai.request.model" in keys)


PROGRAM = Program(
    name=DIALECT,
    senders=re.compile("openclaw"),
    prefix="openclaw.",
    reader=OpenClawReader,
    joiner=OpenClawJoiner,
    reads_span=_reads_span,
    is_internal=lambda _keys: False,
)
