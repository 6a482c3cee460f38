import random
from collections import Counter
from itertools import pairwise

import networkx
import pytest

from engine.inputs import Configuration, Configure
from engine.rules import Rules
from tests.story import Story

CYCLE = "cyclic_delegation"
NO_RATES = {"per_edge_limit": 10**9, "global_limit": 10**9}


@pytest.mark.parametrize(("laps", "severity"), [(4, None), (5, "WARNING"), (14, "WARNING"), (15, "CRITICAL")])
def test_thresholds_are_inclusive(laps, severity):
    story = Story()
    story.ring("abc", laps)
    assert story.alerts().get(CYCLE) == severity


def test_the_first_lap_is_a_notice():
    story = Story()
    story.ring("abc", 1)
    assert (story.alerts(), story.notices()) == ({}, {CYCLE})


def busiest(counts):
    graph = networkx.DiGraph([edge for edge in counts if edge[0] != edge[1]])
    rings = (zip(path, path[1:] + path[:1], strict=True) for path in networkx.simple_cycles(graph))
    return max((min(counts[edge] for edge in ring) for ring in rings), default=0)


@pytest.mark.parametrize("seed", range(150))
def test_the_busiest_cycle_is_reported_by_its_true_path_in_any_order(seed):
    chance = random.Random(seed)
    agents = "abcdefg"[: chance.randint(2, 7)]
    counts = Counter({(chance.choice(agents), chance.choice(agents)): chance.randint(1, 30) for _ in range(12)})
    edges = list(counts.elements())
    chance.shuffle(edges)
    story = Story(**NO_RATES)
    for source, target in edges:
        story.handoff(source, target, after=0.01)
    cycles = [entry.topology for entry in story.summary().alerts if entry.failure_class == CYCLE]
    expected = busiest(counts)
    assert max((cycle.occurrence_count for cycle in cycles), default=0) == (expected if expected >= 5 else 0)
    for cycle in cycles:
        path = cycle.agents_involved
        assert min(counts[edge] for edge in zip(path, path[1:] + path[:1], strict=True)) == cycle.occurrence_count


def test_a_tangle_is_one_alert_and_separate_loops_are_two():
    story = Story(**NO_RATES)
    for agents, laps in (("ab", 6), ("bc", 9), ("cda", 7), ("xy", 5)):
        story.ring(agents, laps, after=0.01)
    found = {
        (frozenset(e.topology.agents_involved), e.topology.occurrence_count)
        for e in story.summary().alerts
        if e.failure_class == CYCLE
    }
    assert found == {(frozenset("bc"), 9), (frozenset("xy"), 5)}


def test_a_loop_that_is_over_does_not_hide_a_lesser_one():
    story = Story(**NO_RATES)
    story.ring("ab", 50)
    story.wait(100)
    story.ring("ac", 5)
    active = [entry.topology.agents_involved for entry in story.summary().alerts if entry.active]
    assert active == [["c", "a"]]


def test_a_ring_of_thousands_is_found_on_its_fifth_lap():
    story = Story(**NO_RATES)
    story.ring([f"a{n}" for n in range(3000)], 5, after=0.001)
    assert story.entry(CYCLE).topology.agent_count == 3000


def test_a_cycle_whose_search_is_put_off_is_found_a_moment_later():
    story = Story(**NO_RATES)
    layers = [[f"{depth}.{n}" for n in range(12)] for depth in range(12)]
    edges = [(a, b) for upper, lower in pairwise(layers) for a in upper for b in lower]
    # The middle layers come last, where each search is long and finds nothing.
    edges.sort(key=lambda edge: -abs(int(float(edge[0])) - 5))
    for source, target in edges * 5 + [("11.0", "0.0")] * 5:
        story.handoff(source, target, after=0.001)
    assert CYCLE not in story.alerts()
    story.wait(7)
    assert story.entry(CYCLE).topology.occurrence_count == 5


def test_idle_edges_are_forgotten_after_hours():
    for pause, expected in ((3600, "WARNING"), (8 * 3600, None)):
        story = Story()
        for _ in range(5):
            story.handoff("a", "b")
        story.now += pause
        for _ in range(5):
            story.handoff("b", "a")
        assert story.alerts().get(CYCLE) == expected


def test_a_cycle_covers_repetition_on_its_edges():
    story = Story(**NO_RATES)
    story.ring("ab", 16)
    assert story.alerts() == {CYCLE: "CRITICAL"}
    assert len(story.entry(CYCLE).evidence.covers) == 2


def test_life_cycle():
    story = Story()
    story.ring("ab", 46)
    story.wait(59)
    assert story.life(CYCLE) == ["fired", "escalated", "repeated"]
    story.wait(3)
    assert story.life(CYCLE)[3:] == ["resolved"]
    assert [change.incident_level for change in story.changes if change.kind == "resolved"].count(0) >= 1
    assert not story.summary().incidents[0].active
    story.ring("ab", 1)
    assert story.life(CYCLE)[4:] == ["fired"]
    assert story.entry(CYCLE).topology.occurrence_count == 47


