"""Each input gives its steps their dimensions, and keeps no attribute that was not named."""

import json

import pytest

from engine.dimension_keys import DimensionKeys
from engine.steps import OWN_SCOPE, STEPS_EVENT, ModelCall, RunEnd
from loopsight.config.settings import History
from otel_receiver.files import read_files
from tests.inputs import builders as b

KEYS = DimensionKeys(History(dimensions=("tenant=app.tenant", "user.id")).attributes)
CHAT = {"gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": 100, "gen_ai.usage.output_tokens": 10}
AGENT = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "a"}


def with_resource(request, values):
    next(iter(request.values()))[0]["resource"]["attributes"] += b.attributes(values)
    return request


def in_trace(number, *spans):
    return b.traces([span | {"traceId": f"{number:032x}"} for span in spans])


def of_calls(*requests, keys=KEYS):
    sink = b.Sink(dimensions=keys)
    for request in requests:
        sink.send(request)
    sink.receiver.flush()
    return [dict(call.dimensions) for call in sink.of(ModelCall)]


def in_file(tmp_path, text, name="export.json"):
    (path := tmp_path / name).write_text(text if isinstance(text, str) else json.dumps(text))
    sink = b.Sink(live=False, dimensions=KEYS)
    read_files([str(path)], sink.receiver, None, lambda *_: None)
    return [dict(call.dimensions) for call in sink.of(ModelCall)]


def test_the_defaults_are_the_version_and_the_environment():
    resource = {"service.version": "1.2", "deployment.environment": "old", "deployment.environment.name": "prod"}
    request = with_resource(b.traces([b.span("chat", 1, 0, 1, CHAT | {"user.id": "ann"})]), resource)
    assert of_calls(request, keys=DimensionKeys(History().attributes)) == [{"environment": "prod", "version": "1.2"}]


@pytest.mark.parametrize(
    ("sent", "kept"),
    [(7, "7"), (0, "0"), (1.5, "1.5"), (False, "false"), ("https://a:pw@x.test/t?k=1", "https://x.test/t")],
)
def test_a_value_is_a_clipped_name(sent, kept):
    assert of_calls(b.traces([b.span("chat", 1, 0, 1, CHAT | {"app.tenant": sent})])) == [{"tenant": kept}]


def test_equal_dimensions_are_one_object():
    sink = b.Sink(dimensions=KEYS)
    for number in (1, 2):
        sink.send(with_resource(in_trace(number, b.chat_span(number)), {"service.version": "1.2"}))
    first, second = sink.of(ModelCall)
    assert first.dimensions
    assert first.dimensions is second.dimensions


def test_the_nearest_span_above_a_call_decides():
    spans = [
        b.span("chat", 1, 1, 2, CHAT, parent=4),
        b.span("chat", 2, 4, 5, CHAT, parent=5),
        b.span("chat", 3, 7, 8, CHAT, parent=6),
        b.span("agent", 4, 0.5, 3, AGENT | {"app.tenant": "acme"}, parent=6),
        b.span("agent", 5, 3.5, 6, AGENT | {"app.tenant": "globex"}, parent=6),
        b.span("POST /run", 6, 0, 9, {"user.id": "ann", "app.tenant": "house"}),
    ]
    assert of_calls(b.traces(spans)) == [{"tenant": name, "user.id": "ann"} for name in ("acme", "globex", "house")]


def test_each_service_of_a_trace_keeps_its_own_version():
    caller = b.traces([b.span("chat", 1, 0, 1, CHAT | {"user.id": "ann"}, parent=9)], "front")
    callee = b.traces([b.span("chat", 2, 2, 3, CHAT, parent=9)], "back")
    found = of_calls(with_resource(caller, {"service.version": "1"}), callee)
    assert found == [{"user.id": "ann", "version": "1"}, {"user.id": "ann"}]


