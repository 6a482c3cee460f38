"""The third stage: trees that have grown in, steps out."""

from otel_receiver.spans.infer.inference import Inference

__all__ = ["Inference"]
