"""What happens to followed transcripts while the service is down counts as if it had been up."""

import pytest

from otel_receiver.sessions.watch import file, watcher
from tests.inputs.builders import claude_lap, claude_reply, claude_result, claw_lap, jsonl, tool_use
from tests.inputs.restarts import ENDINGS, Restartable


@pytest.fixture(params=ENDINGS[:2])
def ending(request):
    return request.param


@pytest.fixture
def service(tmp_path):
    with Restartable(tmp_path) as service:
        service.follow_transcripts()
        service.wait(1)
        yield service


def write(service, name, entries):
    service.send(name, jsonl(entries).encode())


def laps(times, lap=claude_lap, **fields):
    return [entry for at in times for entry in lap(at, **fields)]


def calls(service):
    outcome = service.outcome()
    return outcome["llm_calls"], sum(outcome["tool_calls"].values())


@pytest.mark.parametrize("lap", [claude_lap, claw_lap])
def test_a_file_that_is_replaced_in_the_middle_of_a_call(lap, service, ending):
    entries = laps(range(6), lap)
    write(service, "a.jsonl", entries[:9])
    service.wait(1)
    write(service, "new", entries)
    (service.watched / "new").replace(service.watched / "a.jsonl")
    service.restart(ending)
    assert calls(service) == (6, 6)


def test_a_new_file_that_repeats_the_replies_of_one_that_is_gone(service, ending):
    write(service, "a.jsonl", laps(range(5)))
    service.wait(1)
    write(service, "b.jsonl", laps(range(6), sessionId="s2"))
    (service.watched / "a.jsonl").unlink()
    service.restart(ending)
    assert calls(service) == (6, 6)


def test_calls_that_are_open_behind_a_long_result(service, ending, monkeypatch):
    monkeypatch.setattr(file, "CONTEXT_BYTES", 1000)
    asked = [claude_reply(0, "m", tool_use(call, "Read", file=call)) for call in "abc"]
    write(service, "a.jsonl", [*asked, claude_result(1, "a", "x" * 2000)])
    for _ in range(2):
        service.wait(1)
        service.restart(ending)
    write(service, "a.jsonl", [claude_result(2, call, call) for call in "bc"])
    assert calls(service) == (1, 3)


def test_sessions_of_a_long_stop_count_even_if_catching_up_is_cut(service, ending, monkeypatch):
    monkeypatch.setattr(watcher, "BYTES_PER_POLL", 1000)
    write(service, "a.jsonl", laps(range(5, 10)))
    write(service, "b.jsonl", laps(range(10, 15), sessionId="s2"))
    write(service, "history.jsonl", laps([-5000], sessionId="s3"))
    service.now += 3600
    for _ in range(2):
        service.restart(ending)
        service.wait(0.25)
    assert calls(service) == (10, 10)


def test_what_was_missed_comes_in_order_of_time(service, ending, monkeypatch):
    monkeypatch.setattr(watcher, "BYTES_PER_POLL", 1000)
    write(service, "a.jsonl", laps(range(-10, 0)))
    service.wait(5)
    write(service, "a.jsonl", laps(range(0, 10, 2)))
    write(service, "b.jsonl", laps(range(1, 10, 2), sessionId="s2"))
    service.restart(ending)
    times = []
    monkeypatch.setattr(service.run.pipeline, "consume", lambda steps, _: times.extend(step.time for step in steps))
    service.wait(10)
    assert (len(times), times) == (20, sorted(times))


def test_forgotten_ids_are_counted(service):
    service.intake._watcher.counts.count_eviction(0, None)
    assert service.intake.health()["transcript_ids_evicted"] == 1
