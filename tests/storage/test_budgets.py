"""No budget starts again by accident, in a running service or in `analyze`."""

import asyncio
import json
import sqlite3
from contextlib import closing

import pytest

from engine.inputs import Configure
from engine.steps import ModelCall, ToolCall
from exporters.summary import summarize
from loopsight.cli.analyze import analyze
from loopsight.config import configure
from loopsight.history.database import Unavailable
from loopsight.runtime.analysis import Analysis
from loopsight.runtime.prices import Pricer
from loopsight.runtime.run import Run
from loopsight.storage.restore import restore
from tests.inputs import builders as b
from tests.service import eventually, running, send
from tests.storage.test_same_answer import MIDNIGHT, answer, clock, fault  # noqa: F401 - a fixture

HOUR = 3600
UUID = "3f2b8c1e-9a4d-4e7b-b1c2-0d5e6f7a8b9c"
BUDGETS = [
    {f"{scope}budget_{unit}": [f"tenant={amount}"] if scope == "dimension_" else amount}
    for scope in ("", "agent_", "service_", "dimension_")
    for unit, amount in (("usd", 20), ("tokens", 20_000))
]
STOPS = {"prevent": ["budget_exceeded"]}


def call(now, usd, id="c", service="shop", tenant="acme", **more):
    dimensions = (("tenant", tenant), ("version", tenant))
    return ModelCall(now, service, id, "agent", input_tokens=int(usd * 1000), usd=usd, dimensions=dimensions, **more)


def others(now, count, usd=0.001):
    return [call(now, usd, f"other-{n}", f"service-{n}", f"tenant-{n}") for n in range(count)]


def over_budget(views, now):
    """The counts in dollars, or in thousands of tokens."""
    incidents = [views.incident(head, now) for head in views.incidents()]
    findings = [state.alert.finding for incident in incidents for state in incident.alerts]
    return [f.count / (1000 if "tokens" in f.trigger.name else 1) for f in findings if f.key[0] == "budget_exceeded"]


class Live:
    def __init__(self, folder, clock):  # noqa: F811
        self.folder, self.clock, self.run = folder, clock, None
        clock.now = MIDNIGHT + HOUR

    def start(self, resumable=True, **values):
        self.values = values
        self.run = Run(self.settings(values), Pricer({}), fault, resumable=resumable)
        self.pipeline = self.run.pipeline

    def settings(self, values):
        base = {"log_dir": str(self.folder), "dimensions": {"tenant": "app.tenant"}, "cost_velocity_enabled": False}
        (self.folder / "config.yaml").write_text(json.dumps(base | {"conversation_memory_mb": 1} | values))
        return configure.load({"config": self.folder / "config.yaml"}, {}, ())

    def restart(self, how, **values):
        if how == "terminate":
            asyncio.run(self.run.checkpoint({}, []))
            self.run.finish([call(self.clock.now, 0.5)] if self.run.journal else [])
        self.run.close()
        self.start(**self.values | values)

    def reload(self, **values):
        self.pipeline.configuration = self.settings(values).configuration()
        self.pipeline._apply(Configure(self.clock.now, self.pipeline.configuration))

    def spend(self, usd, *where, **more):
        self.clock.now += 1
        self.pipeline.consume([call(self.clock.now, usd, *where, **more)])

    def crowd(self, count=400, usd=0.001):
        self.pipeline.consume(others(self.clock.now, count, usd))

    def wait(self, seconds):
        self.clock.now += seconds
        self.run.recorder.flush(self.clock.now)
        for _ in range(2):
            self.pipeline.tick()
            self.run.database.run(lambda: None).result()

    def over(self):
        return over_budget(self.run.views, self.clock.now)

    def refused(self, id, service=None):
        verdict = self.pipeline.verdicts([id], service)[id]
        return verdict and verdict.incident

    def stored(self):
        with closing(sqlite3.connect(self.run.database.path)) as connection:
            return [name for (name,) in connection.execute("SELECT name FROM budgets")]


@pytest.fixture
def live(tmp_path, clock):  # noqa: F811
    live = Live(tmp_path, clock)
    yield live
    live.run.close()