def test_a_slow_loop_does_not_resolve_between_laps():
    story = Story()
    for _ in range(12):
        story.ring("ab", 1)
        story.wait(600, every=20)
    assert story.life(CYCLE) == ["fired"]


def test_an_old_burst_does_not_count_toward_the_rate():
    story = Story()
    for _ in range(10):
        story.handoff("a", "b")
    story.handoff("a", "b", after=1800)
    assert story.alerts() == {}


def across(story, hops, **more):
    for number, (source, target) in enumerate(hops):
        story.handoff(source, target, conversation=f"run-{number}", **more)


@pytest.mark.parametrize("ring", [["ab", "ba"], ["ab", "bc", "ca"], ["ab", "az", "ba"]])
def test_a_cycle_across_conversations_first_alerts_at_the_critical_threshold(ring):
    for laps, expected in ((14, None), (15, 15), (40, 40)):
        story = Story()
        across(story, ring * laps)
        story.wait(1)
        found = [(entry.severity, entry.topology.occurrence_count) for entry in story.summary().alerts]
        assert found == ([("CRITICAL", expected)] if expected else [])


@pytest.mark.parametrize("seed", range(5))
def test_a_cycle_across_conversations_is_judged_in_event_time(seed):
    chance, story = random.Random(seed), Story()
    hops = sorted(enumerate(["ab", "ba"] * 18), key=lambda hop: hop[0] + chance.uniform(0, 5))
    for number, (source, target) in hops:
        story.handoff(source, target, conversation=f"run-{number}", at=1.7e9 + number)
    story.wait(1)
    assert story.alerts() == {CYCLE: "CRITICAL"}


@pytest.mark.parametrize("agents", ["ab", "abcdef"])
def test_a_fleet_that_uses_both_directions_by_chance_is_quiet(agents):
    chance, story = random.Random(1), Story()
    for number in range(6000):
        story.handoff(*chance.sample(agents, 2), conversation=f"run-{number}")
        story.wait(0.25)
    assert story.alerts() == {}


def test_conversations_that_each_close_one_lap_do_not_add_up():
    story = Story()
    for number in range(300):
        story.ring("ab", 1, conversation=f"run-{number}")
    story.wait(1)
    assert story.alerts() == {}


def test_new_work_in_each_conversation_makes_the_cycle_across_them_a_notice():
    story = Story()
    for number, (source, target) in enumerate(["ab", "ba"] * 20):
        story.tool("fetch", f"page {number}", "ok", conversation=f"run-{number}")
        story.handoff(source, target, conversation=f"run-{number}")
    story.wait(1)
    assert (story.alerts(), story.notices()) == ({}, {CYCLE})


def test_an_allowed_loop_is_a_notice_and_hides_no_other():
    story = Story(allow_loops=[["writer", "reviewer"]])
    story.ring(["writer", "reviewer"], 40)
    assert story.alerts() == {}
    story.ring(["writer", "planner"], 5)
    assert set(story.entry(CYCLE).topology.agents_involved) == {"writer", "planner"}


def test_a_threshold_that_is_lowered_finds_a_cycle_that_was_already_there():
    story = Story(warning_threshold=9, **NO_RATES)
    story.ring("ab", 6)
    story.engine.apply(Configure(story.now, Configuration(Rules(**NO_RATES))))
    for _ in range(5):
        story.handoff("x", "y")
    story.wait(5)
    assert story.entry(CYCLE).topology.occurrence_count == 6


@pytest.mark.parametrize("seed", range(10))
def test_searches_that_were_put_off_end_at_the_busiest_cycle(seed):
    chance = random.Random(seed)
    pairs = [(f"a{n}", f"a{(n + chance.choice([1, 2, 3])) % 30}") for n in range(30) for _ in range(3)]
    counts = {pair: chance.randint(1, 60) for pair in pairs}
    edges = list(Counter(counts).elements())
    chance.shuffle(edges)
    story = Story(**NO_RATES)
    for source, target in edges:
        story.handoff(source, target, after=0)
    story.wait(5)

    def has_cycle(least):
        return not networkx.is_directed_acyclic_graph(networkx.DiGraph([e for e in counts if counts[e] >= least]))

    found = [entry.topology.occurrence_count for entry in story.summary().alerts if entry.failure_class == CYCLE]
    assert max(found, default=0) == max(filter(has_cycle, range(5, 61)), default=0)


def test_a_cycle_is_not_allowed_just_because_each_of_its_edges_is():
    story = Story(allow_loops=[["a", "b"], ["b", "c"], ["c", "a"]], **NO_RATES)
    for _ in range(15):
        story.ring("ab", 1)
        story.ring("abc", 1)
    assert (story.entry(CYCLE).severity, story.entry(CYCLE).topology.agent_count) == ("CRITICAL", 3)
