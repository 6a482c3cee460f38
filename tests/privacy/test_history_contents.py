"""An app on the real SDK talks to a real service. What is then on its disk, with and without the options?"""

import json
import sqlite3
import time
from contextlib import closing

import pytest
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from loopsight.history.chunks import unpack
from loopsight.history.excerpt_rows import KEPT_AT_EACH_END
from loopsight.history.reading.excerpts import excerpts_between
from tests.service import eventually, running
from tests.spans.driver import message

NEVER = ["healthyquery", "healthyanswer", "closingwords", "hunter2", "ann@example.com", "unnamedvalue"]
REPEATED = ["loopingquery", "loopingerror", "musingwords"]
NAMED = ["tenantacme", "tenantglobex"]
MUSING = "Let me think about these musingwords once more. I should consider all of the options again before I act."


class App:
    def __init__(self, service):
        resource = {"service.name": "app", "service.version": "1.2", "host.name": "unnamedvalue"}
        self.provider = TracerProvider(resource=Resource(resource))
        exporter = OTLPSpanExporter(f"http://127.0.0.1:{service.http_port}/v1/traces")
        self.provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=600_000))
        self.span = self.provider.get_tracer("app").start_as_current_span

    def request(self, tenant):
        return self.span("POST /chat", attributes={"app.tenant": tenant, "user.email": "ann@example.com"})

    def chat(self, conversation, lap, words=None):
        values = {"gen_ai.usage.input_tokens": 1000 + 30 * lap, "gen_ai.usage.output_tokens": 30}
        if words:
            values["gen_ai.output.messages"] = message("assistant", words)
        with self._call("chat", conversation, values):
            pass

    def tool(self, conversation, arguments, result=None, error=None):
        values = {"gen_ai.tool.name": "search", "gen_ai.tool.call.arguments": json.dumps(arguments)}
        with self._call("execute_tool", conversation, values) as span:
            if error:
                span.record_exception(error)
                span.set_attribute("error.type", type(error).__name__)
            else:
                span.set_attribute("gen_ai.tool.call.result", result)

    def _call(self, operation, conversation, values):
        common = {"gen_ai.operation.name": operation, "gen_ai.conversation.id": conversation, "gen_ai.agent.name": "a"}
        return self.span(operation, attributes=common | values, start_time=time.time_ns())


def work(service):
    app = App(service)
    with app.request("tenantacme"):
        app.chat("loop", 0)
        app.tool("loop", {"q": "healthyquery"}, "healthyanswer")
        for _ in range(3 * KEPT_AT_EACH_END):
            app.tool(
                "loop", {"q": "loopingquery", "password": "hunter2"}, error=ValueError("loopingerror ann@example.com")
            )
    with app.request("tenantglobex"):
        for lap in range(8):
            app.chat("talk", lap, MUSING)
        app.chat("talk", 8, "Here are my closingwords, which are altogether new to this conversation.")
    app.provider.shutdown()
    service.ingest("a", "b", sessionId="posted", **{"app.tenant": "tenantacme", "note": "unnamedvalue"})
    event = {"type": "tool_call", "runId": "traced", "agent": "a", "tool": "t", "isError": True}
    service.post("/trace", event | {"output": "HTTP 403 healthyanswer", "metadata": {"app.tenant": "tenantglobex"}})
    eventually(lambda: [step for step in steps_of(service, "talk") if step["kind"] == "end"])


def steps_of(service, id):
    return service.get(f"/api/conversations/{id}?limit=500").body.get("steps", [])


def database(service):
    return closing(sqlite3.connect(service.log_dir / "agentsonar_logs" / "history.sqlite", isolation_level=None))


def words_on_disk(service):
    """Also in the steps that the history has compressed."""
    stored = [path.read_bytes() for path in service.log_dir.rglob("*") if path.is_file()]
    with database(service) as connection:
        stored += [repr(unpack(packed)).encode() for (packed,) in connection.execute("SELECT packed FROM chunks")]
    return [word for word in NEVER + REPEATED + NAMED if any(word.encode() in each for each in stored)]


@pytest.mark.parametrize(
    ("flags", "expected"), [([], []), (["--excerpts"], REPEATED), (["--dimensions", "tenant=app.tenant"], NAMED)]
)
def test_only_what_was_asked_for_reaches_the_disk(flags, expected):
    with running("serve", *flags) as service:
        work(service)
        assert words_on_disk(service) == expected
        service.stop()
        assert words_on_disk(service) == expected


def test_dimensions_errors_and_excerpts_in_the_history():
    with running("serve", "--excerpts", "--dimensions", "tenant=app.tenant") as service:
        work(service)
        assert {row["id"]: row["dimensions"] for row in service.get("/api/conversations").body["conversations"]} == {
            "loop": {"tenant": "tenantacme", "version": "1.2"},
            "talk": {"tenant": "tenantglobex", "version": "1.2"},
            "posted": {"tenant": "tenantacme"},
            "traced": {"tenant": "tenantglobex"},
        }
        spend = service.get("/api/spend?by=tenant").body["rows"]
        assert {row["key"]: row["llm_calls"] for row in spend} == {"tenantacme": 1, "tenantglobex": 9}
        assert {step["error"] for step in steps_of(service, "loop")} == {None, "ValueError"}
        assert [step["error"] for step in steps_of(service, "traced")] == ["HTTP 403"]

        repeats = {id: [step["number"] for step in steps_of(service, id) if step["repeats"]] for id in ("loop", "talk")}
        service.stop()
        with database(service) as connection:
            numbers = dict(connection.execute("SELECT id, number FROM conversations"))
            loop, talk = (excerpts_between(connection, numbers[id], 1, 1000) for id in repeats)
            assert list(loop) == repeats["loop"][:KEPT_AT_EACH_END] + repeats["loop"][-KEPT_AT_EACH_END:]
            assert loop[repeats["loop"][0]] == {
                "arguments": '{"password":[redacted],"q":"loopingquery"}',
                "result": "loopingerror [redacted]",
            }
            assert set(talk) <= set(repeats["talk"])
            assert {row["result"] for row in talk.values()} == {MUSING}

            connection.execute("DELETE FROM chunks WHERE conversation = ?", (numbers["loop"],))
            assert connection.execute("SELECT DISTINCT conversation FROM excerpts").fetchall() == [(numbers["talk"],)]


def test_spend_and_waste_move_to_a_tenant_that_only_the_end_of_the_run_tells():
    def spend(by):
        rows = service.get(f"/api/spend?by={by}").body["rows"]
        return {row["key"]: (row["llm_calls"], row["tokens"], row["wasted_tokens"], row["incidents"]) for row in rows}

    with running("serve", "--dimensions", "tenant=app.tenant") as service:
        app = App(service)
        with app.request("tenantacme"):
            for lap in range(12):
                app.chat("long", lap)
                app.tool("long", {"q": "same"}, "the same answer")
            app.provider.force_flush()
            eventually(lambda: len(steps_of(service, "long")) == 24)
            before = spend("tenant")
        app.provider.shutdown()
        eventually(lambda: len(steps_of(service, "long")) == 25)

        assert list(before) == [""]
        assert all(before[""])
        assert spend("tenant") == {"tenantacme": before[""]}
        assert spend("version") == {"1.2": before[""]}
        (incident,) = service.get("/api/incidents").body["incidents"]
        assert incident["dimensions"] == {"tenant": "tenantacme", "version": "1.2"}
        service.post(f"/api/incidents/{incident['id']}/dismiss")
        assert spend("tenant") == {"tenantacme": (*before[""][:2], 0, 0)}
