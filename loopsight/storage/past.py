"""What came before a run's checkpoint: the steps that its timeline still has, and the totals of those that are gone."""

from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from pathlib import Path

from msgspec import Struct

from engine.core import Engine, OnFault
from engine.inputs import Input
from engine.spend import Usage
from engine.state.conversation import Conversation
from engine.steps import ModelCall
from engine.trail import Trail
from engine.views import ConversationView
from loopsight.storage import checkpoint, timeline
from loopsight.storage.replay import Replay


class Totals(Struct):
    conversation: ConversationView
    steps: int
    usage: Usage


class Past:
    def __init__(self, folder: Path, on_fault: OnFault) -> None:
        engine, head = checkpoint.load(folder / checkpoint.NAME, on_fault)
        self.steps, self.ended = engine.views.steps, head.now
        self._folder = folder
        self._head = head
        self._on_fault = on_fault
        self._totals = {
            (subject.id, subject.service): Totals(view, subject.steps, copy(subject.account.usage))
            for subject in engine.store.subjects.values()
            if isinstance(subject, Conversation) and (view := engine.views.conversation(subject.key, head.now))
        }
        self._found: dict[tuple[str, str], tuple[int, Usage]] = {}

    def trails(self, size: int) -> Iterator[tuple[Trail, float]]:
        """The steps, judged again, in trails of about this size, each with the time of its end."""
        replay = Replay(Engine(self._head.configuration, self._on_fault), checkpoint.Head())
        trail = replay.engine.trail = Trail()
        for record in self._records():
            replay.add(record)
            if trail.count >= size:
                yield self._counted(trail), replay.head.now
                trail = replay.engine.trail = Trail()
        yield self._counted(trail), replay.head.now

    def totals_without_steps(self) -> Iterator[Totals]:
        """After `trails`: for each conversation of the checkpoint, what those did not hold."""
        for name, totals in self._totals.items():
            steps, found = self._found.get(name, (0, Usage()))
            if totals.steps > steps:
                left = {f: max(getattr(totals.usage, f) - getattr(found, f), 0) for f in Usage.__struct_fields__}
                yield Totals(totals.conversation, totals.steps - steps, Usage(**left))

    def _counted(self, trail: Trail) -> Trail:
        for name in trail.steps.keys() & self._totals.keys():
            steps, usage = self._found.get(name, (0, Usage()))
            for taken in trail.steps[name]:
                if type(taken.step) is ModelCall:
                    usage.add(taken.step)
            self._found[name] = steps + len(trail.steps[name]), usage
        return trail

    def _records(self) -> Iterator[timeline.Header | Input]:
        last, end = self._head.position
        for number, path in timeline.parts(self._folder).items():
            with path.open("rb") as file:
                at = 0
                for text in file:
                    if (number, at) >= (last, end):
                        return
                    at += len(text)
                    with suppress(timeline.DamagedLine):
                        if record := timeline.parse_line(text):
                            yield record