BETWEEN = {
    "idle": lambda live: live.wait(7 * HOUR),
    "crowded out, not yet written": lambda live: live.crowd(),
    "crowded out and written": lambda live: (live.crowd(), live.wait(2)),
    "killed": lambda live: (live.crowd(), live.restart("kill")),
    "killed after a checkpoint": lambda live: (
        live.crowd(),
        asyncio.run(live.run.checkpoint({}, [])),
        live.restart("kill"),
    ),
    "terminated": lambda live: (live.crowd(), live.restart("terminate")),
}


@pytest.mark.parametrize("between", BETWEEN)
@pytest.mark.parametrize("budget", BUDGETS, ids=str)
def test_a_budget_outlives_its_conversation(live, capsysbinary, budget, between):
    live.start(**budget)
    for _ in range(2):
        live.spend(7)
        BETWEEN[between](live)
    assert not live.over()
    live.spend(7)
    assert live.over() == [21]
    live.run.finish([])
    expected = answer(asyncio.run(summarize(live.run.views, live.clock.now, "")))
    rebuilt = restore(live.run.folder.path, fault)
    rebuilt.finish()
    assert answer(asyncio.run(summarize(rebuilt.engine.views, rebuilt.head.now, ""))) == expected
    analyze([str(live.run.folder.path)], live.settings(budget), as_json=True, html=None)
    assert answer(json.loads(capsysbinary.readouterr().out))["alerts"] == expected["alerts"]


@pytest.mark.parametrize("budget", BUDGETS[::2], ids=str)
def test_a_budget_outlives_its_incident(live, budget):
    live.start(max_incidents=8, **budget)
    live.spend(21)
    live.wait(100)
    live.crowd(usd=30)
    live.spend(1)
    assert live.over()[0] == 22


@pytest.mark.parametrize("how", ["reload", "kill", "terminate"])
@pytest.mark.parametrize("budget", [*BUDGETS, {"dimension_budget_usd": "version=20"}], ids=str)
def test_a_budget_that_is_set_later_counts_what_came_before(live, budget, how):
    live.start()
    live.spend(9)
    live.crowd()
    live.spend(9)
    live.reload(**budget) if how == "reload" else live.restart(how, **budget)
    live.spend(3)
    assert live.over() == [21]
    assert over_budget(restore(live.run.folder.path, fault).engine.views, live.clock.now) == [21]


@pytest.mark.parametrize("budget", BUDGETS, ids=str)
def test_a_resume_lasts_and_a_budget_that_was_off_for_a_while_misses_nothing(live, budget):
    live.start(**budget | STOPS)
    live.spend(25)
    live.crowd()
    live.wait(2)
    live.pipeline.set_stopped(live.refused("c"), False)
    live.crowd()
    live.restart("kill")
    live.spend(10)
    assert not live.refused("c")
    live.reload()
    live.spend(9)
    live.reload(**budget)
    live.spend(2)
    assert live.over() == [21, 25]


@pytest.mark.parametrize(("id", "trace", "counts"), [(UUID, "", [21]), ("1", "aa", [21]), ("1", "", [])])
def test_services_that_were_in_one_conversation_go_on_sharing_its_budget(live, id, trace, counts):
    live.start(budget_usd=20)
    live.spend(7, id, "front", trace=trace)
    live.crowd(0 if trace else 400)
    live.spend(7, id, "back", trace=trace)
    live.crowd()
    live.wait(2)
    live.spend(7, id, "back")
    assert live.over() == counts


@pytest.mark.parametrize("new_run", [{"fresh": True}, {"resumable": False}])
@pytest.mark.parametrize(("budget", "counts"), list(zip(BUDGETS[::2], [[], [], [38], [38]], strict=True)), ids=str)
def test_a_new_run_has_new_conversations_but_the_same_day(live, new_run, budget, counts):
    live.start(resumable=False)
    live.spend(19)
    live.restart("terminate", **new_run | budget)
    live.spend(19)
    assert live.over() == counts


def test_a_database_that_cannot_be_written_loses_no_budget(live, monkeypatch):
    def full(*_):
        raise Unavailable(28, "No space left on device")

    live.start(budget_usd=20)
    with monkeypatch.context() as patch:
        patch.setattr("loopsight.history.database.Database.write_here", full)
        live.spend(19)
        live.crowd()
        live.wait(10)
        live.restart("terminate")
        assert not live.stored()
    live.wait(10)
    assert "c" in live.stored()
    live.spend(2)
    assert live.over() == [21]


