import gzip
import io
import json
import sqlite3
from contextlib import closing

import msgspec
import pytest

from engine.steps import Delegation, ToolCall
from otel_receiver.files import InputError
from tests.inputs.builders import T0, analyze, chat_span, claude_event, claude_user, jsonl, logs, traces

REQUESTS = [traces([chat_span(1)]), traces([chat_span(2)]), logs([claude_event("api_request", 3, input_tokens=7)])]
LINES = jsonl(REQUESTS)
USAGE = (3, 207, 20)
ONE_DOCUMENT = {"resourceSpans": REQUESTS[0]["resourceSpans"] + REQUESTS[1]["resourceSpans"]} | REQUESTS[2]
FORMS = {
    "lines": LINES.encode(),
    "no last newline": LINES.rstrip().encode(),
    "blank lines and CRLF": ("\n" + LINES).replace("\n", " \r\n\r\n").encode(),
    "BOM": LINES.encode("utf-8-sig"),
    "UTF-16": LINES.encode("utf-16"),
    "gzip": gzip.compress(LINES.encode()),
    "gzip members": b"".join(gzip.compress(line.encode()) for line in LINES.splitlines(True)),
    "document": json.dumps(ONE_DOCUMENT).encode(),
    "pretty": json.dumps(ONE_DOCUMENT, indent=2).encode(),
    "pretty, unindented": json.dumps(ONE_DOCUMENT, indent=0).encode(),
    "pretty, several": "\n".join(json.dumps(request, indent=2) for request in REQUESTS).encode(),
    "array": json.dumps(REQUESTS).encode(),
    "array of lines": ("[\n" + ",\n".join(LINES.splitlines()) + "\n]").encode(),
    "Jaeger's API v3": jsonl({"result": request} for request in REQUESTS).encode(),
    "joined without newlines": "".join(json.dumps({"batches": each["resourceSpans"]}) for each in REQUESTS[:2]).encode()
    + LINES.splitlines()[2].encode(),
    "with metrics": (jsonl([{"resourceMetrics": []}]) + LINES).encode(),
}


@pytest.fixture
def file(tmp_path):
    def write(data, name="input"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data.encode() if isinstance(data, str) else data)
        return path

    return write


@pytest.mark.parametrize("form", FORMS)
def test_otlp_reads_the_same_however_it_was_saved(file, monkeypatch, form):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(FORMS[form])))
    for sink in (analyze("-"), analyze(file(FORMS[form]))):
        assert (sink.usage(), sink.skipped) == (USAGE, [])
    assert sink.progress[-1] == (len(FORMS[form]),) * 2


@pytest.mark.parametrize("at", [0, 1, 3])
@pytest.mark.parametrize(
    "bad", ['{"resourceSpans": [{"SECRET', '{"resourceSpans": [{"SECRET": 1,', "SECRET", '{"SECRET": 1}']
)
def test_a_bad_line_is_named_and_costs_nothing_else(file, bad, at):
    lines = LINES.splitlines()
    lines.insert(at, bad)
    path = file("\n".join(lines))
    sink = analyze(path)
    assert sink.usage() == USAGE
    (note,) = sink.skipped
    assert note.startswith(f"{path}:{at + 1}: ")
    assert "SECRET" not in note


def test_text_around_a_document_is_skipped(file):
    sink = analyze(file(b"```json\n" + FORMS["pretty"] + b"\n```\n"))
    assert (sink.usage(), len(sink.skipped)) == (USAGE, 2)


def test_a_truncated_gzip_keeps_what_came_before(file):
    sink = analyze(file(gzip.compress(LINES.encode(), 0)[:-40]))
    assert sink.usage() == (2, 200, 20)
    assert ":3: the gzip stream is cut short" in sink.skipped[0]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"a,b\n1,2\n", ":1: not a JSON object"),
        (b'{"hello": 1}', "not OTLP, an export of"),
        (b'{\n "resourceSpans": [\n  oops\n ]\n}', ":3: invalid JSON"),
        (b'{"resourceSpans": 5}', r"\$.resourceSpans"),
        (b"\x0a\x05\x12\x03\x0a\x01x", "invalid OTLP protobuf"),
        (b"\x7fELF\x02\x01", "binary"),
        (b"PK\x03\x04", "zip"),
        (b"\x1f\x8b\x08", "gzip"),
        (b'{"data": null, "total": 0, "errors": [{"code": 404}]}', "holds no trace"),
        (b'{"ts": 1, "event": "session_start", "data": {"format_version": 3}}', "format 3 needs a newer"),
        (b'{"ts": 1, "event": "session_start", "data": {}}', "no format version"),
    ],
)
def test_a_file_with_nothing_readable_is_an_error(file, data, cause):
    with pytest.raises(InputError, match=f"input.*{cause}"):
        analyze(file(data))


def test_a_folder_passes_over_unrelated_files(file, tmp_path):
    file("# Notes", "notes.md")
    with pytest.raises(InputError, match="no file in this folder"):
        analyze(tmp_path)
    with pytest.raises(InputError, match="No such file"):
        analyze(tmp_path / "missing")
    sink = analyze(tmp_path, file(LINES, "deep/er/data.txt"))
    assert sink.usage() == USAGE
    assert (sink.skipped, sink.outcome.files_passed_over) == ([], 1)


