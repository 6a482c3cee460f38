"""Reads recorded telemetry."""

from otel_receiver.files.read import read_files
from otel_receiver.files.records import InputError

__all__ = ["InputError", "read_files"]
