"""Whatever comes in, a parser raises only its declared error and gives only steps that can be stored."""

import json
from contextlib import suppress
from functools import partial

import msgspec
import pytest
from google.protobuf.json_format import ParseDict
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from otel_receiver.decode import DecodeError
from otel_receiver.files import InputError
from otel_receiver.files.records import records
from otel_receiver.sessions.watch import Watcher
from otel_receiver.stored_steps import decode_steps
from otel_receiver.watch_memory import WatchMemory
from tests.inputs.builders import (
    T0,
    Sink,
    analyze,
    chat_span,
    claude_lap,
    claude_reply,
    claude_user,
    claw,
    claw_lap,
    jsonl,
    tool_use,
    traces,
)
from tests.inputs.export_writers import sdk_spans, written
from tests.inputs.test_langfuse import DOWNLOAD
from tests.inputs.test_log_events import EVENTS, INFERENCE, SPANS, assert_balanced
from tests.secret import SECRET

seeded = settings(derandomize=True, max_examples=150, deadline=None, database=None)
ODD = [None, True, -1, 0, 2**70, 1e308, "", "nan", "\ud800", "x" * 300, [], [None], [{}], {}, {"text": 1}, "9999-12-31"]
JAEGER_SPAN = {
    "traceID": "a",
    "spanID": "b",
    "startTime": 1,
    "tags": [{"key": "gen_ai.operation.name", "value": "chat"}],
}
STEP = {"kind": "model", "time": T0, "service": "s", "conversation": "c", "agent": "a", "usd": 1}
SAMPLES = {
    "otlp": [EVENTS, SPANS, INFERENCE],
    "claude": [claude_user(0, "Go"), *claude_lap(1), claude_reply(2, "m", tool_use("t", "Agent", prompt="Look"))],
    "openclaw": [{"type": "session", "id": "s"}, claw(0, "user", "Go"), *claw_lap(1, "sessions_spawn", task="Look")],
    "jaeger": [{"data": [{"traceID": "a", "spans": [JAEGER_SPAN], "processes": {}}]}],
    "timeline": [{"ts": 1, "event": "steps", "data": {"now": T0, "steps": [STEP]}}],
}
_REQUESTS = [traces([chat_span(1), chat_span(2)])]
SAMPLES |= {form: [json.loads(written(form, _REQUESTS))] for form in ("tempo", "grafana", "data frame", "zipkin")}
SAMPLES["console"] = [json.loads(span.to_json()) for span in sdk_spans(_REQUESTS)]
SAMPLES["langfuse"] = [DOWNLOAD, *map(json.loads, written("langfuse", _REQUESTS).splitlines())]


def slots(node):
    for key in list(node) if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from slots(node[key])


def with_odd_values(data, sample):
    entries = json.loads(json.dumps(sample))
    found = list(slots(entries))
    for index in data.draw(st.lists(st.integers(0, len(found) - 1), max_size=3)):
        node, key = found[index]
        node[key] = data.draw(st.sampled_from(ODD))
    return jsonl(entries).encode()


def with_odd_bytes(data, body):
    at = data.draw(st.integers(0, len(body)))
    return body[:at] + data.draw(st.binary(max_size=4)) + body[at + data.draw(st.integers(0, 4)) :]


def assert_sound(sink):
    assert decode_steps(msgspec.json.encode(sink.steps)) == sink.steps
    assert sink.receiver.health()["logs_errors"] == 0
    assert_balanced(sink)


@pytest.mark.parametrize("sample", SAMPLES)
@seeded
@given(data=st.data())
def test_files(tmp_path_factory, sample, data):
    body = with_odd_values(data, SAMPLES[sample])
    path = tmp_path_factory.getbasetemp() / sample / "s.jsonl"
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(with_odd_bytes(data, body) if data.draw(st.booleans()) else body)
    with suppress(InputError):
        assert_sound(analyze(path))
    watched = Sink()
    if read := Watcher([path.parent], watched.receiver.coverage, WatchMemory(), SECRET).poll(T0):
        watched.steps += read.steps
    assert_sound(watched)


@seeded
@given(data=st.data())
def test_protobuf_logs(data):
    sink = Sink()
    body = with_odd_bytes(data, ParseDict(EVENTS, ExportLogsServiceRequest()).SerializeToString())
    try:
        sink.receiver.accept("logs", body, "protobuf", T0)
    except DecodeError:
        assert not any(sink.receiver.health().values())
    assert_sound(sink)


@pytest.mark.parametrize("form", ["protobuf", "collector proto", "collector proto zstd", "zstd stream"])
@seeded
@given(data=st.data())
def test_binary_files(tmp_path_factory, form, data):
    path = tmp_path_factory.getbasetemp() / "binary"
    path.write_bytes(with_odd_bytes(data, written(form, _REQUESTS * 2)))
    with suppress(InputError):
        assert_sound(analyze(path))


_LEAVES = st.none() | st.booleans() | st.integers() | st.text(max_size=9)
_VALUES = st.recursive(
    _LEAVES, lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=3), inner), max_leaves=9
)


@seeded
@given(
    objects=st.lists(st.dictionaries(st.text(max_size=3), _VALUES, max_size=3), min_size=1, max_size=5),
    layout=st.sampled_from(["lines", "joined", "array", "list"]),
    indent=st.sampled_from([None, 1, "\t"]),
    size=st.integers(1, 300),
)
def test_splitting_finds_each_object_wherever_the_blocks_end(objects, layout, indent, size):
    dumps = partial(json.dumps, indent=indent, ensure_ascii=False)
    texts = {"array": [objects], "list": [{"data": objects}]}.get(layout, objects)
    data = ("" if layout == "joined" else "\n").join(map(dumps, texts)).encode()
    found = records((data[at : at + size] for at in range(0, len(data), size)), "utf-8")
    expected = [*({"data": [each]} for each in objects), {"data": []}] if layout == "list" else objects
    assert [json.loads(record.whole()) for record in found] == expected
