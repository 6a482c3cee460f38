"""The one path of every input: priced, recorded, judged, and its changes passed to the exporters."""

from collections.abc import Mapping, Sequence
from time import time
from typing import Any

from msgspec import structs

from engine.core import Engine
from engine.inputs import Configuration, Configure, Dismiss, Finish, Input, Steps, Stop, Tick
from engine.steps import Step
from engine.views import Change
from exporters.protocol import Exporter
from loopsight.history.recorder import Recorder
from loopsight.runtime.faults import Faults
from loopsight.runtime.prices import Pricer
from loopsight.storage.timeline import Timeline


class Pipeline:
    def __init__(
        self,
        engine: Engine,
        configuration: Configuration,
        timeline: Timeline | None,
        pricer: Pricer,
        faults: Faults,
        recorder: Recorder | None = None,
    ) -> None:
        self.views = engine.views
        self.configuration = configuration
        self.exporters: list[Exporter] = [recorder] if recorder else []
        self.last_entry = 0
        """The latest entry of the intake journal whose steps are in the timeline."""
        self.processed_entry = 0
        """The latest entry that was processed, whether or not it gave steps."""
        self._unrecorded_entry = 0
        self._engine = engine
        self._timeline = timeline
        self._tick_owed = False
        self._pricer = pricer
        self._faults = faults

    def consume(self, steps: Sequence[Step], entry: int = 0) -> None:
        """`entry` is the number of the intake journal's entry that gave the steps."""
        # A service without a timeline is one that was disabled.
        if self._timeline:
            self._admit(steps)
            if entry:
                self.last_entry = self.processed_entry = entry
                self._unrecorded_entry = 0
            self._apply(Steps(time(), steps, entry))

    def pass_over(self, entry: int) -> None:
        """The entry gave no steps. The next tick records that, since a replay that has forgotten more may find some."""
        self.processed_entry = self._unrecorded_entry = entry

    def tick(self) -> None:
        tick = Tick(time(), entry=self._unrecorded_entry)
        # An idle tick changes nothing, and need not be recorded. One after an input may, under other settings.
        if (self._engine.apply(tick) or self._tick_owed or tick.entry) and self._timeline:
            self._timeline.record(tick)
        self._tick_owed, self._unrecorded_entry = False, 0
        if changes := self._engine.take_changes():
            self._publish(changes)

    def finish(self, waiting_steps: Sequence[Step] = ()) -> None:
        """The ending is provisional: a restart goes on from the moment before it."""
        if self._timeline:
            self._admit(waiting_steps)
            self._apply(Finish(time(), waiting_steps))

    def set_stopped(self, id: str | None, stopped: bool, service: str | None = None) -> None:
        self._apply(Stop(time(), id, stopped, service))

    def dismiss(self, key: str, number: int) -> None:
        self._apply(Dismiss(time(), key, number))

    def change_rules(self, values: Mapping[str, Any]) -> None:
        rules = self.views.rules.changed(values)
        changed = self.configuration.changed | {name: getattr(rules, name) for name in values}
        self.configuration = structs.replace(self.configuration, changed=changed)
        self._apply(Configure(time(), self.configuration))
        if self._timeline:
            self._timeline.header.configuration = self.configuration

    def _admit(self, steps: Sequence[Step]) -> None:
        try:
            self._pricer.price(steps)
        except Exception as error:  # noqa: BLE001 - an unpriced step is better than a lost one
            self._faults("prices", error)
        for exporter in self.exporters:
            try:
                exporter.stepped(steps)
            except Exception as error:  # noqa: BLE001 - one exporter must not cost the others
                self._faults(type(exporter).__name__, error)

    def _apply(self, input: Input) -> None:
        if self._timeline:
            self._timeline.record(input)
        self._engine.apply(input)
        self._tick_owed = True
        if changes := self._engine.take_changes():
            self._publish(changes)

    def _publish(self, changes: Sequence[Change]) -> None:
        for exporter in self.exporters:
            with self._faults.isolating(type(exporter).__name__):
                exporter.changed(changes)
