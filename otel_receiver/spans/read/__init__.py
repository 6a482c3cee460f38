"""The first stage: decoded spans in, records out. No text gets past it."""

from otel_receiver.spans.read.reader import SpanReader

__all__ = ["SpanReader"]
