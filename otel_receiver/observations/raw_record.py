"""A log record or a coding agent's span, text and all, in the one form that the programs' readers take."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

from msgspec import Struct
from xxhash import xxh3_64_intdigest

from engine.content import Digester
from engine.steps import DEFAULT_CONVERSATION, MAX_TIME, clip_id
from otel_receiver.counts import Counts
from otel_receiver.decode import DecodeError, Plain, plain
from otel_receiver.decode.keys import positions_of
from otel_receiver.decode.model import Details, Value
from otel_receiver.decode.values import as_text
from otel_receiver.dialects.conventions import WITHHELD
from otel_receiver.dialects.messages import parsed
from otel_receiver.scalars import amount_of, count_of, name_of

T = TypeVar("T")
Place = tuple[float, str, str, str, str, str]
"""The fields that every step starts with."""

_ERROR_CODES = (2, "STATUS_CODE_ERROR")

_log = logging.getLogger(__name__)


class RawRecord(Struct, gc=False):
    """Attributes are read only by name, so those that identify a person go no further."""

    kind: str
    time: float
    service: str
    trace: str
    span: str
    positions: Mapping[str, int]
    """Of each attribute among `values`."""
    values: Sequence[Value | None]
    started: float = 0.0
    """Only a span has a start and a parent."""
    parent: str = ""
    dated: bool = True
    """False if `time` is only that of its arrival."""
    details: Details | None = None
    """Of a span."""

    def get(self, key: str) -> Plain:
        if key not in self.positions or (value := self.values[self.positions[key]]) is None:
            return None
        text = value.string_value
        if text and type(text) is str:
            return text
        try:
            return value.int_value or plain(value)
        except RecursionError:
            return None

    def name(self, key: str) -> str:
        return name_of(self.get(key)) if key in self.positions else ""

    def text(self, key: str) -> str | None:
        """None unless it was captured."""
        text = self.get(key)
        return text if isinstance(text, str) and text not in WITHHELD else None

    def id(self, key: str) -> str:
        id = self.get(key)
        return clip_id(id) if isinstance(id, str) else ""

    def count(self, key: str) -> int:
        return count_of(self.get(key)) if key in self.positions else 0

    def parsed(self, key: str) -> object:
        """JSON text as its value. Text that was cut short stays text."""
        return parsed(self.get(key))

    @property
    def span_digest(self) -> int:
        return digest_of(self.trace, self.span)

    def event_digest(self, digester: Digester) -> int:
        """Of the record's id where the sender gives one, or else of everything that it says."""
        if uid := self.name("log.record.uid"):
            return digest_of(uid)
        values = [self.values[position] for position in self.positions.values()]
        said = sorted([str(value and (value.string_value or value.int_value)) for value in values])
        where = self.kind, str(self.dated and self.time), self.service, self.trace, self.span
        return digester.asked("\0".join((*where, *said))).digest

    def events(self) -> Iterator["RawRecord"]:
        """Those of a span, each at the span's end."""
        for event in (self.details and self.details.events) or ():
            pairs = event.attributes or ()
            positions = positions_of(tuple([as_text(pair.key) for pair in pairs]))
            where = self.time, self.service, self.trace, self.span
            record = RawRecord(as_text(event.name), *where, positions, [pair.value for pair in pairs])
            record.kind = record.name("event.name") or record.kind
            yield record

    @property
    def error(self) -> str | None:
        """The message of a span that ended in an error, which may be empty."""
        status = self.details and self.details.status
        return as_text(status.message) if status and status.code in _ERROR_CODES else None

    @property
    def length(self) -> float:
        """Of a span, in seconds."""
        return max(self.time - self.started, 0.0) if self.started else 0.0

    @property
    def failed(self) -> bool:
        return self.get("success") in ("false", False)

    @property
    def duration(self) -> float:
        return min(self.time, (amount_of(self.get("duration_ms")) or 0) / 1000)

    def conversation(self, key: str) -> str:
        return self.id(key) or self.trace or DEFAULT_CONVERSATION

    def place(self, conversation: str, agent: str, *, before: float = 0.0) -> Place:
        return self.time - before, self.service, conversation, agent, self.trace, self.span


def read_counted(read: Callable[[RawRecord], T | None], record: RawRecord, counts: Counts) -> T | None:
    """Counts the record if nothing comes of it."""
    try:
        observation = read(record)
    except Exception as error:  # noqa: BLE001 - one record must not cost its batch
        counts.dropped += 1
        if not isinstance(error, DecodeError | RecursionError):
            counts.errors += 1
            _log.exception("Could not read a %s", record.kind)
        return None
    if observation is None:
        counts.ignored += 1
    return observation


def digest_of(*parts: str) -> int:
    """For ids, never for text. It is the same in every process, whatever the secret."""
    return xxh3_64_intdigest("\0".join(parts).encode())


def sender_of(service: str, scope: str) -> str:
    """The instrumentation scope names the program. A service's name is the user's to choose, so it only stands in."""
    return (scope or service).lower()


def seconds_of(nanoseconds: int | None) -> float:
    return nanoseconds / 1e9 if nanoseconds and nanoseconds < MAX_TIME * 10**9 else 0.0
