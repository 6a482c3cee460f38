"""Storms of fresh conversations, and the healthy fleets that look like them."""

import itertools
import random

import pytest

from engine.content import Digester
from engine.detectors import storms
from engine.inputs import Finish, Steps, Stop
from engine.steps import ModelCall, RunEnd, ToolCall, UserTurn
from loopsight.storage.snapshot import Snapshot
from tests.secret import SECRET
from tests.story import START, Story, restored

STORM = "conversation_storm"
WORDS = "amber birch cedar delta ember fjord grove heron ivory jasper kelp lotus maple north otter pearl".split()


class Traffic:
    """Runs of one service, which may overlap. They are told in the order of time."""

    def __init__(self, seed=0, content=True):
        self.chance, self.content = random.Random(seed), content
        self.steps, self._ids, self._digester = [], itertools.count(), Digester(SECRET)

    def text(self):
        return " ".join(self.chance.choices(WORDS, k=8))

    def every(self, seconds, runs, jitter=0.01):
        return itertools.accumulate(seconds * self.chance.uniform(1 - jitter, 1 + jitter) for _ in range(runs))

    def at_random(self, seconds, runs):
        return itertools.accumulate(self.chance.expovariate(1 / seconds) for _ in range(runs))

    def run(self, at, prompt="Wake up.", answer="Nothing to do.", calls=(), *, usd=0.3, agent="agent", **shape):
        """A call is a tool, its arguments, its result and perhaps True for a failure. No answer is a crash."""
        id, time, digester = f"run-{next(self._ids)}", START + at, self._digester
        wobble, took = shape.get("wobble", 3), shape.get("took", 2.0)
        tokens = shape.get("tokens", 60_000) + self.chance.randint(-wobble, wobble)

        def add(kind, **fields):
            self.steps.append(kind(time, "svc", id, agent if kind in (ModelCall, ToolCall) else "", **fields))

        def model(output, words, **more):
            said = digester.said(words) if self.content else None
            output += self.chance.randint(0, min(wobble, output // 4))
            add(ModelCall, input_tokens=tokens, output_tokens=output, usd=usd / (len(calls) + 1), said=said, **more)

        if self.content:
            add(UserTurn, text=digester.prompt(prompt))
        for tool, arguments, result, *failed in calls:
            time += took
            model(30, "", announced=(tool,))
            content = digester.tool(arguments, result, failed=bool(failed)) if self.content else None
            add(ToolCall, tool=tool, content=content, failed=bool(failed))
            tokens += 30 + len(result)
        if answer is not None:
            time += took
            model(shape.get("output", 6), answer)
            add(RunEnd)
        return id

    def tell(self, story=None, **rules):
        story = story or Story(**rules)
        steps, self.steps = sorted(self.steps, key=lambda step: step.time), []
        for step in steps:
            story.wait(min(step.time - story.now, storms.QUIET_SECONDS + 1))
            story.wait(step.time - story.now)
            story.engine.apply(Steps(story.now, [step]))
        story.wait(2 * storms.QUIET_SECONDS, every=storms.QUIET_SECONDS)
        return story


def spent_until_caught(story):
    return next((change.state.alert.finding.count for change in story.changes if is_storm(change)), None)


def is_storm(change):
    return change.state and change.state.alert.finding.trigger.failure_class == STORM


CHECKS = (("inbox", {"unread": True}, "[]"), ("calendar", {"day": "today"}, "No events"))
CRASH = (("read", {"path": "task.md"}, "Migrate the database"), ("migrate", {}, "Error: permission denied", True))


def heartbeat(traffic):
    for at in traffic.every(30, 60):
        traffic.run(at)


def clock_in_the_prompt(traffic):
    for at in traffic.every(60, 60):
        traffic.run(at, f"Tick {at}. Anything to do?", usd=0.15)


def clock_and_other_words(traffic):
    for at in traffic.every(60, 60):
        traffic.run(at, f"Tick {at}.", traffic.text(), output=traffic.chance.randint(5, 25))


def same_checks(traffic):
    for at in traffic.every(45, 60, jitter=0.1):
        traffic.run(at, answer=traffic.text(), calls=traffic.chance.sample(CHECKS, 2), output=25)


def slow_steps(traffic):
    for at in traffic.every(200, 40):
        traffic.run(at, calls=CHECKS, took=55)


def overlapping_runs(traffic):
    for at in traffic.every(10, 80):
        traffic.run(at, calls=CHECKS, took=12, usd=0.2)


def crash_loop(traffic):
    for at in traffic.every(7, 80, jitter=0.25):
        traffic.run(at, "Do the task.", None, CRASH)


def crash_loop_that_backs_off(traffic):
    for at in itertools.accumulate(min(10 * 2**n, 300) for n in range(60)):
        traffic.run(at, "Do the task.", None, CRASH, usd=0.5)


def interleaved_agents(traffic):
    for n, seconds in enumerate((20, 30, 47)):
        for at in traffic.every(seconds, 50):
            traffic.run(at + n, agent=f"agent-{n}", usd=0.1)


def interleaved_jobs_of_one_agent(traffic):
    for n, seconds in enumerate((20, 30, 47)):
        for at in traffic.every(seconds, 50):
            traffic.run(at + n, f"Check queue {n}.", tokens=60_000 + 25 * n, usd=0.1)


def workers_on_one_timer(traffic):
    for at in traffic.every(60, 30):
        for n in range(4):
            traffic.run(at + n * 0.3, usd=0.1)


def amid_healthy_traffic(traffic):
    heartbeat(traffic)
    for at in traffic.at_random(3, 600):
        size, output = traffic.chance.randint(0, 300), traffic.chance.randint(60, 600)
        traffic.run(at, traffic.text(), traffic.text(), tokens=60_000 + size, output=output)


def slow_but_dear(traffic):
    for at in traffic.every(1800, 48):
        traffic.run(at, calls=CHECKS, usd=1.0)


STORMS = [
    heartbeat,
    clock_in_the_prompt,
    clock_and_other_words,
    same_checks,
    slow_steps,
    overlapping_runs,
    crash_loop,
    crash_loop_that_backs_off,
    interleaved_agents,
    interleaved_jobs_of_one_agent,
    workers_on_one_timer,
    amid_healthy_traffic,
    slow_but_dear,
]


def cheap_job(traffic):
    for at in traffic.every(300, 900):
        traffic.run(at, usd=0.03)


def many_cheap_jobs(traffic):
    for n in range(20):
        for at in traffic.every(600, 40):
            traffic.run(at + n, agent=f"job-{n}", usd=0.06)


def daily_job(traffic):
    for at in traffic.every(86_400, 40):
        traffic.run(at, usd=4)


def job_with_new_work(traffic):
    for at in traffic.every(60, 200):
        found = traffic.text() * traffic.chance.randint(1, 9)
        traffic.run(at, answer="Done.", calls=(("inbox", {}, found), ("reply", {"to": found}, "ok")))


def job_whose_data_is_in_the_system_prompt(traffic):
    for at in traffic.every(60, 200):
        traffic.run(at, "Any anomaly?", "No.", wobble=3000, output=2)


def job_that_pauses_before_its_work(traffic):
    for at in traffic.every(60, 100):
        found = traffic.text() * traffic.chance.randint(1, 9)
        traffic.run(at, calls=(CHECKS[1], ("fetch", {}, found)), took=90)


def batch_of_short_answers(traffic):
    for at in traffic.every(2, 600):
        traffic.run(at, traffic.text(), "yes", wobble=2, output=1, usd=0.06)


def slow_batch_over_a_large_prompt(traffic):
    for at in traffic.every(12, 400):
        traffic.run(at, traffic.text(), "yes", wobble=16, output=1)


def questions_over_a_large_prompt(traffic):
    for at in traffic.at_random(20, 600):
        traffic.run(at, traffic.text(), traffic.chance.choice(("yes", "yes", "no")), output=1)


def chat(traffic):
    for at in traffic.every(10, 400, jitter=0.3):
        traffic.run(at, traffic.text(), traffic.text(), wobble=6, output=traffic.chance.randint(45, 400))


def frequent_question(traffic):
    for at in traffic.at_random(25, 1000):
        traffic.run(at, "When do you open?", "At nine.", wobble=0, usd=0.06)


def frequent_question_with_a_lookup(traffic):
    for at in traffic.at_random(4, 800):
        traffic.run(at, "When do you open?", traffic.text(), (("search", "hours", "9 to 5"),), usd=0.1, output=80)


def evaluation_of_identical_trials(traffic):
    for task in range(4):
        for at in traffic.every(40, 10):
            traffic.run(400 * task + at, f"Task {task}", "Done.", CHECKS, usd=1.5, tokens=9000 + 50 * task)


def evaluation_side_by_side(traffic):
    for n in range(50):
        traffic.run(n * 0.01, "Fix the bug.", "Done.", CHECKS, usd=0.4)


def evaluation_of_varied_trials(traffic):
    for at in traffic.every(40, 60):
        edit = ("edit", traffic.text(), traffic.text() * traffic.chance.randint(1, 9))
        traffic.run(at, "Fix the bug.", "Done.", (*CHECKS, edit), usd=1)


HEALTHY = [
    cheap_job,
    many_cheap_jobs,
    daily_job,
    job_with_new_work,
    job_whose_data_is_in_the_system_prompt,
    job_that_pauses_before_its_work,
    batch_of_short_answers,
    slow_batch_over_a_large_prompt,
    questions_over_a_large_prompt,
    chat,
    frequent_question,
    frequent_question_with_a_lookup,
    evaluation_of_identical_trials,
    evaluation_side_by_side,
    evaluation_of_varied_trials,
]


def told(scene, seed=0, content=True, **rules):
    traffic = Traffic(seed, content)
    scene(traffic)
    return traffic.tell(**rules)


@pytest.mark.parametrize("content", [True, False])
@pytest.mark.parametrize("scene", STORMS)
def test_a_storm_is_one_incident_after_a_few_dollars(scene, content):
    story = told(scene, content=content)
    assert 3 <= spent_until_caught(story) <= 12
    assert {change.state.alert.incident for change in story.changes if is_storm(change)} == {"storm-svc"}
    assert story.life(STORM).count("fired") == 1
    assert content or story.entry(STORM).severity == "WARNING"


@pytest.mark.parametrize("content", [True, False])
@pytest.mark.parametrize("scene", HEALTHY)
def test_a_healthy_service_is_no_storm(scene, content):
    assert spent_until_caught(told(scene, content=content)) is None


def test_the_alert_says_what_repeats_and_counts_each_dollar_once():
    story = told(heartbeat)
    entry, finding = story.entry(STORM), next(filter(is_storm, story.changes)).state.alert.finding
    assert entry.summary == "60 fresh conversations repeated the same run, for $18.00"
    assert (entry.severity, entry.wasted_usd) == ("CRITICAL", pytest.approx(18))
    assert finding.evidence == (
        "agent ran 11 times, about every 30 s, at $0.30 a run: each had the same prompt, "
        "called no tool and gave an answer that it had given before",
    )


def test_a_storm_with_no_rhythm_warns_only_once_it_is_dear():
    traffic = Traffic()
    for at in traffic.at_random(30, 200):
        traffic.run(at, usd=0.5)
    story = traffic.tell()
    assert 30 <= spent_until_caught(story) <= 32
    assert story.alerts()[STORM] == "WARNING"


@pytest.mark.parametrize(("calls", "usd", "limit"), [(CHECKS, 0.1, 30), ((), 0.3, 30), ((), 0.1, 90)])
def test_a_fast_storm_without_content_could_be_a_batch_and_has_to_spend_more(calls, usd, limit):
    traffic = Traffic(content=False)
    for at in traffic.every(4, 1000):
        traffic.run(at, calls=calls, usd=usd, took=1)
    assert spent_until_caught(traffic.tell()) == pytest.approx(limit, rel=0.05)


def test_a_batch_of_different_prompts_is_no_storm_however_dear():
    traffic = Traffic()
    for at in traffic.every(4, 400):
        traffic.run(at, traffic.text(), "yes", output=1)
    assert spent_until_caught(traffic.tell()) is None


def test_cheap_runs_are_a_storm_if_they_come_fast_and_free_ones_never():
    cheap, free = Traffic(), Traffic()
    for at in cheap.every(1, 500):
        cheap.run(at, usd=0.01)
        free.run(at, usd=0)
    assert 3 <= spent_until_caught(cheap.tell()) <= 3.2
    assert spent_until_caught(free.tell()) is None


def test_a_crash_loop_may_take_another_way_to_the_same_error():
    traffic = Traffic()
    for at in traffic.every(20, 40):
        traffic.run(at, "Do the task.", None, (("list", traffic.text(), traffic.text()), *CRASH))
    assert spent_until_caught(traffic.tell())


def test_a_stop_refuses_the_storm_alone_until_it_is_resumed():
    traffic = Traffic()
    heartbeat(traffic)
    story = traffic.tell(prevent=[STORM])
    again, other_prompt, other_agent = traffic.run(1900), traffic.run(1901, "Hello"), traffic.run(1902, agent="other")
    traffic.tell(story)
    assert story.verdict(again).incident == story.verdict("storm-svc").incident == "storm-svc"
    assert [story.verdict(id) for id in (other_prompt, other_agent, "not yet begun")] == [None] * 3
    story.engine.apply(Stop(story.now, "storm-svc", stopped=False))
    later = [traffic.run(2000 + at) for at in traffic.every(30, 5)]
    traffic.tell(story)
    assert not any(map(story.verdict, later))
    assert not story.entry(STORM).active


def test_a_job_that_finds_work_now_and_then_is_never_stopped():
    traffic = Traffic()
    for n, at in enumerate(traffic.every(30, 300)):
        traffic.run(at, calls=(("inbox", {}, "[]" if n % 25 else traffic.text()),), usd=1)
    assert traffic.tell(prevent=[STORM]).verdict("storm-svc") is None


def test_a_later_storm_is_an_incident_of_its_own():
    traffic = Traffic()
    for day in range(2):
        for at in traffic.every(30, 20):
            traffic.run(day * 86_400 + at)
    entries = [entry for entry in traffic.tell().summary().alerts if entry.failure_class == STORM]
    assert [entry.wasted_usd for entry in entries] == pytest.approx([6, 6])


def test_a_storm_goes_on_from_a_checkpoint_and_is_judged_at_the_end_of_the_input():
    traffic = Traffic()
    for at in traffic.every(30, 10):
        traffic.run(at)
    story = traffic.tell()
    traffic.run(story.now - START)
    story.engine.apply(Steps(story.now + 2, traffic.steps))
    story.engine = restored(list(Snapshot(story.engine)), story.configuration)
    assert story.alerts() == {}
    story.engine.apply(Finish(story.now + 2))
    assert story.alerts() == {STORM: "WARNING"}


def test_a_flood_of_other_runs_is_bounded_and_does_not_hide_a_storm(monkeypatch):
    monkeypatch.setattr(storms, "MAX_SERIES", 64)
    traffic = Traffic()
    heartbeat(traffic)
    for at in traffic.at_random(0.5, 1500):
        traffic.run(at, traffic.text(), traffic.text(), wobble=20_000, usd=0.04)
    story = traffic.tell()
    assert spent_until_caught(story) < 4
    assert len(story.engine.storms.state.series) <= 65
    assert story.engine.ledger.evicted["runs"] > 0
