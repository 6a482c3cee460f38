"""Gemini CLI's events. Its spans and its GenAI events repeat them, without thought and cached tokens."""

import re

from msgspec.structs import replace

from engine.content.error_kinds import error_of
from engine.steps import Content, Delegation, ModelCall, Step, ToolCall, UserTurn, known_at
from otel_receiver.coding_agents.program import Program, Reader
from otel_receiver.coverage import ARGUMENTS, TOKENS
from otel_receiver.observations.model import AgentRecord, Link
from otel_receiver.observations.raw_record import RawRecord, digest_of
from otel_receiver.programs import gemini, shell
from otel_receiver.programs.values import object_of
from otel_receiver.scalars import name_of

SESSION = "session.id"

_SPAN_SESSION = "gen_ai.conversation.id"
_SUBAGENTS_PROMPT = re.compile(r"(.*[^#])#\d+")
"""Its id and the number of its turn. The main agent's prompt ids have a row of `#`, or none."""
_LOGS_REMEDY = "let its logs through the pipeline as well as its traces"


class GeminiReader(Reader):
    def event(self, event: RawRecord) -> AgentRecord | None:
        session = event.conversation(SESSION)
        if event.kind == "gemini_cli.api_response":
            return _record(self._model_call(event, session), event.name("prompt_id"))
        if event.kind == "gemini_cli.tool_call":
            return _record(self._tool_call(event, session), event.name("prompt_id"))
        if event.kind == "gemini_cli.agent.start":
            link = Link(event.name("agent_id"), subagent_type=event.name("agent_name"))
            return AgentRecord(0, gemini.DIALECT, event.time, session, [], link=link)
        if (text := event.text("prompt")) and not gemini.is_typed(text):
            return None
        return _record(UserTurn(*event.place(session, ""), self._digester.prompt(text) if text else 0), "")

    def span(self, span: RawRecord) -> AgentRecord | None:
        session = span.conversation(_SPAN_SESSION)
        if span.kind == "tool_call":
            request = object_of(span.get("gen_ai.input.messages"))
            record = _record(self._tool_span(span, session, request.get("args")), name_of(request.get("prompt_id")))
        elif span.error is None:
            self._coverage.lacks(span.service, TOKENS, _LOGS_REMEDY)
            call = ModelCall(
                *span.place(session, ""),
                model=span.name("gen_ai.request.model"),
                input_tokens=span.count("gen_ai.usage.input_tokens"),
                output_tokens=span.count("gen_ai.usage.output_tokens"),
                said=self._said(span.parsed("gen_ai.output.messages")),
                duration=span.length,
            )
            record = _record(call, span.name("gen_ai.prompt.name"))
        else:
            return None
        record.is_poorer = True
        return record

    def _model_call(self, event: RawRecord, session: str) -> ModelCall:
        self._coverage.has(event.service, TOKENS)
        kinds = ("input", "tool", "output", "thoughts", "total")
        prompt, output = gemini.tokens_of(*(event.count(f"{kind}_token_count") for kind in kinds))
        is_aside = event.name("role").startswith("utility")
        return ModelCall(
            *event.place(session, ""),
            model=event.name("model"),
            input_tokens=prompt,
            output_tokens=output,
            cache_read_tokens=event.count("cached_content_token_count"),
            said=None if is_aside else self._said(_contents(event.parsed("response_text"))),
            duration=event.duration,
            # As its GenAI events name it.
            provider="gcp.vertex_ai" if event.get("auth_type") == "vertex-ai" else "gcp.gen_ai",
        )

    def _said(self, contents: object) -> bytes | None:
        """An answer comes in the pieces in which it was streamed."""
        if not (contents and isinstance(contents, list)):
            return None
        parts = [part for content in contents for part in _objects(object_of(content).get("parts"))]
        texts = [(bool(part.get("thought")), text) for part in parts if isinstance(text := part.get("text"), str)]
        visible = "".join(text for is_thought, text in texts if not is_thought)
        return self._digester.said(visible.strip() or "".join(text for _, text in texts))

    def _tool_call(self, event: RawRecord, session: str) -> Step:
        tool, given, error = event.name("function_name"), event.parsed("function_args"), event.text("error")
        # A person who turns a call down is watching, and that is no failure.
        failed = event.failed and event.get("decision") != "reject"
        failed |= shell.has_failed(exit_code := object_of(event.get("metadata")).get("exitCode"))
        if given is None:
            self._coverage.lacks(event.service, ARGUMENTS, "set telemetry.logPrompts to true in settings.json")
        step = self._step(event, session, tool, given, error if failed else None, failed, event.duration)
        step.error = error_of(failed, None, error, stated=event.get("error_type"), exit_code=exit_code)
        if type(step) is ToolCall and not (step.content and step.content.result):
            step.content = replace(step.content or Content(), result_size=event.count("content_length"))
            step.content = None if step.content == Content() else step.content
        return step

    def _tool_span(self, span: RawRecord, session: str, given: object) -> Step:
        tool, outcome = span.name("gen_ai.tool.name"), object_of(span.get("gen_ai.output.messages"))
        failed, result = span.error is not None or outcome.get("status") == "error", None
        exit_code = 0
        for part in _objects(object_of(outcome.get("response")).get("responseParts")):
            response = object_of(object_of(part.get("functionResponse")).get("response"))
            if isinstance(text := response.get("error") or response.get("output"), str):
                result, has_failed, exit_code = gemini.result_of(tool, text)
                failed |= has_failed
        if given is None:
            self._coverage.lacks(span.service, ARGUMENTS, _LOGS_REMEDY)
        step = self._step(span, session, tool, given, result, failed, span.length)
        step.error = error_of(failed, step.content, result or span.error, exit_code=exit_code)
        return step

    def _step(
        self, raw: RawRecord, session: str, tool: str, given: object, result: str | None, failed: bool, duration: float
    ) -> ToolCall | Delegation:
        if given is not None:
            self._coverage.has(raw.service, ARGUMENTS)
        if gemini.is_agent_tool(tool):
            target, task = gemini.subagent_of(tool, given)
            content = self._digester.call(task, result, failed=failed)
            where = raw.place(session, "", before=duration)
            return Delegation(*where, target, call=True, duration=duration, failed=failed, content=content)
        arguments = gemini.arguments_of(tool, given)
        content = self._digester.tool(arguments, result, failed=failed, scope=session, time=raw.time)
        return ToolCall(*raw.place(session, ""), tool, duration, failed, content)


def _record(step: Step, prompt_id: str) -> AgentRecord:
    subagent = found[1] if (found := _SUBAGENTS_PROMPT.fullmatch(prompt_id)) else ""
    # An event has no id of its call, and a tool's span does not always say whose it is.
    twin = digest_of(
        type(step).__name__, step.tool if type(step) is ToolCall else subagent if type(step) is ModelCall else ""
    )
    return AgentRecord(0, gemini.DIALECT, known_at(step), step.conversation, [step], twin, subagent=subagent)


def _contents(response: object) -> list[object]:
    chunks = _objects(response if isinstance(response, list) else [response])
    return [candidate.get("content") for chunk in chunks for candidate in _objects(chunk.get("candidates"))[:1]]


def _objects(items: object) -> list[dict[str, object]]:
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


PROGRAM = Program(
    name=gemini.DIALECT,
    senders=re.compile("gemini-cli$"),
    prefix="gemini_cli.",
    reader=GeminiReader,
    events=tuple(f"gemini_cli.{name}" for name in ("user_prompt", "api_response", "tool_call", "agent.start")),
    reads_span=lambda name, _keys: name in ("llm_call", "tool_call"),
    is_internal=lambda _keys: True,
    repeats_inference=True,
    has_thin_spans=True,
)
