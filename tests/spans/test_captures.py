"""Real frameworks' spans against what their scripts really did."""

import random
from collections import Counter

import pytest

from engine.inputs import Finish
from engine.steps import Delegation, Return, ToolCall, UserTurn, known_at
from tests.spans.driver import NAMES, Driver, capture, end_of
from tests.story import Story


def assert_true(driver, truth):
    for key, total in driver.totals.items():
        assert key in truth.get("unchecked", {}) or total == truth[key], key
    edges = Counter(map(tuple, truth["delegations"]))
    assert (driver.edges & edges if truth.get("more_delegations_allowed") else driver.edges) == edges
    assert {name: driver.tools[name] for name in truth["tool_calls"]} == truth["tool_calls"]
    counts = driver.mapper.counts
    assert (counts.errors, counts.late, counts.waiting, counts.dropped) == (0, 0, 0, 0)


@pytest.mark.parametrize("name", NAMES)
def test_a_file_in_any_order_gives_the_truth(name):
    requests, truth = capture(name)
    random.Random(name).shuffle(requests)
    driver = Driver(live=False)
    for one in requests:
        driver.post(one)
    driver.flush()
    assert_true(driver, truth)
    refused = {"delegate_to_agent": 1} if name == "oma/delegate-nested" else {}
    assert driver.tools == truth["tool_calls"] | refused
    assert len({step.conversation for step in driver.steps}) == (36 if name == "oma/delegate-loop" else 1)
    assert len(driver.of(UserTurn)) <= 1
    assert driver.steps == sorted(driver.steps, key=known_at)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", NAMES)
def test_repeating_rebatching_and_shuffling_within_the_window_change_nothing(name, seed):
    requests, truth = capture(name)
    chance = random.Random(seed)
    arrivals = [(end_of(one) + chance.uniform(0, 1.2), one) for one in requests for _ in range(chance.randint(1, 2))]
    arrivals.sort(key=lambda arrival: arrival[0])
    driver, first = Driver(), arrivals[0][0]
    while arrivals:
        batch = [one for time, one in arrivals[: chance.randint(1, 20)] if time < arrivals[0][0] + 0.3]
        driver.wait(arrivals[len(batch) - 1][0] - first - driver.now).post(*batch)
        del arrivals[: len(batch)]
    assert_true(driver.wait().wait(), truth)


def slowly(requests):
    """A hundred times slower than recorded, so that parents come long after their children."""
    driver, first = Driver(), min(map(end_of, requests))
    for one in requests:
        driver.wait(max((end_of(one) - first) * 100 - driver.now, 0)).post(one)
    return driver.wait().wait()


@pytest.mark.parametrize("name", NAMES)
def test_a_slow_run_gives_the_truth(name):
    requests, truth = capture(name)
    assert_true(slowly(requests), truth)


@pytest.mark.parametrize("name", [name for name in NAMES if name.endswith("loop") and "tool-loop" not in name])
def test_a_loop_shows_in_the_first_third_of_its_run(name):
    requests, truth = capture(name)
    first, last = min(map(end_of, requests)), max(map(end_of, requests))
    driver = slowly([one for one in requests if end_of(one) < first + (last - first) / 3])
    for edge in set(map(tuple, truth["delegations"])):
        assert driver.edges[edge] >= 4


@pytest.mark.parametrize("version", ["v6", "v7"])
def test_calls_seen_on_the_way_down_return_on_the_way_up(version):
    driver = slowly(capture(f"vercel-ai-{version}/handoff-loop")[0])
    running = Counter((step.agent, step.target) for step in driver.of(Delegation) if step.running)
    assert running.total() > 30
    assert Counter((step.agent, step.target) for step in driver.of(Return) if step.content) == running


WITHOUT_ARGUMENTS = ("autogen/tool-loop", "google-adk/tool-loop", "oma/tool-loop")


@pytest.mark.parametrize("name", [name for name in NAMES if "tool-loop" in name])
def test_identical_calls_get_identical_digests_or_the_lack_is_reported(name):
    driver = Driver(live=False).post(*capture(name)[0]).flush()
    contents = [step.content for step in driver.of(ToolCall)]
    gaps = [gap.what for gap in driver.coverage.report()[0].missing]
    assert ("tool arguments" in gaps) == (name in WITHOUT_ARGUMENTS)
    if name not in WITHOUT_ARGUMENTS:
        assert all(content.arguments and content.result for content in contents)
        assert len({(content.arguments, content.result_shape) for content in contents}) == 1


@pytest.mark.parametrize("late", [0, 1.2])
@pytest.mark.parametrize("name", NAMES)
def test_a_capture_gets_its_verdict_in_order_or_not(name, late):
    (requests, truth), chance, driver = capture(name), random.Random(name), Driver()
    for one in sorted(requests, key=lambda one: end_of(one) + chance.uniform(0, late)):
        driver.post(one)
    story = Story()
    story.now = max(map(known_at, driver.flush().steps))
    story.engine.apply(Finish(story.now, driver.steps))
    classes = set(story.alerts())
    right = {
        "clean": not classes,
        "cyclic_delegation": "cyclic_delegation" in classes,
        "tool_loop": bool(classes) and "cyclic_delegation" not in classes,
    }
    assert "verdict" in truth.get("unchecked", {}) or right[truth["expect"]], classes
