"""Joins small pieces of an export into batches, since spans are put in order of time only within a batch."""

from otel_receiver.files.exports.model import Telemetry
from otel_receiver.receiver import Receiver

MAX_GATHERED_BYTES = 8 << 20


class Gatherer:
    def __init__(self, receiver: Receiver) -> None:
        self._receiver = receiver
        self._held = Telemetry()
        self._size = 0

    def add(self, telemetry: Telemetry, size: int) -> None:
        """A whole request keeps its own batch, as it would have had live."""
        if telemetry.request:
            self.flush()
        self._held.spans += telemetry.spans
        self._held.logs += telemetry.logs
        self._size += size
        if telemetry.request or self._size >= MAX_GATHERED_BYTES:
            self.flush()

    def flush(self) -> None:
        held, self._held, self._size = self._held, Telemetry(), 0
        if held.spans:
            self._receiver.add_spans(held.spans, 0.0)
        if held.logs:
            self._receiver.add_logs(held.logs, 0.0)
