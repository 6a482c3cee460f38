import random

import pytest

from engine.inputs import Stop
from engine.spend import MAX_METER_POINTS, Meter
from tests.story import Story


def work(story, laps, **model):
    for lap in range(laps):
        story.model(**model)
        story.tool("read", f"file {lap} at {story.now}", "ok")


def test_thresholds_give_notices_while_the_run_progresses():
    story = Story()
    work(story, 25, tokens=5000, usd=0.1)
    assert (story.alerts(), story.notices()) == ({}, {"token_velocity", "cost_velocity", "tool_chain"})


def test_a_lack_of_progress_backs_them_until_it_ends():
    story = Story()
    for _ in range(25):
        story.model(5000, usd=0.1)
        story.tool("read", "same", "ok")
    assert set(story.alerts()) == {"redundant_work"}
    assert len(story.entry("redundant_work").evidence.covers) == 3
    for _ in range(10):
        work(story, 5, tokens=5000, usd=0.1)
        story.wait(1)
    assert not story.summary().incidents[0].active


@pytest.mark.parametrize("signal", ["token_velocity", "cost_velocity", "tool_chain"])
def test_each_signal_can_be_enforced_or_switched_off(signal):
    enforced, off = Story(**{f"{signal}_enforce": True}), Story(**{f"{signal}_enabled": False})
    for story in (enforced, off):
        work(story, 25, tokens=5000, usd=0.1)
    assert set(enforced.alerts()) == {signal}
    assert signal not in off.notices()


def test_cache_reads_do_not_count_toward_the_token_threshold():
    story = Story()
    story.model(73_000, cache_read_tokens=71_000)
    assert story.notices() == set()


def test_conversations_add_up_to_one_notice_in_total():
    story = Story()
    for n in range(10):
        story.model(2000, conversation=f"c{n}")
    story.wait(1)
    assert [(e.failure_class, e.conversation_id) for e in story.summary().notices] == [
        ("token_velocity", "all-conversations")
    ]


def test_the_dollar_ceiling_warns_despite_progress():
    story = Story()
    work(story, 49, usd=1.0)
    assert story.alerts() == {}
    work(story, 1, usd=1.0)
    assert story.alerts() == {"cost_velocity": "WARNING"}


@pytest.mark.parametrize("budget", ["budget", "agent_budget", "service_budget"])
@pytest.mark.parametrize(("unit", "amount"), [("usd", 2.5), ("tokens", 250)])
def test_a_budget_alerts_and_trips_despite_progress(budget, unit, amount):
    story = Story(prevent=["budget_exceeded"], **{f"{budget}_{unit}": amount})
    work(story, 2, usd=1.0)
    assert (story.alerts(), story.verdict()) == ({}, None)
    work(story, 1, usd=1.0)
    assert story.alerts() == {"budget_exceeded": "CRITICAL"}
    story.engine.apply(Stop(story.now, story.verdict().incident, False))
    work(story, 2, usd=1.0)
    assert story.verdict() is None


def test_an_agents_settings_beat_its_services():
    story = Story(services={"svc": {"agent_budget_usd": 1}}, agents={"rich": {"agent_budget_usd": 4}})
    story.model(usd=2.0, agent="rich")
    assert story.alerts() == {}
    story.model(usd=2.0, agent="poor")
    assert story.entry("budget_exceeded").topology.agents_involved == ["poor"]


def test_spend_goes_to_the_edge_that_caused_it():
    story = Story()
    story.model(1, agent="boss", trace="a1")
    story.model(10, agent="worker")
    story.call("boss", "worker")
    story.handoff("boss", "editor")
    story.model(100, agent="editor")
    assert {edge.target: edge.tokens for edge in story.summary().delegations} == {"worker": 10, "editor": 100}


def test_an_announced_call_that_never_finishes_is_a_stall():
    story = Story()
    story.model(announced=("build",))
    story.wait(890, every=10)
    assert story.alerts() == {}
    story.wait(600, every=10)
    assert story.life("agent_stall") == ["fired"]
    story.tool("build")
    story.wait(120, every=10)
    assert story.life("agent_stall") == ["fired", "resolved"]


@pytest.mark.parametrize("then", [Story.end, Story.model, lambda story: story.tool("build")])
def test_a_run_that_went_on_or_ended_is_no_stall(then):
    story = Story()
    story.model(announced=("build",))
    then(story)
    story.wait(4000, every=100)
    assert story.alerts() == {}


def test_a_prompt_near_the_window_is_a_notice_only_with_progress():
    story = Story()
    story.model(185_000, context_window=200_000)
    assert story.alerts() == {"context_cliff": "WARNING"}
    story = Story()
    work(story, 1)
    story.model(185_000, context_window=200_000)
    assert (story.alerts(), "context_cliff" in story.notices()) == ({}, True)


def test_unanswered_calls_explode_in_depth_or_with_one_task():
    deep, wide = Story(), Story()
    for n in range(10):
        deep.handoff(f"a{n}", f"a{n + 1}", call=True, running=True)
    for n in range(50):
        wide.call("boss", f"w{n}", "Audit the repository")
    assert deep.alerts()["subagent_explosion"] == wide.alerts()["subagent_explosion"] == "WARNING"


def test_a_modest_fan_out_and_calls_that_finish_are_no_explosion():
    story = Story()
    for wave in range(6):
        for _ in range(16):
            story.handoff("boss", "worker", call=True, running=True, after=0.01)
        for n in range(16):
            story.returned("boss", "worker", f"part {wave}.{n}", f"found {wave * 100 + n} items")
    assert story.alerts() == {}


@pytest.mark.parametrize("seed", range(5))
def test_the_meter_agrees_with_a_plain_sum(seed):
    chance, meter, added, now = random.Random(seed), Meter(), [], 1e9
    for _ in range(2000):
        now += chance.expovariate(0.5)
        added.append((int(now - chance.random() * 10), chance.randint(0, 99)))
        meter.add(*added[-1], 0.0)
        length = chance.randint(30, 600)
        assert meter.window(now, length)[0] == sum(n for second, n in added[-700:] if second > int(now) - length)
    assert len(meter.seconds) <= MAX_METER_POINTS


def test_a_dollar_budget_is_not_blind_to_an_unpriced_model():
    story = Story(budget_usd=1)
    work(story, 1, tokens=400_000, usd=None)
    assert story.entry("budget_exceeded").evidence.unpriced
