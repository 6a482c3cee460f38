"""Records that were written down and replayed leave a new mapper where the old one was."""

import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import msgspec
import pytest

from engine.secret import Keyed
from otel_receiver.spans import SpanBatch, phrases
from tests.secret import SECRET
from tests.spans.driver import NAMES, Driver, agent, capture, chat, message, span, tool

WORDS = "marmalade otters quietly juggle seventeen lighthouses"


def restarted(driver):
    """A new driver that has been given the old one's records, by way of bytes."""
    new = Driver()
    for now, records in driver.journal:
        new.now = now
        new.add(msgspec.msgpack.decode(msgspec.msgpack.encode(records), type=SpanBatch))
    return new


@pytest.mark.parametrize("resend", [False, True])
@pytest.mark.parametrize("name", NAMES)
def test_a_run_that_is_cut_and_replayed_gives_the_steps_of_an_unbroken_one(name, resend):
    requests = capture(name)[0]
    unbroken = Driver()
    for one in requests:
        unbroken.post(one)
    unbroken.flush()
    driver = Driver()
    cuts = {len(requests) * quarter // 4 for quarter in (1, 2, 3)}
    for number, one in enumerate(requests):
        if number in cuts:
            driver = restarted(driver)
            if resend:
                driver.post(*requests[:number])
        driver.post(one)
    assert driver.flush().steps == unbroken.steps


def test_another_process_gives_the_same_records_and_steps():
    script = (
        "import hashlib, msgspec; from tests.spans.driver import *\n"
        "runs = [Driver().post(*capture(name)[0]).flush() for name in NAMES if 'healthy' in name]\n"
        "said = [(run.journal, run.steps, run.coverage.report()) for run in runs]\n"
        "print(len(runs), hashlib.sha256(msgspec.msgpack.encode(said)).hexdigest())"
    )
    root = Path(__file__).parents[2]
    first, second = (
        subprocess.check_output([sys.executable, "-c", script], cwd=root, env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "12"
    )
    assert first == second
    assert int(first.split()[0]) > 10


def test_records_hold_no_word_of_a_prompt_an_argument_or_a_result():
    said = {"gen_ai.input.messages": message("user", WORDS), "gen_ai.output.messages": message("assistant", WORDS)}
    used = {"gen_ai.tool.call.arguments": json.dumps({"q": WORDS}), "gen_ai.tool.call.result": WORDS}
    turn = agent("a", 0, 9, said)
    ((_, records),) = Driver().send(chat(1, 2, said, parent=turn), tool("t", 3, 4, used, parent=turn), turn).journal
    assert records.spans[1].content.result and records.spans[2].prompt.phrases and records.spans[2].answer
    assert not [word for word in WORDS.split() if word.encode() in msgspec.msgpack.encode(records)]


def test_a_sample_of_phrases_says_nothing_of_single_words():
    sample = partial(phrases.sample, keyed=Keyed(SECRET))
    assert {sample(word) for word in WORDS.split()} == {sample("")}
    assert not phrases.echo(sample(WORDS), sample(" ".join(reversed(WORDS.split()))), [b""])
    assert phrases.echo(sample(f"They said that {WORDS}."), sample(WORDS), [b""])


@pytest.mark.parametrize("idle_seconds", [0, 7 * 3600])
def test_a_span_of_any_kind_counts_once_even_if_its_trace_is_forgotten(idle_seconds):
    root = span("request", 0, 9)
    turn = agent("a", 1, 8, parent=root)
    spans = chat(2, 3, parent=turn), tool("t", 4, 5, parent=turn), turn, root, span("GET /health", 0, 1)
    driver = Driver().send(*spans).wait().wait(idle_seconds).wait()
    steps = driver.steps[:]
    assert driver.send(*spans, *spans).flush().steps == steps
    assert driver.mapper.counts.duplicate == 2 * len(spans)


def test_nothing_is_due_until_a_wait_is_over_or_a_trace_is_idle():
    driver = Driver()
    assert not driver.mapper.is_due(10**6)
    driver.send(agent("a", 0, 1, {"gen_ai.conversation.id": "c"}))
    assert [driver.mapper.is_due(now) for now in (1, 2)] == [False, True]
    driver.wait()
    assert [driver.mapper.is_due(now) for now in (3600, 7 * 3600)] == [False, True]
    assert not driver.wait(7 * 3600).wait().mapper.is_due(10**6)
