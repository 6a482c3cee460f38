"""One run gives the same result in every format, and a torn export keeps what precedes the tear."""

import asyncio
import gzip
import io
import json
import tracemalloc
from pathlib import Path

import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import ConsoleLogRecordExporter, SimpleLogRecordProcessor

from engine.inputs import Configuration
from exporters.summary import summarize
from loopsight.runtime.analysis import Analysis
from loopsight.runtime.prices import Pricer
from otel_receiver.files import read_files
from otel_receiver.files.records import records
from otel_receiver.receiver import Receiver
from otel_receiver.spans import AttributeNames
from tests.inputs.builders import analyze, chat_span, claude_event, jsonl, logs, traces
from tests.inputs.export_writers import OF_BOTH_SIGNALS, WRITERS, length_prefixed, message, written
from tests.secret import SECRET

CAPTURES = Path(__file__).parents[1] / "data" / "captures"
PRICER = Pricer({})
CHATS = [traces([chat_span(number)], f"service-{number}") for number in range(1, 41)]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "export"


def result(path, data):
    path.write_bytes(data)
    analysis = Analysis(Configuration(), PRICER, None)
    receiver = Receiver(analysis.consume, AttributeNames(), SECRET, live=False)
    assert not read_files([path], receiver, None, lambda *_: None).skips
    analysis.replay.finish()
    summary = asyncio.run(summarize(analysis.replay.engine.views, analysis.replay.head.now, ""))
    return (
        (summary.conversation_count, summary.llm_calls, summary.input_tokens, summary.output_tokens, summary.usd),
        summary.tool_calls,
        {(edge.source, edge.target, edge.count) for edge in summary.delegations},
        {(alert.severity, alert.failure_class) for alert in summary.alerts},
    )


def assert_same(path, capture, forms):
    requests = map(json.loads, gzip.decompress(capture.read_bytes()).splitlines())
    requests = [each for each in requests if "resourceSpans" in each]
    original = result(path, jsonl(requests).encode())
    assert {form: result(path, written(form, requests)) for form in forms} == dict.fromkeys(forms, original)


@pytest.mark.parametrize("name", ["strands-builtin/healthy", "langgraph-openinference/healthy", "crewai/tool-loop"])
def test_a_run_reads_the_same_in_every_format(path, name):
    assert_same(path, CAPTURES / f"{name}.jsonl.gz", WRITERS)


@pytest.mark.parametrize("folder", sorted(folder.name for folder in CAPTURES.iterdir()))
def test_console_output_keeps_its_frameworks_dialect(path, folder):
    for capture in (CAPTURES / folder).glob("healthy*.jsonl.gz"):
        assert_same(path, capture, ["console"])


@pytest.mark.parametrize("form", OF_BOTH_SIGNALS)
def test_spans_and_logs_share_a_file(path, form):
    event = claude_event("api_request", 3, input_tokens=7) | {"traceId": "ab" * 16, "spanId": "cd" * 8}
    path.write_bytes(written(form, [CHATS[0], logs([event]), CHATS[1]]))
    sink = analyze(path)
    assert (sink.usage(), sink.skipped, {step.trace for step in sink.steps}) == ((3, 207, 20), [], {"ab" * 16})


def test_one_request_of_logs_in_protobuf(path):
    path.write_bytes(message(logs([claude_event("api_request", 3, input_tokens=7)])).SerializeToString())
    assert analyze(path).usage() == (1, 7, 0)


def test_metrics_among_protobuf_are_ignored(path):
    metrics = ExportMetricsServiceRequest(resource_metrics=[{"scope_metrics": [{"metrics": [{"name": "x" * 16}]}]}])
    path.write_bytes(length_prefixed([metrics.SerializeToString(), message(CHATS[0]).SerializeToString()]))
    sink = analyze(path)
    assert (sink.usage()[0], sink.skipped, sink.receiver.health()["spans_received"]) == (1, [], 1)


def test_the_console_exporters_log_records(path):
    out = io.StringIO("Starting\n")
    provider = LoggerProvider()
    provider.add_log_record_processor(SimpleLogRecordProcessor(ConsoleLogRecordExporter(out=out)))
    attributes = {"gen_ai.usage.input_tokens": 9, "score": float("nan")}
    provider.get_logger("app").emit(event_name="gen_ai.client.inference.operation.details", attributes=attributes)
    path.write_text(out.getvalue() + "Done\n")
    sink = analyze(path)
    assert (sink.usage(), sink.skipped) == ((1, 9, 0), [])


def test_console_output_that_was_copied_from_a_terminal(path):
    path.write_bytes(written("console", CHATS).replace(b"\n", b"   \r\n"))
    sink = analyze(path)
    assert (sink.usage()[0], sink.skipped) == (40, [])


@pytest.mark.parametrize("form", sorted(WRITERS.keys() - {"data frame", "zstd stream"}))
def test_a_torn_export_keeps_its_start_and_says_so(path, monkeypatch, form):
    monkeypatch.setattr("otel_receiver.files.content.BLOCK_BYTES", 97)
    data = written(form, CHATS)
    path.write_bytes(data[: len(data) // 2 + 60])
    sink = analyze(path)
    assert (sink.usage()[0] in (19, 20), len(sink.skipped)) == (True, 1)


@pytest.mark.parametrize("opening", ['{"batches": [', '{"trace": {"resourceSpans": [', "[[", '{\n "data": [\n  '])
def test_a_long_export_is_never_held_whole(opening):
    item = json.dumps({"text": "x" * 50_000}).encode()
    closing = "]]" if opening == "[[" else "]" + "}" * opening.count("{")
    blocks = iter([opening.encode(), *[item, b", "] * 2000, item, closing.encode()])
    tracemalloc.start()
    try:
        items = sum(len(record.whole()) > 50_000 for record in records(blocks, "utf-8"))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (items, peak < 20 << 20) == (2001, True)
