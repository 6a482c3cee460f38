"""Real runs of Open Multi-Agent that were recorded both on /trace and as spans."""

import json

import pytest

from compat_http.both_routes import BothRoutes
from engine.steps import ModelCall
from tests.inputs.restarts import DATA, Cut, Request, lines_of, play

KEYS = ("llm_calls", "input_tokens", "output_tokens", "tool_calls", "edges")


def requests_of(name):
    events = map(json.loads, lines_of(DATA / "oma-http" / f"{name}.jsonl.gz"))
    trace = [Request("/trace", json.dumps(each["body"]).encode()) for each in events if each["path"] == "/trace"]
    return trace, [Request("/v1/traces", line) for line in lines_of(DATA / "captures/oma" / f"{name}.jsonl.gz")]


@pytest.mark.parametrize("ending", [None, "SIGTERM", "kill -9"])
@pytest.mark.parametrize("ahead", [0, 1, 2, 1000])
@pytest.mark.parametrize("name", ["delegate-nested", "healthy-dag"])
def test_a_run_counts_once_however_many_events_come_before_its_spans(name, ahead, ending, tmp_path):
    trace, spans = requests_of(name)
    both = trace[:ahead] + spans + trace[ahead:]
    cuts = {min(ahead, len(trace)): Cut(ending, resend=True)} if ending else {}
    alone, together = play(spans, {}, tmp_path / "alone"), play(both, cuts, tmp_path / "together")
    assert [together[key] for key in KEYS] == [alone[key] for key in KEYS]
    assert ahead or together["usd"] == alone["usd"] > 0


def test_a_loop_across_runs_is_found_once(tmp_path):
    trace, spans = requests_of("delegate-loop")
    alone, together = play(spans, {}, tmp_path / "alone"), play(trace + spans, {}, tmp_path / "together")
    assert [together[key] for key in KEYS] == [alone[key] for key in KEYS]
    assert len(together["alerts"]) == len(alone["alerts"]) > 0


def test_another_run_on_the_other_route_counts_too(tmp_path):
    trace, spans = requests_of("delegate-nested")[0], requests_of("healthy-dag")[1]
    apart = [play(part, {}, tmp_path / str(n))["input_tokens"] for n, part in enumerate((trace, spans))]
    assert play(spans + trace, {}, tmp_path / "together")["input_tokens"] == sum(apart)


def test_a_stated_cost_is_cut_down_with_its_call():
    routes = BothRoutes()
    routes.of_trace_event([ModelCall(1, "s", "run", "a", input_tokens=700, output_tokens=50)])
    routes.note_spans([("ab", "run")])
    (rest,) = routes.of_spans([ModelCall(1, "s", "run", "a", "ab", input_tokens=900, output_tokens=100, usd=2.0)])
    assert (rest.calls, rest.input_tokens, rest.output_tokens, rest.usd) == (0, 200, 50, 0.5)
