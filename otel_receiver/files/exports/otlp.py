"""OTLP as the Collector, Tempo, Grafana, Jaeger's API v3 and protobuf's own JSON mapping write it."""

import re
from functools import cache, lru_cache

from otel_receiver.decode import DecodeError, Fields, decode_traces, fields_of
from otel_receiver.decode.otlp_protobuf import Request, RequestType
from otel_receiver.files.exports.model import Export, Telemetry, first_item
from otel_receiver.files.records import Record, leading_fields
from otel_receiver.logs.decode import decode_logs
from otel_receiver.receiver import Signal

_STANDARD = {"resourceSpans", "resourceLogs", "resourceMetrics"}
_OTHER = {"batches", "resource_spans", "resource_logs", "resource_metrics"}
_IN_A_BATCH = ("resource", "scopeSpans", "scope_spans", "instrumentationLibrarySpans")
_WRAPPERS = ("result", "trace")
_PARTIAL = (b'"PARTIAL"', b"1")
_OLD_NAMES = {
    b"batches": b"resourceSpans",
    b"instrumentationLibrary": b"scope",
    b"instrumentationLibrarySpans": b"scopeSpans",
    b"instrumentationLibraryLogs": b"scopeLogs",
    b"logs": b"logRecords",
}
# OTLP has no keys that a user chooses, and inside a string a quote is escaped, so these match only field names.
_OLD_KEY = re.compile(rb'"(%b)"(?=\s*:)' % b"|".join(_OLD_NAMES))
_SNAKE_OR_OLD_KEY = re.compile(rb'"([a-z]++_[a-z_]++|batches|logs)"(?=\s*:)')


class OtlpJson(Export):
    @staticmethod
    def recognises(fields: Fields) -> bool:
        if "batches" in fields:
            return not first_item(fields["batches"]).keys().isdisjoint(_IN_A_BATCH)
        inner = (leading_fields(bytes(fields[key])) for key in _WRAPPERS if key in fields)
        return bool(fields.keys() & (_STANDARD | _OTHER)) or any(map(OtlpJson.recognises, inner))

    def read(self, record: Record) -> Telemetry:
        text = record.whole()
        fields = fields_of(text)
        is_partial = "trace" in fields and bytes(fields.get("status", b"")) in _PARTIAL
        if wrapper := next((key for key in _WRAPPERS if key in fields), None):
            text = bytes(fields[wrapper])
            fields = fields_of(text)
        if fields and not fields.keys() & (_STANDARD | _OTHER):
            raise DecodeError("not OTLP/JSON")
        telemetry = _json(text, fields)
        if not (telemetry.spans or telemetry.logs):
            snake_case = b'_spans"' in text or b'_logs"' in text
            text = (_SNAKE_OR_OLD_KEY if snake_case else _OLD_KEY).sub(_renamed, text)
            telemetry = _json(text, fields_of(text))
        telemetry.request = not record.piece
        if is_partial:
            telemetry.loss = "Tempo gave only a part of the trace; raise its max_bytes_per_trace"
        return telemetry


class OtlpMessages(OtlpJson):
    """The messages of a binary file. They are protobuf, but for the Collector's JSON when it is compressed."""

    def read(self, record: Record) -> Telemetry:
        if record.whole().startswith(b"{"):
            return super().read(record)
        signal = signal_of(record.text)
        spans = decode_traces(record.text, "protobuf") if signal == "traces" else []
        return Telemetry(spans, decode_logs(record.text, "protobuf") if signal == "logs" else [], not record.piece)


def signal_of(request: bytes) -> Signal:
    """Nothing in a request names its signal, but the fields of its records have different wire types."""
    for record in Request(request, _any_signal()).bare_records():
        if record.start or (len(record.first), len(record.second)) == (16, 8):
            return "traces"
        return "metrics" if record.first else "logs"
    return "metrics"


@cache
def _any_signal() -> RequestType:
    return RequestType("trace or logs", {1: "bytes first", 2: "bytes second", 7: "fixed64 start"})


def _json(text: bytes, fields: Fields) -> Telemetry:
    spans = decode_traces(text, "json") if "resourceSpans" in fields else []
    return Telemetry(spans, decode_logs(text, "json") if "resourceLogs" in fields else [])


def _renamed(key: re.Match[bytes]) -> bytes:
    return _standard_key(key[1])


@lru_cache(maxsize=256)
def _standard_key(key: bytes) -> bytes:
    first, *rest = key.split(b"_")
    camel = first + b"".join(word.title() for word in rest)
    return b'"%b"' % _OLD_NAMES.get(camel, camel)
