"""Input that is damaged or incomplete is read as far as it goes, and is never called clean."""

import gzip
import json
import sqlite3
from contextlib import closing
from itertools import chain, zip_longest

import pytest

from otel_receiver.coverage import READ_TWICE
from otel_receiver.files import InputError
from otel_receiver.files.exports import langfuse
from otel_receiver.sessions.watch import Watcher
from otel_receiver.watch_memory import WatchMemory
from tests.inputs.builders import T0, Sink, analyze, chat_span, claude_event, claude_lap, iso, jsonl, logs, traces
from tests.inputs.test_langfuse import TRACE, observation
from tests.inputs.test_watch import Watched, laps, write
from tests.secret import SECRET

REQUESTS = [traces([chat_span(1)]), traces([chat_span(2)])]


def read(folder, **files):
    for name, data in files.items():
        (folder / f"{name}.json").write_bytes(data if isinstance(data, bytes) else json.dumps(data).encode())
    return analyze(folder)


@pytest.mark.parametrize("hole", [8, 4096, 300_000])
@pytest.mark.parametrize("entries", [REQUESTS, claude_lap(1) + claude_lap(2)])
def test_what_follows_nul_bytes_is_read(tmp_path, hole, entries):
    sink = read(tmp_path, log=bytes(hole) + jsonl(entries).encode())
    (note,) = sink.skipped
    assert (sink.usage(), "NUL bytes" in note) == ((2, 200, 20), True)


def test_messages_that_follow_nul_bytes_keep_their_first_length(tmp_path):
    messages = [json.dumps(request).encode().ljust(0x0310) for request in REQUESTS]
    sink = read(tmp_path, log=bytes(4096) + b"".join(len(each).to_bytes(4) + each for each in messages))
    assert (sink.usage(), len(sink.skipped)) == ((2, 200, 20), 1)


@pytest.mark.parametrize("data", [bytes(5000), b'[{"traceId": "65b6", "id": "f5bb", "', b'{"resourceSp'])
def test_a_file_that_is_lost_before_its_format_shows_is_listed(tmp_path, data):
    (note,) = read(tmp_path, good=REQUESTS[0], lost=data).skipped
    assert "lost.json" in note


def test_a_watched_file_is_followed_after_nul_bytes(tmp_path):
    watched = Watched(tmp_path)
    write(tmp_path / "s.jsonl", "\0" * (2 << 20) + laps(1, 2))
    assert (watched.poll(5), watched.watcher.counts.dropped) == ([1, 2], 1)


@pytest.mark.parametrize(("status", "losses"), [("PARTIAL", 1), ("COMPLETE", 0)])
def test_a_partial_trace_of_tempo_is_listed(tmp_path, status, losses):
    sink = read(tmp_path, trace={"trace": REQUESTS[0], "status": status})
    assert (sink.usage(), len(sink.skipped)) == ((1, 100, 10), losses)


def generation(number, **fields):
    return observation(f"o{number}", "GENERATION", "llm", number, number + 1, usage={"input": 5}, **fields)


def page(number, pages, items=0):
    return {"page": number, "totalPages": pages, "totalItems": items}


@pytest.mark.parametrize(
    ("metas", "losses"),
    [
        ([page(1, 1)], 0),
        ([page(1, 10)], 1),
        ([page(2, 2)], 1),
        ([page(1, 2), page(1, 2)], 1),
        ([page(2, 2), page(1, 2)], 0),
        ([page(1, 2, 99), page(2, 3, 101), page(3, 3, 102)], 0),
        ([page(1, 2, 70), page(1, 2, 80), page(2, 2, 80)], 1),
        ([{"cursor": "next"}], 1),
        ([{"cursor": "next"}, {"cursor": None}], 0),
    ],
)
def test_missing_pages_of_langfuse_are_listed(tmp_path, metas, losses):
    sink = read(tmp_path, **{f"p{at}": {"data": [generation(at)], "meta": meta} for at, meta in enumerate(metas)})
    assert (sink.usage()[0], len(sink.skipped)) == (len(metas), losses)


def test_traces_of_langfuse_without_observations_name_the_remedy(tmp_path):
    (note,) = read(tmp_path, traces={"data": [TRACE | {"observations": ["o1"]}], "meta": {}}).skipped
    assert "/api/public/observations" in note


@pytest.mark.parametrize(("order", "losses"), [("aabbcc", 0), ("abcdea", 1)])
def test_a_trace_of_langfuse_that_was_forgotten_too_early_is_listed(tmp_path, monkeypatch, order, losses):
    monkeypatch.setattr(langfuse, "MAX_RESOURCES", 2)
    rows = [generation(at, traceId=trace, userId="u") for at, trace in enumerate(order)]
    assert len(read(tmp_path, rows=rows).skipped) == losses


@pytest.mark.parametrize(
    "prefix",
    ["app-{}  | ", "\x1b[36mapp_{} |\x1b[0m ", "[pod/app-{}/main] ", "app-{} | 2026-01-01T10:00:00.123456789Z "],
)
def test_console_output_is_read_from_the_interleaved_logs_of_containers(tmp_path, prefix):
    def printed(at):
        values = {"gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": 100, "gen_ai.usage.output_tokens": 10}
        ids = {"trace_id": f"0x{at:032x}", "span_id": f"0x{at:016x}"}
        span = {"name": "chat", "context": ids, "start_time": iso(at), "end_time": iso(at + 1), "attributes": values}
        return [f"{prefix.format(at)}{line}\n" for line in ["ready", *json.dumps(span, indent=4).splitlines()]]

    sink = read(tmp_path, log="".join(chain(*zip_longest(printed(1), printed(2)))).encode())
    assert (sink.usage(), sink.skipped) == ((2, 200, 20), [])


def test_csv_and_a_compressed_database_name_the_remedy(tmp_path):
    (tmp_path / "rows.csv").write_text("id,traceId,type,startTime\ng,t,GENERATION,2026-01-01\n")
    with pytest.raises(InputError, match="CSV; export JSON"):
        analyze(tmp_path / "rows.csv")
    with closing(sqlite3.connect(tmp_path / "a.sqlite")) as database:
        database.execute("CREATE TABLE transcript_events (seq)")
    (tmp_path / "a.sqlite.gz").write_bytes(gzip.compress((tmp_path / "a.sqlite").read_bytes()))
    with pytest.raises(InputError, match="decompress it first"):
        analyze(tmp_path / "a.sqlite.gz")


@pytest.mark.parametrize("live", [True, False])
@pytest.mark.parametrize(("session", "hints"), [("s1", 1), ("other", 0)])
def test_a_session_that_comes_both_from_disk_and_over_otlp_is_pointed_out(tmp_path, live, session, hints):
    request = logs([claude_event("api_request", 1, input_tokens=7, **{"session.id": session})])
    write(tmp_path / "s.jsonl", laps(1))
    if live:
        sink = Sink()
        Watcher([tmp_path], sink.receiver.coverage, WatchMemory({}), SECRET, None).poll(T0 + 2)
        sink.send(request)
    else:
        sink = read(tmp_path, logs=request)
    assert sum(READ_TWICE in service.missing for service in sink.receiver.coverage.report()) == hints
