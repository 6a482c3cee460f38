"""Tells a file's format from one of its records."""

from collections.abc import Mapping
from enum import Enum
from pathlib import PurePath
from typing import Any, Protocol

from msgspec import Raw

from engine.content import Digester
from engine.steps import Step, clip
from otel_receiver.counts import Counts
from otel_receiver.decode import DecodeError
from otel_receiver.files.claude_code import ClaudeCodeTranscripts
from otel_receiver.files.openclaw import OpenClawTranscripts
from otel_receiver.files.records import parse
from otel_receiver.files.threads import Source, Threads

Fields = Mapping[str, Raw]


class Format(Enum):
    OTLP = "OTLP/JSON"
    JAEGER = "Jaeger's JSON"
    CLAUDE_CODE = "a Claude Code transcript"
    OPENCLAW = "an OpenClaw transcript"
    TIMELINE = "a loopsight timeline"


class Transcripts(Protocol):
    """Reads all transcripts of one program. Parsing is a step apart, so that files can be merged by time."""

    dialect: str
    service: str
    threads: Threads

    def parse(self, text: bytes, source: Source) -> tuple[float, Any] | None: ...
    def identity(self, time: float, entry: Any, source: Source) -> int | None:
        """The same for an entry and its copies, in any process. None if they cannot be told from new entries."""

    def steps(self, time: float, entry: Any, source: Source) -> list[Step]: ...


def transcript_readers(counts: Counts, secret: bytes) -> dict[Format, Transcripts]:
    return {
        Format.CLAUDE_CODE: ClaudeCodeTranscripts(counts, Digester(secret)),
        Format.OPENCLAW: OpenClawTranscripts(counts, Digester(secret)),
    }


def source_of(path: PurePath) -> Source:
    """OpenClaw keeps a session at agents/AGENT/sessions/ID.jsonl."""
    agent = path.parts[-3] if path.parent.name == "sessions" and path.parts[-4:-3] == ("agents",) else "main"
    return Source(_printable(path.name.partition(".json")[0]), _printable(agent))


def _printable(name: str) -> str:
    return clip(name.encode(errors="replace").decode())


def fields_of(text: bytes) -> Fields:
    return parse(text, dict[str, Raw])


def format_of(text: bytes) -> Format | None:
    """None for a JSON object of no known format. Raises DecodeError for anything else."""
    if not text.lstrip().startswith((b"{", b"\xef\xbb\xbf")):
        raise DecodeError("not a JSON object")
    fields = fields_of(text)
    kind = bytes(fields.get("type", b""))
    if fields.keys() & {"resourceSpans", "resourceLogs", "resourceMetrics"}:
        return Format.OTLP
    if fields.keys() & {"resource_spans", "resource_logs"}:
        raise DecodeError("OTLP/JSON needs keys in lowerCamelCase, such as resourceSpans")
    if b'"resourceSpans"' in bytes(memoryview(fields.get("result", b""))[:64]):
        return Format.OTLP
    if fields.keys() >= {"ts", "event", "data"}:
        return Format.TIMELINE
    if "spans" in fields and fields.keys() & {"traceID", "processes"}:
        return Format.JAEGER
    if "data" in fields and (fields.keys() >= {"total", "errors"} or b'"spanID"' in text):
        return Format.JAEGER
    if kind in (b'"user"', b'"assistant"') and "message" in fields:
        return Format.CLAUDE_CODE
    if (kind == b'"session"' and "id" in fields) or (kind == b'"message"' and "message" in fields):
        return Format.OPENCLAW
    return None
