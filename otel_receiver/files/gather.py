"""Joins small pieces of an export into batches, since spans are put in order of time only within a batch."""

from otel_receiver.files.exports.model import Export, Telemetry
from otel_receiver.receiver import Receiver

MAX_GATHERED_BYTES = 8 << 20


class Gatherer:
    def __init__(self, receiver: Receiver) -> None:
        self._receiver = receiver
        self._held = Telemetry()
        self._size = 0
        self._export: Export | None = None

    def add(self, export: Export, telemetry: Telemetry, size: int) -> None:
        """A whole request keeps its own batch, as it would have had live."""
        if telemetry.request or export is not self._export:
            self.flush()
        self._export = export
        self._held.spans += telemetry.spans
        self._held.logs += telemetry.logs
        self._size += size
        if telemetry.request or self._size >= MAX_GATHERED_BYTES:
            self.flush()

    def flush(self) -> None:
        held, self._held, self._size = self._held, Telemetry(), 0
        if held.spans and self._export:
            self._receiver.add_spans(self._export.completed(held.spans), 0.0)
        if held.logs:
            self._receiver.add_logs(held.logs, 0.0)
