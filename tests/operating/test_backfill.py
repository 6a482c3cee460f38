"""The history gets what happened before it was there, and what a crash kept from it."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from tests.operating.rig import end, limit_files, stop, webhook
from tests.service import ROOT, running

STORED_RUN = ROOT / "tests/data/stored-run-1"
KEEP = "--keep-days=36500"


def rows(log_dir, query):
    with closing(sqlite3.connect(log_dir / "agentsonar_logs/history.sqlite")) as connection:
        return connection.execute(query).fetchall()


@pytest.mark.parametrize("missing", [None, "checkpoint.msgpack", "timeline.jsonl"])
def test_a_run_of_format_1_comes_into_the_history_once(tmp_path, missing):
    folder = shutil.copytree(STORED_RUN, tmp_path / "agentsonar_logs" / "run-2027-01-02_12-00-00-calm-heron")
    expected = json.loads((folder / "expected.json").read_text())
    if missing:
        (folder / missing).unlink()
    for _ in range(2):
        with webhook() as hook, running("serve", KEEP, "--stop-webhook-url", hook.url, log_dir=tmp_path) as service:
            summary = service.summary()
            found = service.get("/api/conversations?q=stopped").body["conversations"]
            steps = service.get("/api/conversations/stopped").body["steps"]
            assert (len(found), len(steps)) == (1, 0 if missing == "timeline.jsonl" else found[0]["step_count"])
            assert (service.stop(), "Fault" in service.output, hook.taken) == (0, False, [])
        totals = [summary[name] for name in ("steps", "llm_calls", "input_tokens")]
        query = "SELECT sum(steps), sum(llm_calls), sum(input_tokens) FROM conversations"
        assert [*rows(tmp_path, query)[0]] == totals
        incidents = rows(tmp_path, "SELECT conversation_id, stopped FROM incidents")
        assert (len(incidents), ("stopped", 1) in incidents) == (len(summary["incidents"]), True)
        if missing != "timeline.jsonl":
            assert {id for id, _ in incidents} >= {id for id, *_ in expected["alerts"]}
            assert rows(tmp_path, "SELECT sum(input_tokens) FROM spend") == [(summary["input_tokens"],)]


def test_a_stop_by_hand_of_format_1_comes_into_the_history(tmp_path):
    folder = tmp_path / "agentsonar_logs" / "run-2027-01-02_12-00-00-calm-heron"
    shutil.copytree(ROOT / "tests/data/stored-states-1", folder)
    (folder / ".serve").touch()
    with running("serve", KEEP, log_dir=tmp_path) as service:
        service.stop()
    assert rows(tmp_path, "SELECT stopped FROM incidents WHERE conversation_id = 'by-hand'") == [(1,)]


@pytest.mark.parametrize(("killed", "next_flags"), [("sidecar", ()), ("serve", ("--fresh",))])
def test_a_killed_run_that_nobody_carries_on_with_comes_into_the_history(tmp_path, killed, next_flags):
    with running(killed, log_dir=tmp_path) as service:
        limit_files(service, 30_000)  # Room for the timeline, but not for the database.
        service.ring("ab", 6, sessionId="loop")
        stop(service, "by-hand")
        end(service, "kill")
    assert rows(tmp_path, "SELECT count(*) FROM incidents") == [(0,)]
    for _ in range(2):
        with running(killed, *next_flags, "--keep-runs=1", log_dir=tmp_path) as service:
            assert not any(incident["active"] for incident in service.get("/api/incidents").body["incidents"])
            service.stop()
        assert sorted(rows(tmp_path, "SELECT conversation_id FROM incidents")) == [("by-hand",), ("loop",)]
        assert rows(tmp_path, "SELECT sum(steps) FROM conversations") == [(13,)]
