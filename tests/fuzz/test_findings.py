"""The right outcome for each kind of input that fuzzing or review has found."""

import json

import pytest

from benchmarks.wire import chat, export, field, span
from engine.steps import ModelCall
from loopsight.cli.report import rebuild
from loopsight.config import configure
from loopsight.config.settings import Reporting, UsageError
from otel_receiver.stored_steps import decode_steps
from tests.fuzz import seeds
from tests.inputs.builders import T0, Sink, chat_span, jsonl, traces
from tests.service import running


def test_null_in_span_json_is_the_default():
    nulls = dict.fromkeys(["name", "parentSpanId", "startTimeUnixNano"]) | {"status": {"code": None}}
    nulls |= {"events": [{"name": None, "attributes": None}], "links": [{"spanId": None}]}
    request = traces([chat_span(1) | nulls, dict.fromkeys(chat_span(2))])
    request["resourceSpans"] += [{"resource": {"attributes": None}, "scopeSpans": [{"scope": {"name": None}}]}]
    request["resourceSpans"] += [{"scopeSpans": None}, {"scopeSpans": [{"spans": None}]}]
    sink = Sink()
    sink.send(request)
    assert (sink.usage(), sink.receiver.health()["spans_dropped"]) == ((1, 100, 10), 1)


def test_a_count_that_no_call_reaches_is_missing():
    sink = Sink()
    request = export(span(1, 1, 0, {**chat("m"), "gen_ai.usage.input_tokens": 2**53}))
    sink.receiver.accept("traces", request.body, "protobuf", T0)
    assert [(call.input_tokens, call.output_tokens) for call in sink.of(ModelCall)] == [(0, 80)]


def test_a_coding_agents_span_with_too_long_an_id_is_dropped():
    sink = Sink()
    request = export(span(1, 1, 0, {}, field(1, bytes(17)) + field(5, b"claude_code.llm_request")), "claude-code")
    sink.receiver.accept("traces", request.body, "protobuf", T0)
    sink.receiver.flush()
    assert (sink.steps, sink.receiver.health()["spans_dropped"]) == ([], 1)


def test_breadcrumbs_that_are_not_labels_are_dropped():
    steps = [seeds.steps()[0] | {"breadcrumbs": text} for text in ("x", "[" * 2000, '{"a":1}')]
    assert [step.breadcrumbs for step in decode_steps(json.dumps(steps).encode())] == ["", "", '{"a":1}']


@pytest.mark.parametrize(
    ("event", "data"),
    [
        ("tick", {"now": 1e300}),
        ("steps", {"now": T0, "steps": [seeds.steps()[0] | {"time": 1e300}]}),
        ("settings", {"now": T0, "configuration": {"agents": 7}}),
    ],
)
def test_report_skips_a_line_that_is_out_of_range(tmp_path, capsys, event, data):
    header, *rest = seeds.timeline()
    (tmp_path / "timeline.jsonl").write_text(jsonl([header, {"event": event, "data": data}, *rest]))
    rebuild(tmp_path, Reporting())
    assert "skipped 1 " in capsys.readouterr().err


def test_the_report_shows_a_run_that_was_stopped_without_an_alert():
    with running("sidecar") as sidecar:
        sidecar.ingest("a", "b", sessionId="by-hand")
        sidecar.post("/api/conversations/by-hand/stop")
        sidecar.stop()
        assert 'data-key="by-hand"' in (sidecar.run_dir / "report.html").read_text(encoding="utf-8")


def test_odd_bodies_are_taken_or_refused_by_name():
    with running("sidecar") as sidecar:
        assert sidecar.post("/ingest", b'\xef\xbb\xbf{"source": "a", "target": "b"}').status == 204
        for path, key, value in (
            ("/api/alerts/velocity/config", "window_sec", "\ud800"),
            ("/trace", "turns", 2**53),
            ("/trace", "endMs", 2**45),
        ):
            reply = sidecar.post(path, {key: value} | ({"type": "agent"} if path == "/trace" else {}))
            assert (reply.status, key in reply.body["detail"]) == (400, True)


def test_a_config_file_takes_an_escaped_emoji_but_not_half_of_one(tmp_path):
    def load(text):
        (tmp_path / "config.yaml").write_text(text)
        return configure.load({"config": tmp_path / "config.yaml"}, {}, ())

    assert load(json.dumps({"report_title": "😀"})).reporting.report_title == "😀"
    with pytest.raises(UsageError, match=r"config\.yaml"):
        load(json.dumps({"port": "\ud800"}))
