"""One small reader for each format that a tool exports. The first that recognises a record reads its file."""

from otel_receiver.files.exports.console import Console
from otel_receiver.files.exports.grafana import GrafanaFrames
from otel_receiver.files.exports.jaeger import Jaeger
from otel_receiver.files.exports.langfuse import Langfuse
from otel_receiver.files.exports.model import Export
from otel_receiver.files.exports.otlp import OtlpJson
from otel_receiver.files.exports.zipkin import Zipkin

__all__ = ["EXPORTS", "Export"]

EXPORTS: tuple[type[Export], ...] = (Console, OtlpJson, Jaeger, GrafanaFrames, Langfuse, Zipkin)