def test_what_lies_among_sessions_is_no_loss_but_a_damaged_export_is(file, tmp_path):
    quoted = json.dumps(claude_user(0, "Go"))
    unrelated = {
        "empty.jsonl": "",
        "no-message-yet.jsonl": jsonl([{"type": "summary", "summary": "x"}]),
        "header-only.jsonl": jsonl([{"type": "session", "id": "s"}]),
        "agent-1.meta.json": '{"agentType": "Explore"}',
        "tool-results/t.txt": quoted[:-9] + "\n" + quoted,
        "sessions.json": json.dumps({"agent:main": {"sessionId": "s"}}, indent=2),
        "torn-settings.json": '{\n  "theme": "da',
        "logs.json": json.dumps([{"sessionId": "s", "messageId": 0, "type": "user", "message": "Go"}]),
        "state.sqlite-wal": b"\x37\x7f\x06\x82\x00\x2d\xe2\x18" * 9,
        "model.pb": b"\x0a\x05\x0a\x01x\x12\x00",
    }
    with closing(sqlite3.connect(tmp_path / "state.sqlite")) as database:
        database.execute("create table notes (text)")
    for name, data in unrelated.items():
        file(data, name)
    file(LINES, "good.jsonl")
    sink = analyze(tmp_path)
    assert (sink.usage(), sink.skipped, sink.outcome.files_passed_over) == (USAGE, [], len(unrelated) + 1)
    damaged = [
        file(LINES[:60], "torn-1.json"),
        file(quoted[:-9], "torn-2.jsonl"),
        file(FORMS["gzip"][:12], "torn-3.gz"),
    ]
    assert [skip.file for skip in analyze(tmp_path).outcome.skips] == list(map(str, damaged))


@pytest.mark.parametrize(
    "text", ["a line of a log\n" * 10**6, '{"a": [' + '"word", ' * 4 * 10**6 + "1]}"], ids=["log", "json"]
)
def test_only_the_start_of_a_big_unrelated_file_is_read(file, tmp_path, text):
    file(text, "big.json")
    file(LINES, "good.jsonl")
    done = [done for done, _ in analyze(tmp_path).progress]
    assert max(filter(len(text).__gt__, done)) < len(text) / 3


def test_skips_are_all_counted_and_only_the_first_are_listed(file):
    outcome = analyze(file(LINES + "oops\n" * 500)).outcome
    assert (outcome.skip_count, [skip.line for skip in outcome.skips]) == (500, list(range(4, 54)))


def test_a_run_folder_is_replayed_oldest_part_first(file, tmp_path):
    steps = [Delegation(T0 + at, "app", "c", "a", target="b") for at in range(3)]
    start = {"ts": "", "level": "INFO", "event": "session_start", "data": {"format_version": 1}}
    for name, step in zip(["timeline-000001", "timeline-000002", "timeline"], steps, strict=True):
        line = start | {"event": "steps", "data": {"now": T0, "steps": msgspec.to_builtins([step])}}
        file(jsonl([start, line, start | {"event": "alert"}]), f"run-1/{name}.jsonl")
    latest = file("run-1\n", "latest")
    assert analyze(latest).steps == analyze(tmp_path, latest).steps == steps


def test_jaeger(file):
    def span(number, name, tags, parent=None):
        return {
            "traceID": "abc",
            "spanID": f"{number:x}",
            "operationName": name,
            "references": parent and [{"refType": "CHILD_OF", "traceID": "abc", "spanID": f"{parent:016x}"}],
            "startTime": int(T0 + number) * 10**6,
            "duration": (10 - 2 * number) * 10**6 + 0.0001,
            "tags": [{"key": key, "type": "string", "value": value} for key, value in tags.items()],
            "logs": [],
            "processID": "p1",
        }

    operation = "gen_ai.operation.name"
    spans = [
        span(1, "invoke_agent a", {operation: "invoke_agent", "gen_ai.agent.name": "a"}),
        span(2, "invoke_agent b", {operation: "invoke_agent", "gen_ai.agent.name": "b"}, 1),
        span(3, "execute_tool t", {operation: "execute_tool", "gen_ai.tool.name": "t", "error": True}, 2),
        span(4, "chat", {operation: "chat", "gen_ai.usage.input_tokens": 9, "gen_ai.usage.output_tokens": "2"}, 2),
    ]
    trace = {"traceID": "abc", "spans": spans, "processes": {"p1": {"serviceName": "app", "tags": []}}}
    for document in ({"data": [trace], "total": 0, "errors": None}, {"data": [trace]}, trace):
        sink = analyze(file(json.dumps(document, indent=4)))
        assert sink.usage() == (1, 9, 2)
        assert [(call.service, call.agent, call.target) for call in sink.of(Delegation)] == [("app", "a", "b")]
        assert [(call.agent, call.failed, call.trace) for call in sink.of(ToolCall)] == [("b", True, "abc".zfill(32))]


@pytest.mark.parametrize("indent", [None, 1])
def test_a_jaeger_download_is_read_in_blocks_and_keeps_what_precedes_a_cut(file, monkeypatch, indent):
    monkeypatch.setattr("otel_receiver.files.content.BLOCK_BYTES", 97)
    tags = [{"key": "gen_ai.operation.name", "value": "chat"}, {"key": "gen_ai.usage.input_tokens", "value": 7}]
    spans = [{"traceID": f"{n:x}", "spanID": "1", "startTime": 5, "duration": 1, "tags": tags} for n in range(1, 41)]
    traces = [{"traceID": one["traceID"], "spans": [one], "processes": {}} for one in spans]
    text = "\n".join(json.dumps({"data": half, "errors": None}, indent=indent) for half in (traces[:30], traces[30:]))
    whole = analyze(file(text.encode()))
    assert (whole.usage()[:2], whole.skipped) == ((40, 280), [])
    cut = analyze(file(text[: text.index('"traceID": "15"') + 30].encode()))
    assert (cut.usage()[0], len(cut.skipped)) == (20, 1)
