"""Reads recorded telemetry, and follows transcripts as they grow."""

from otel_receiver.files.read import read_files
from otel_receiver.files.records import InputError
from otel_receiver.files.watch import Watcher

__all__ = ["InputError", "Watcher", "read_files"]
