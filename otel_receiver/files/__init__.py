"""Reads recorded telemetry."""

from otel_receiver.files.outcome import InputError, Outcome, Skip
from otel_receiver.files.read import read_files

__all__ = ["InputError", "Outcome", "Skip", "read_files"]
