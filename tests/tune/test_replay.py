"""A replay raises what the live engine did, across conversations and over hours, and in the order of arrival."""

import random

import pytest

from loopsight.tune import arrivals
from loopsight.tune.arrivals import Selection
from loopsight.tune.comparison import compare
from loopsight.tune.read_only import ReadOnly
from tests.story import Story
from tests.tune.histories import recorded


def busy_day(story):
    for run in range(40):
        story.conversation = f"run-{run}"
        story.user("Check the inbox")
        story.model(tokens=50_000, usd=0.2, output_tokens=5)
        story.handoff("left", "right", conversation="left")
        story.handoff("right", "left", conversation="right")
        story.wait(60, every=1)
        story.incidents()
    story.model(announced=("deploy",), conversation="hung")
    story.wait(1500, every=10)
    story.tool("deploy", "v1", "done", conversation="hung")
    story.wait(100, every=10)


def compared(folder, story, **rules):
    new = Story(service_budget_usd=5, **rules).configuration
    return compare(ReadOnly(folder), story.configuration, new, Selection(), lambda share: None)


@pytest.fixture(scope="module")
def day(tmp_path_factory):
    with recorded(folder := tmp_path_factory.mktemp("day"), service_budget_usd=5) as story:
        busy_day(story)
        assert len(story.incidents()) == 4
    return folder, story


def test_storms_shared_cycles_budgets_and_stalls_are_raised_again(day):
    comparison = compared(*day)
    assert (comparison.unchanged, comparison.not_replayed) == (4, 0)


@pytest.mark.parametrize(
    ("rules", "kind", "failure_class", "later"),
    [
        ({"storm_usd": 100}, "go", "conversation_storm", None),
        ({"stall_after": 1200}, "move", "agent_stall", 300),
        ({"stall_after": 2000}, "go", "agent_stall", None),
        ({"critical_threshold": 20}, "move", "cyclic_delegation", 5 * 64),
    ],
)
def test_a_setting_changes_its_own_incident_alone(day, rules, kind, failure_class, later):
    comparison = compared(*day, **rules)
    [difference] = getattr(comparison, kind)
    assert (difference.failure_class, difference.later_seconds, comparison.unchanged) == (failure_class, later, 3)


@pytest.mark.parametrize("seed", range(5))
def test_steps_come_in_the_order_in_which_they_arrived(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(arrivals, "STEPS_PER_SORT", 10)
    monkeypatch.setattr(arrivals, "CHUNKS_PER_READ", 7)
    chance = random.Random(seed)
    with recorded(tmp_path) as story:
        for number in range(4000):
            story.model(tokens=number, usd=0, conversation=str(int(chance.expovariate(0.7))))
            if chance.random() < 0.002:
                story.incidents()
        story.incidents()
        pages = list(arrivals.arrivals(ReadOnly(tmp_path), Selection(), 4000, lambda share: None))
    assert [taken.step.input_tokens for page in pages for taken in page] == list(range(4000))
    assert len(pages) > 3
