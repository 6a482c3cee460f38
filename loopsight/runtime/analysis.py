"""Turns what `analyze` reads into the engine's inputs."""

from collections.abc import Sequence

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


class Analysis:
    def __init__(self, configuration: Configuration, pricer: Pricer, on_fault: OnFault) -> None:
        engine = Engine(configuration, on_fault)
        self.replay = Replay(engine, Head(), instead=configuration)
        self._pricer = pricer
        self._now = self._ticked = 0.0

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
        if record:
            self.replay.add(record)

    def consume(self, steps: Sequence[Step]) -> None:
        """Telemetry does not say when it arrived, so its steps' own time is the clock.

        That follows a jump in either direction and nothing expires by it, so that files in any order, or one
        sender's wrong clock, cost nobody their counts.
        """
        self._pricer.price(steps)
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