def test_a_budget_is_pruned_with_the_history(live, monkeypatch):
    monkeypatch.setattr("loopsight.history.budget_rows.ROWS_PER_PRUNING", 7)
    live.start(budget_usd=20, keep_days=2)
    live.crowd(20)
    live.wait(24 * HOUR)
    live.spend(1)
    live.wait(24 * HOUR - 100)
    assert len(live.stored()) == 21
    for _ in range(5):
        live.wait(200)
    assert live.stored() == ["c"]


def test_budgets_keep_to_their_share_of_the_disk_and_those_that_spent_least_go(live):
    live.start(budget_usd=20, max_disk_mb=2)
    live.spend(19)
    live.crowd(4000)
    live.wait(2)
    lost = sum(exporter.health().get("budgets_lost", 0) for exporter in live.pipeline.exporters)
    assert 0 < len(live.stored()) == 4001 - lost < 2000
    live.spend(2)
    assert live.over() == [21]


def test_with_no_budget_nothing_is_kept(live):
    live.start()
    live.spend(19)
    live.wait(2)
    assert not live.stored()


@pytest.mark.parametrize("budget", BUDGETS[4::2], ids=str)
def test_a_daily_stop_covers_forgotten_conversations_and_lifts_though_the_service_was_down(live, budget):
    live.start(**budget | STOPS)
    live.pipeline.consume([ToolCall(live.clock.now, "shop", "old", "agent", dimensions=(("tenant", "acme"),))])
    live.crowd()
    live.wait(2)
    live.spend(21)
    assert not live.run.views.find("old", None, live.clock.now)
    assert [bool(live.refused(id)) for id in ("c", "old", "other-1", "unheard of")] == [True, True, False, False]
    live.restart("terminate")
    assert live.refused("old")
    live.clock.now += 48 * HOUR
    live.restart("kill")
    assert not (live.refused("c") or live.refused("old", "shop"))
    assert not restore(live.run.folder.path, fault).engine.views.verdict("c")


@pytest.mark.parametrize(("room", "counts"), [(2000, [21]), (100, [])])
@pytest.mark.parametrize("budget", BUDGETS, ids=str)
def test_analyze_keeps_budgets_and_counts_those_that_it_cannot(live, monkeypatch, budget, room, counts):
    monkeypatch.setattr("engine.budgets.book.MAX_PACKED", room)
    live.start()
    configuration = live.settings(budget).configuration()
    analysis = Analysis(configuration, Pricer({}), fault)
    for hours in (1, 8, 15):
        analysis.consume([call(MIDNIGHT + hours * HOUR, 7)])
        analysis.consume(others(MIDNIGHT + hours * HOUR, 400))
        analysis.consume([call(MIDNIGHT - HOUR, 0.001, "yesterday's")])
    views = analysis.replay.engine.views
    assert (over_budget(views, MIDNIGHT), "budgets" in views.evicted) == (counts, not counts)


def is_forgotten(service):
    return not service.summary()["conversations"]


def test_the_real_service_keeps_a_forgotten_conversations_budget_through_a_kill(tmp_path):
    flags = ("--budget-tokens=200", "--prevent=budget_exceeded", "--forget-after=0.01")
    for number, status in ((1, 200), (2, 409)):
        with running("serve", *flags, log_dir=tmp_path) as service:
            span = b.chat_span(number) | {"traceId": f"{number:032x}"}
            span["attributes"] += b.attributes({"gen_ai.conversation.id": "c"})
            assert send(service.http_port, "POST", "/v1/traces", b.traces([span])).status == 200
            service.settled_summary()
            eventually(lambda: service.get("/api/conversations/c/verdict").status == 409 or is_forgotten(service))
            assert service.get("/api/conversations/c/verdict").status == status


def test_stops_that_are_pushed_out_are_logged(live, caplog):
    live.start(budget_usd=20, max_incidents=8, **STOPS)
    live.crowd(9, usd=30)
    assert "1 stops were lifted" in caplog.text
