"""Runs whose conversation is named only by the root span, through the real SDK and the real service."""

import json

import pytest
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from engine.core import Engine
from engine.inputs import Configuration, Steps
from engine.rules import Rules
from engine.steps import ModelCall, RunEnd
from tests.service import eventually, run, running

ORDER = "/api/conversations/order-4172"
ROOT = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "a", "gen_ai.conversation.id": "order-4172"}
CHAT = {"gen_ai.operation.name": "chat", "gen_ai.agent.name": "a", "gen_ai.request.model": "m"}


def take_turn(service):
    """It costs $0.60, and its root ends only when its call is in the history. Returns its trace id."""
    provider = TracerProvider(resource=Resource({"service.name": "shop"}))
    provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter(f"http://127.0.0.1:{service.port}/v1/traces")))
    tracer = provider.get_tracer("shop")
    with tracer.start_as_current_span("invoke_agent a", attributes=ROOT) as root:
        trace = f"{root.get_span_context().trace_id:032x}"
        tracer.start_span("chat m", attributes=CHAT | {"gen_ai.usage.input_tokens": 60}).end()
        eventually(lambda: service.get(f"/api/conversations/{trace}").status == 200)
    provider.shutdown()
    eventually(lambda: service.get(f"/api/conversations/{trace}").body["part_of"])
    return trace


@pytest.mark.parametrize("budget", ["budget_usd", "agent_budget_usd"])
def test_late_runs_add_up_under_their_name_across_a_crash(tmp_path, budget):
    config = tmp_path / "config.yaml"
    prices = {"m": {"input": 10_000, "output": 10_000}}
    config.write_text(json.dumps({budget: 1.5, "prevent": ["budget_exceeded"], "prices": prices}))
    with running("serve", "--config", config, log_dir=tmp_path) as service:
        traces = [take_turn(service), take_turn(service)]
        assert [service.get(f"{ORDER}/verdict").status, service.get(ORDER).body["usd"]] == [200, 1.2]
    with running("serve", "--config", config, log_dir=tmp_path) as service:
        assert service.get(f"{ORDER}/verdict").status == 200
        traces.append(take_turn(service))
        assert service.get(f"{ORDER}/verdict").status == 409

        whole = service.get(ORDER).body
        assert (whole["id"], whole["usd"], whole["tokens"], whole["llm_calls"]) == ("order-4172", 1.8, 180, 3)
        assert [other["id"] for other in whole["others"]] == traces[::-1]
        assert [incident["failure_class"] for incident in whole["incidents"]] == ["budget_exceeded"]
        rows = service.get("/api/conversations?q=DER-41").body["conversations"]
        assert {row["id"]: row["usd"] for row in rows} == {"order-4172": 0} | dict.fromkeys(traces, 0.6)
        assert traces[0] in [
            row["id"] for row in service.get(f"/api/conversations?q={traces[0]}").body["conversations"]
        ]
        assert [row["usd"] for row in service.get("/api/spend").body["rows"]] == [1.8]
        assert service.get(f"{ORDER}?service=other").status == 404

        [live] = service.summary()["alerts"]
        assert "spent $1.80" in json.dumps(live)
        for verb, status in (("resume", 200), ("stop", 409)):
            assert (service.post(f"{ORDER}/{verb}").status, service.get(f"{ORDER}/verdict").status) == (200, status)
        service.stop()
        [again] = json.loads(run("analyze", "--json", "--config", config, service.run_dir).stdout)["alerts"]
        assert (again["conversation_id"], again["evidence"]) == ("order-4172", live["evidence"])


def test_a_run_that_ends_twice_is_charged_once():
    engine, trace = Engine(Configuration(Rules(budget_usd=1))), "ab" * 16
    call, end = ModelCall(1, "s", trace, "a", trace, usd=0.6), RunEnd(1, "s", "c", "", trace, named_late=True)
    engine.apply(Steps(1, [call, end, end]))
    assert not any(change.incident_level for change in engine.take_changes())
    engine.apply(Steps(2, [call, end]))
    assert [change.conversation_id for change in engine.take_changes() if change.incident_level] == ["c"]
