"""What a reader of an export is, and what it gives."""

from abc import ABC, abstractmethod

from msgspec import Raw, Struct

from otel_receiver.decode import Batch, Fields
from otel_receiver.files.records import Record, leading_fields
from otel_receiver.logs.decode import LogGroup


class Telemetry(Struct):
    spans: Batch = []
    logs: list[LogGroup] = []
    request: bool = False
    """A sender exported just this in one request."""


class Export(ABC):
    """One instance reads all files of its format."""

    @staticmethod
    @abstractmethod
    def recognises(fields: Fields) -> bool:
        """Whether a record with these fields shows the file's format. They may be only the first of a torn one."""

    @abstractmethod
    def read(self, record: Record) -> Telemetry:
        """Raises DecodeError."""

    def completed(self, spans: Batch) -> Batch:
        """Adds to the spans of a batch what only its other records said."""
        return spans


def first_item(array: Raw) -> Fields:
    return leading_fields(bytes(array).lstrip(b"[ \t\n"))
