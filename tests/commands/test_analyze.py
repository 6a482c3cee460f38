import gzip
import json
from pathlib import Path

import pytest

from engine.steps import ModelCall
from loopsight.runtime.prices import Price, Pricer
from tests.scenarios import alarmed
from tests.service import run

DATA = Path(__file__).parents[1] / "data"


@pytest.mark.parametrize("name", ["scenarios", "hard-scenarios"])
def test_every_scenario_gets_its_verdict(name):
    runs = [json.loads(line) for line in gzip.decompress((DATA / f"{name}.jsonl.gz").read_bytes()).splitlines()]
    wrong = {one["id"] for one in runs if alarmed(one) != (one["expect"] == "alarm")}
    assert not wrong


def test_the_readable_summary_ends_with_what_would_have_been_saved(tmp_path):
    result = run(
        "analyze", "--html", tmp_path / "r.html", DATA / "captures" / "pydantic-ai-builtin" / "handoff-loop.jsonl.gz"
    )
    assert (result.returncode, "Agents in a loop" in (tmp_path / "r.html").read_text()) == (1, True)
    assert "CRITICAL Agents in a loop" in result.stdout
    assert "would have raised 1 incident" in result.stdout.splitlines()[-2]
    assert "Spent after they would have fired" in result.stdout.splitlines()[-1]


def test_input_without_agents_does_not_pass_for_clean():
    span = {"traceId": "ab" * 16, "spanId": "cd" * 8, "name": "GET /", "startTimeUnixNano": 1, "endTimeUnixNano": 2}
    result = run("analyze", "-", input=json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}))
    assert (result.returncode, "no agent spans" in result.stderr) == (2, True)


def test_the_demo_flags_the_looping_team_alone(tmp_path):
    result = run("demo", cwd=tmp_path, env={"OTEL_SDK_DISABLED": "true"})
    assert result.returncode == 0
    (report,) = tmp_path.glob("agentsonar_logs/run-*/report.json")
    alerts = json.loads(report.read_text())
    assert {entry["service"] for entry in alerts} == {"coding-team"}
    assert "cyclic_delegation" in result.stdout


def price(model, table=None, **fields):
    call = ModelCall(
        1_798_000_000, "s", "c", "a", model=model, **{"input_tokens": 100_000, "output_tokens": 1000} | fields
    )
    Pricer(table or {}).price([call])
    return call.usd


@pytest.mark.parametrize(
    "model", ["gpt-4o", "openai/gpt-4o", "openai:gpt-4o", "openrouter/openai/gpt-4o", "GPT-4o-2024-08-06"]
)
def test_provider_prefixes_are_understood(model):
    assert price(model) == pytest.approx(0.26)


def test_cached_tokens_and_long_prompts_have_their_own_rates():
    assert price("claude-sonnet-4-5", cache_read_tokens=80_000, cache_write_tokens=10_000) == pytest.approx(0.1065)
    assert price("claude-sonnet-4-5", input_tokens=300_000, output_tokens=0) == pytest.approx(1.8)
    assert price("claude-sonnet-4-5", input_tokens=300_000, output_tokens=0, calls=10) == pytest.approx(0.9)


def test_a_stated_cost_beats_the_table_which_beats_the_bundled_data():
    table = {"gpt-4*": Price(1, 0)}
    assert [price("gpt-4o", table, usd=7.0), price("openai/gpt-4o", table), price("gpt-4o", table, usd=0.0)] == [
        7,
        0.1,
        0.1,
    ]
    assert price("gpt-4o", table, usd=7.0, estimated=True) == 0.1
    assert [price("home-grown-7b"), price("ollama/gpt-oss-20b")] == [None, None]
