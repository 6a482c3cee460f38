"""Turns spans into steps."""

from otel_receiver.spans.mapper import SpanMapper
from otel_receiver.spans.names import AttributeNames
from otel_receiver.spans.records import SpanBatch

__all__ = ["AttributeNames", "SpanBatch", "SpanMapper"]
