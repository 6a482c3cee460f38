"""Tells a file's format from one of its records."""

from enum import Enum

from otel_receiver.decode import DecodeError, fields_of
from otel_receiver.sessions.programs import Transcripts, program_of


class Format(Enum):
    OTLP = "OTLP/JSON"
    JAEGER = "Jaeger's JSON"
    TIMELINE = "a loopsight timeline"


def format_of(text: bytes) -> Format | type[Transcripts] | None:
    """None for a JSON object of no known format. Raises DecodeError for anything else."""
    if not text.lstrip().startswith((b"{", b"\xef\xbb\xbf")):
        raise DecodeError("not a JSON object")
    fields = fields_of(text)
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
    return program_of(fields)