def test_a_value_holds_for_the_rest_of_its_conversation_alone():
    def run(number, conversation, **values):
        return in_trace(number, b.span("chat", 1, number, number + 1, CHAT | {"session.id": conversation} | values))

    runs = run(1, "c", **{"user.id": "ann"}), run(3, "c"), run(5, "d"), run(7, "c", **{"user.id": "bob"}), run(9, "c")
    assert [each.get("user.id") for each in of_calls(*runs)] == ["ann", "ann", None, "bob", "bob"]


def test_a_call_waits_a_moment_for_a_root_that_usually_has_a_value():
    sink, call = b.Sink(dimensions=KEYS), b.span("chat", 1, 1, 2, CHAT, parent=2)
    for number, user in enumerate(("ann", "bob"), 1):
        sink.send(in_trace(number, call))
        sink.send(in_trace(number, b.span("POST", 2, 0, 3, {"user.id": user})))
    sink.send(in_trace(3, call))
    sink.receiver.advance(b.T0 + 2)
    assert [dict(call.dimensions).get("user.id") for call in sink.of(ModelCall)] == [None, "bob", None]
    assert [dict(end.dimensions) for end in sink.of(RunEnd)] == [{"user.id": "ann"}, {"user.id": "bob"}]


def test_log_events_and_coding_agents():
    inference = CHAT | {"event.name": "gen_ai.client.inference.operation.details", "user.id": "ann"}
    events = [b.record(0, inference), b.claude_event("api_request", 1, input_tokens=5, **{"user.id": "bob"})]
    span = b.span("claude_code.llm_request", 1, 2, 3, {"session.id": "s2", "input_tokens": 5, "user.id": "cy"})
    requests = b.logs(events), b.traces([span], "claude-code", "com.anthropic.claude_code.tracing")
    found = of_calls(*(with_resource(request, {"service.version": "2"}) for request in requests))
    assert found == [{"user.id": name, "version": "2"} for name in ("ann", "bob", "cy")]


def test_forwarded_steps_keep_only_what_is_named_here_and_count_once():
    def forwarded(at, dimensions):
        step = {"kind": "model", "time": b.T0, "service": "s", "conversation": "c", "agent": "a", "input_tokens": 1}
        body = {"stringValue": json.dumps([step | {"dimensions": dimensions}])}
        request = b.logs([b.record(at, {"event.name": STEPS_EVENT}, body=body)], "loopsight", OWN_SCOPE)
        return with_resource(request, {"deployment.environment": "of the sender"})

    first = forwarded(0, [["version", "1"], ["mail", "ann@example.com"], ["tenant", "acme"]])
    assert of_calls(first, forwarded(1, [])) == [{"tenant": "acme", "version": "1"}]


def test_exports_of_other_programs(tmp_path):
    expected = [{"user.id": "ann", "version": "3"}]
    tags = [{"key": key, "value": value} for key, value in (CHAT | {"user.id": "ann"}).items()]
    process = {"serviceName": "app", "tags": [{"key": "service.version", "value": "3"}]}
    span = {"traceID": b.TRACE, "spanID": "01", "startTime": b.T0 * 1e6, "tags": tags, "processID": "p"}
    assert in_file(tmp_path, {"traceID": b.TRACE, "spans": [span], "processes": {"p": process}}) == expected

    printed = {"name": "chat", "context": {"trace_id": "0x" + b.TRACE, "span_id": "0x01"}, "end_time": b.iso(1)}
    printed |= {"attributes": CHAT | {"user.id": "ann"}, "resource": {"attributes": {"service.version": "3"}}}
    assert in_file(tmp_path, printed) == expected

    call = {"id": "o", "traceId": "t", "type": "GENERATION", "startTime": b.iso(0), "model": "m"}
    trace = {"id": "t", "timestamp": b.iso(0), "userId": "ann", "release": "3", "environment": "default"}
    assert in_file(tmp_path, trace | {"observations": [call | {"usageDetails": {"input": 5}}]}) == expected


def test_a_session_on_disk_has_its_programs_version(tmp_path):
    lines = [b.claude_user(0, "hi"), b.claude_reply(1, "r", {"type": "text", "text": "ho"}, version="2.1.0")]
    assert in_file(tmp_path, b.jsonl(lines), "s1.jsonl") == [{"version": "2.1.0"}]
