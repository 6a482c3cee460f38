"""The Codex CLI's events."""

import re

from engine.content import Digester
from engine.steps import Delegation, ModelCall, Step, ToolCall, UserTurn
from otel_receiver.coverage import ARGUMENTS, Coverage
from otel_receiver.observations.raw_record import Place, RawRecord, digest_of
from otel_receiver.scalars import name_of

DIALECT = "codex"
CONVERSATION = "conversation.id"
USAGE_KEY = "codex.usage.total_tokens"
"""Marks a span that repeats the usage of an event, without its conversation or model."""

_CHUNK_ID = re.compile(r"\AChunk ID: \w+\n")


def id_of(event: RawRecord, digester: Digester) -> int:
    call_id = event.name("call_id")
    return digest_of(call_id, event.name(CONVERSATION)) if call_id else event.event_digest(digester)


class Codex:
    def __init__(self, digester: Digester, coverage: Coverage) -> None:
        self._digester = digester
        self._coverage = coverage

    def prompt(self, event: RawRecord) -> list[Step]:
        text = event.get("prompt")
        digest = self._digester.prompt(text) if isinstance(text, str) and text != "[REDACTED]" else 0
        return [UserTurn(*self._place(event), digest)]

    def stream_event(self, event: RawRecord) -> list[Step]:
        """A response is reported as completed twice, and once with its usage."""
        if "input_token_count" not in event.positions or event.get("event.kind") != "response.completed":
            return []
        return [
            ModelCall(
                *self._place(event),
                model=event.name("model"),
                input_tokens=event.count("input_token_count"),
                output_tokens=event.count("output_token_count"),
                cache_read_tokens=event.count("cached_token_count"),
                cache_write_tokens=event.count("cache_write_token_count"),
            )
        ]

    def tool_call(self, event: RawRecord) -> list[Step]:
        tool, failed, duration = event.name("tool_name"), event.failed, event.duration
        if tool == "spawn_agent" and isinstance(given := event.parsed("arguments"), dict):
            return [
                Delegation(
                    *self._place(event, before=duration),
                    target=name_of(given.get("agent_type")) or "subagent",
                    call=True,
                    duration=duration,
                    failed=failed,
                )
            ]
        arguments, output = event.get("arguments"), event.get("output")
        if isinstance(output, str):
            output = _CHUNK_ID.sub("", output)
        if arguments is None:
            self._coverage.lacks(event.service, ARGUMENTS, "let `arguments` and `output` through the pipeline")
        else:
            self._coverage.has(event.service, ARGUMENTS)
        content = self._digester.tool(
            arguments, output, failed=failed, scope=event.conversation(CONVERSATION), time=event.time
        )
        return [ToolCall(*self._place(event), tool, duration, failed, content)]

    def _place(self, event: RawRecord, before: float = 0.0) -> Place:
        self._coverage.saw(event.service, DIALECT)
        # Only tool results say which agent they are from, and each agent has its own conversation anyway.
        return event.place(event.conversation(CONVERSATION), "main", before=before)
