"""The one way in for OTLP, whether it came over a socket or from a file."""

from collections.abc import Iterable, Sequence
from typing import Literal, get_args

from google.protobuf import empty_pb2, message

from engine.steps import Consume, Step
from otel_receiver.counts import Counts
from otel_receiver.coverage import Coverage
from otel_receiver.decode import Batch, DecodeError, Encoding, decode_json, decode_traces
from otel_receiver.decode.otlp_json import Message
from otel_receiver.logs.decode import decode_logs
from otel_receiver.mapper import OtlpMapper, TimePassed
from otel_receiver.spans import AttributeNames

Signal = Literal["traces", "logs", "metrics"]
SIGNALS: tuple[Signal, ...] = get_args(Signal)
MAX_REMEMBERED = 200_000


class Receiver:
    def __init__(self, consume: Consume, names: AttributeNames, *, live: bool, instance_id: str = "") -> None:
        self.coverage = Coverage()
        self.requests_refused = 0
        self.requests_failed = 0
        self.bytes_in_flight = 0
        self.transcript_counts = Counts()
        self._consume = consume
        self.mapper = OtlpMapper(names, self.coverage, instance_id, live=live)
        self._before_restart: set[int] = set()

    def accept(self, signal: Signal, body: bytes, encoding: Encoding, now: float) -> None:
        """Raises DecodeError, and then nothing has changed."""
        if signal == "traces":
            self.add_spans(decode_traces(body, encoding), now)
        elif signal == "logs":
            self.add_steps(self.mapper.add(self.mapper.read_logs(decode_logs(body, encoding), now), now))
        else:
            _check_metrics(body, encoding)

    def add_spans(self, batch: Batch, now: float) -> None:
        self.add_steps(self.mapper.add(self.mapper.read_spans(batch, now), now))

    def add_steps(self, steps: Sequence[Step]) -> None:
        """Pass on ready-made steps, except those that were counted before a restart."""
        if self._before_restart:
            steps = [step for step in steps if _fingerprint(step) not in self._before_restart]
        if steps:
            self._consume(steps)

    def advance(self, now: float) -> None:
        self.add_steps(self.mapper.add(TimePassed(), now))

    def flush(self) -> None:
        self.add_steps(self.mapper.flush())

    def remember(self, steps: Iterable[Step]) -> None:
        """After a restart: whatever gave these steps does not count if it is sent again."""
        steps = list(steps)
        self._before_restart = set(map(_fingerprint, steps[-MAX_REMEMBERED:]))

    def health(self) -> dict[str, int]:
        health = {"requests_refused": self.requests_refused, "requests_failed": self.requests_failed}
        return health | self.mapper.health() | {"transcript_ids_evicted": self.transcript_counts.evicted}


def _fingerprint(step: Step) -> int:
    return hash((type(step), step.time, step.conversation, step.agent, step.span))


class _MetricsRequest(Message):
    resource_metrics: list[Message] | None = None


def _check_metrics(body: bytes, encoding: Encoding) -> None:
    """Metrics are not used, so only their outermost message is looked at."""
    if encoding == "json":
        decode_json(body, _MetricsRequest)
        return
    try:
        empty_pb2.Empty.FromString(body)
    except message.DecodeError:
        raise DecodeError("invalid OTLP protobuf: truncated, or not a metrics request") from None
