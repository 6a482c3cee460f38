import random

import pytest
from msgspec import json

from engine import core
from engine.core import Engine
from engine.detectors.base import Detector
from engine.inputs import Configuration, Steps, Stop
from engine.steps import Delegation
from loopsight.storage.snapshot import Snapshot
from tests.story import START, Story, restored

SMALL = {"conversation_memory_mb": 1, "max_edges": 200, "max_names": 100, "max_incidents": 20}


def test_a_flood_evicts_no_incident_or_trip_and_hides_no_loop():
    story = Story(SMALL, prevent_cyclic_delegation=True)
    story.ring("ab", 15, conversation="tripped")
    story.ring("ab", 6, conversation="warned")
    for n in range(6000):
        story.handoff(f"s{n}", f"t{n}", conversation=f"noise-{n}", after=0.001)
        story.model(conversation=f"noise-{n}", agent=f"t{n}", after=0)
        story.tool(f"tool-{n}", conversation=f"noise-{n}", after=0)
        if n < 3 or n % 600 == 0:
            story.ring("xy", 1, conversation="planted", after=0)
    summary = story.summary()
    assert {i.conversation.id for i in summary.incidents if i.active} == {"tripped", "warned", "planted"}
    assert story.verdict("tripped")
    assert summary.conversation_count < 400
    assert min(summary.evicted[kind] for kind in ("conversations", "edges", "names")) > 5000
    assert max(len(summary.delegations), len(summary.agents), len(summary.tool_calls)) <= 201
    assert (summary.llm_calls, sum(summary.tool_calls.values())) == (6000, 6000)
    assert sum(edge.count for edge in summary.delegations) == 6000 + 42 + 24


def test_incidents_that_are_over_make_room_first():
    story = Story(SMALL, prevent_cyclic_delegation=True)
    story.ring("ab", 15, conversation="tripped")
    for n in range(100):
        story.ring("ab", 5, conversation=f"loop-{n}")
        story.wait(70)
    assert len(story.summary().incidents) <= 20
    assert story.verdict("tripped")


def test_noisy_edges_cannot_keep_a_cycle_out_of_the_report():
    story = Story(per_edge_limit=1)
    for n in range(1500):
        for _ in range(2):
            story.handoff(f"s{n}", f"t{n}", after=0.001)
    story.ring("ab", 5, after=0.001)
    assert story.entry("cyclic_delegation")
    assert story.summary().evicted["alerts"] > 0


@pytest.mark.parametrize("skew", [-10 * 86400, 10 * 86400])
def test_a_wrong_clock_harms_nobody_and_its_own_loop_is_caught(skew):
    story = Story()
    story.ring("ab", 4)
    story.model(9000)
    for n in range(5):
        story.ring("xy", 1, conversation="skewed", at=story.now + skew + n)
        story.model(1, conversation="skewed", at=story.now + skew + n)
        story.wait(1)
    story.ring("ab", 1)
    summary = story.summary()
    assert {entry.conversation_id for entry in summary.alerts} == {"c", "skewed"}
    assert summary.velocity.tokens_in_window >= 9000


def test_a_faulty_detector_is_reported_and_the_others_go_on(monkeypatch):
    class Broken(Detector):
        def on_edge(self, *_):
            raise RuntimeError("broken")

    monkeypatch.setattr(core, "DETECTORS", (Broken, *core.DETECTORS))
    faults = []
    engine = Engine(Configuration(), lambda part, error: faults.append(str(error)))
    engine.apply(Steps(START, [Delegation(START, "s", "c", a, target=b) for a, b in ["ab", "ba"] * 5]))
    assert faults == ["broken"] * 10
    assert [head.key for head in engine.views.incidents()] == ["c"]


def improvise(story, chance, moves):
    for _ in range(moves):
        story.conversation = f"c{int(chance.paretovariate(0.4)) % 900}"
        a, b = chance.sample("abcd", 2)
        word = chance.choice(["x", "y", "z", str(chance.random())])
        chance.choices(
            [
                lambda: story.handoff(a, b, task=chance.choice(["", "", word])),  # noqa: B023
                lambda: story.call(a, b, word, word),  # noqa: B023
                lambda: story.tool(a, word, word, failed=chance.random() < 0.3),  # noqa: B023
                lambda: story.model(chance.randint(1, 9000), usd=chance.random(), agent=a, announced=(b,)),  # noqa: B023
                lambda: story.user(word),  # noqa: B023
                lambda: story.wait(chance.expovariate(0.01)),
                lambda: story.engine.apply(Stop(story.now, story.conversation, True)),
                lambda: story.engine.apply(Stop(story.now, story.conversation, False)),
            ],
            [60, 5, 10, 20, 0.5, 2, 0.3, 1],
        )[0]()


@pytest.mark.parametrize("seed", range(8))
def test_an_engine_restored_from_a_checkpoint_goes_on_as_the_unbroken_one(seed):
    settings = {"prevent": ["cyclic_delegation"], "service_budget_usd": 300}
    unbroken, restarted = Story(SMALL, **settings), Story(SMALL, **settings)
    for story in (unbroken, restarted):
        improvise(story, random.Random(seed), 2000)
    records = Snapshot(unbroken.engine)
    # The records are read only after the engine has moved on.
    improvise(unbroken, random.Random(-seed), 2000)
    restarted.engine = restored(records, restarted.configuration)
    improvise(restarted, random.Random(-seed), 2000)
    assert unbroken.summary().alerts
    assert json.encode(restarted.summary()) == json.encode(unbroken.summary())
