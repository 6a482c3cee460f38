"""Writes a history with the service's own engine and recorder, on a clock of the test's own."""

import gzip
import json
from contextlib import contextmanager
from pathlib import Path

from msgspec import structs

from engine.inputs import Configuration, Steps
from engine.steps import known_at
from loopsight.config import configure
from loopsight.config.yaml_file import read_mapping
from loopsight.history.database import Database
from loopsight.history.recorder import Recorder
from loopsight.history.retention import Retention
from loopsight.runtime.faults import Faults
from loopsight.runtime.prices import Pricer
from loopsight.storage.disk import DiskHealth
from tests.scenarios import steps_of
from tests.spans.driver import NAMES, Driver, capture
from tests.story import Story

DATA = Path(__file__).parents[1] / "data"


class Recorded(Story):
    def __init__(self, database, **settings):
        super().__init__(**settings)
        self.database = database
        self._recorder = Recorder(database, self.engine, "session", Retention(1e6, 1 << 40), Faults())

    def play(self, steps):
        """Each arrives when it ends."""
        Pricer({}).price(steps)
        self.now = known_at(steps[0])
        for step in steps:
            self.wait(known_at(step) - self.now, every=max(1, (known_at(step) - self.now) / 50))
            self.engine.apply(Steps(self.now, [step]))
        self.wait(30, every=1)

    def incidents(self):
        """Their ids, oldest first."""
        self._recorder.changed([*self.changes, *self.engine.take_changes()])
        self._recorder.flush(self.now, whole=True)
        query = "SELECT id FROM incidents ORDER BY fired"
        return self.database.run(lambda: self.database.read_here(lambda c: [id for (id,) in c.execute(query)])).result()


@contextmanager
def recorded(folder, **settings):
    folder.mkdir(parents=True, exist_ok=True)
    database = Database(folder, DiskHealth())
    try:
        yield Recorded(database, **settings)
    finally:
        database.close()


def pasted(snippet, configuration, folder):
    """The configuration once the real reader has read the snippet's keys in place of its own."""
    (path := folder / "snippet.yaml").write_text(snippet, encoding="utf-8")
    read, keys = configure.load({"config": str(path)}, {}, ()).configuration(), read_mapping(path).keys()
    tables = {key: getattr(read, key) for key in keys & {"services", "agents"}}
    rules = configuration.rules.changed({key: getattr(read.rules, key) for key in keys - tables.keys()})
    return structs.replace(configuration, rules=rules, **tables)


def settings_of(configuration: Configuration):
    return {"services": configuration.services, "agents": configuration.agents, **structs.asdict(configuration.rules)}


def recorded_runs():
    """By name, what gives the steps of each scenario and capture."""
    runs = {}
    for file in ("scenarios", "hard-scenarios"):
        for line in gzip.decompress((DATA / f"{file}.jsonl.gz").read_bytes()).splitlines():
            run = json.loads(line)
            runs[f"{file}/{run['id']}"] = lambda run=run: list(steps_of(run))
    return runs | {name: lambda name=name: _captured(name) for name in NAMES}


def _captured(name):
    driver = Driver(live=False)
    for request in capture(name)[0]:
        driver.post(request)
    driver.flush()
    return driver.steps
