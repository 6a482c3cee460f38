"""Turns what `analyze` reads into the engine's inputs."""

from collections import Counter
from collections.abc import Sequence
from operator import attrgetter

from engine.conversation_ids import is_plainly_unique
from engine.core import Engine, OnFault
from engine.inputs import Configuration, Finish, Steps, Tick
from engine.steps import Step, known_at
from loopsight.runtime.prices import Pricer
from loopsight.storage.checkpoint import Head
from loopsight.storage.replay import Replay
from loopsight.storage.timeline import DamagedLine, parse_line
from loopsight.storage.versions import FormatError
from otel_receiver.decode import DecodeError
from otel_receiver.files import InputError

TICK_SECONDS = 1.0
DISORDER_SECONDS = 5.0
MAX_COUNTED_CONVERSATIONS = 500_000
"""Past this many, one that comes back may count again."""

_place = attrgetter("service", "conversation", "trace")


class Analysis:
    def __init__(self, configuration: Configuration, pricer: Pricer, on_fault: OnFault) -> None:
        engine = Engine(configuration, on_fault)
        self.replay = Replay(engine, Head(), instead=configuration)
        self._pricer = pricer
        self._now = self._ticked = 0.0
        self._conversations: set[int] = set()
        self.conversations_by_service: Counter[str] = Counter()
        """Unlike the engine's count, this one keeps those that the engine has let go to save memory."""

    def read_timeline_line(self, text: bytes) -> None:
        """A timeline has its own clock, and its own stops and resumes."""
        try:
            record = parse_line(text)
        except DamagedLine as error:
            raise DecodeError(str(error)) from None
        except FormatError as error:
            raise InputError(str(error)) from None
        if isinstance(record, Steps | Finish):
            self._pricer.price(record.steps)
            self._count_conversations(record.steps)
        if record:
            self.replay.add(record)

    def consume(self, steps: Sequence[Step]) -> None:
        """Telemetry does not say when it arrived, so its steps' own time is the clock.

        That follows a jump in either direction and nothing expires by it, so that files in any order, or one
        sender's wrong clock, cost nobody their counts.
        """
        self._pricer.price(steps)
        self._count_conversations(steps)
        start = 0
        for at, step in enumerate(steps):
            ended = known_at(step)
            if not -DISORDER_SECONDS < ended - self._ticked < TICK_SECONDS:
                self.replay.add(Steps(self._now, steps[start:at]))
                start, self._now, self._ticked = at, ended, ended
                self.replay.add(Tick(ended, expire=False))
            elif ended > self._now:
                self._now = ended
        self.replay.add(Steps(self._now, steps[start:]))

    def _count_conversations(self, steps: Sequence[Step]) -> None:
        for service, id, trace in dict.fromkeys(map(_place, steps)):
            # As in the engine, an id that is plainly unique means one conversation in every service.
            key = hash(id if id == trace or is_plainly_unique(id) else (service, id))
            if key not in self._conversations:
                self.conversations_by_service[service] += 1
                if len(self._conversations) >= MAX_COUNTED_CONVERSATIONS:
                    self._conversations.clear()
                self._conversations.add(key)
