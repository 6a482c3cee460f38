"""OpenClaw's database is followed while it is written."""

import logging
import random
import sqlite3

import pytest

from otel_receiver.sessions.watch import watcher
from tests.inputs.builders import analyze, claw_lap, iso, jsonl
from tests.inputs.claw_database import ClawDatabase
from tests.inputs.restarts import ENDINGS, Restartable
from tests.inputs.test_watch import Watched, write


def laps(*times):
    return [entry for at in times for entry in claw_lap(at, command="x" * 1000 * (at % 2))]


def test_rows_count_as_they_are_committed(tmp_path):
    watched = Watched(tmp_path)
    watched.poll()
    database = ClawDatabase(tmp_path)
    database.add("a", laps(1))
    assert watched.poll() == [1]
    database.sql.execute("BEGIN IMMEDIATE")
    database.add("a", laps(2, 3))
    assert watched.poll(3) == [1]
    database.sql.execute("COMMIT")
    assert watched.poll() == [1, 2, 3]
    # Nothing that we hold keeps the writer from emptying its log.
    assert database.sql.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone() == (0, 0, 0)
    database.add("a", laps(4))
    database.sql.close()
    assert watched.poll(2) == [1, 2, 3, 4]


def test_history_does_not_count_whenever_it_is_written(tmp_path):
    database = ClawDatabase(tmp_path)
    database.add("a", laps(-5000, -20))
    watched = Watched(tmp_path)
    assert watched.poll(2) == [-19]
    database.add("imported", laps(-9000, -8000))
    database.add("fork", [{"type": "session", "id": "fork", "timestamp": iso(0), "parentSession": "a"}, *laps(-20, 1)])
    assert watched.poll(2) == [-19, 1]
    database.sql.execute("DELETE FROM transcript_events WHERE session_id = 'imported'")
    database.add("imported", laps(-9000, -8000, -7000, 2))
    assert watched.poll(2) == [-19, 1, 2]


def test_a_session_goes_on_counting_whatever_its_clock_says(tmp_path):
    database, watched = ClawDatabase(tmp_path), Watched(tmp_path)
    database.add("a", [{"type": "session", "id": "a", "timestamp": iso(-9000)}])
    watched.poll()
    database.add("a", laps(-8000))
    assert watched.poll() == [-7999]


@pytest.mark.parametrize("seed", range(5))
def test_each_entry_counts_once_however_the_rows_are_moved(seed, tmp_path, monkeypatch):
    chance, database, watched = random.Random(seed), ClawDatabase(tmp_path), Watched(tmp_path)
    monkeypatch.setattr(watcher, "BYTES_PER_POLL", 3000)
    sessions = {"a": [], "b": [], "c": []}
    for at in range(40):
        name = chance.choice(list(sessions))
        sessions[name] += laps(at)
        if chance.random() < 0.3:
            kept = chance.randrange(len(sessions[name]) - 1)
            database.sql.execute("DELETE FROM transcript_events WHERE session_id = ? AND seq >= ?", (name, kept))
            database.add(name, sessions[name][kept:])
        else:
            database.add(name, laps(at))
        if chance.random() < 0.1:
            database.sql.execute("VACUUM")
        watched.poll(chance.randrange(3))
    assert sorted(watched.poll(60)) == list(range(40))
    assert watched.usage()[0] == 40


@pytest.mark.parametrize("ending", ENDINGS[:2])
def test_a_restart_in_the_middle_of_a_subagents_call(ending, tmp_path):
    with Restartable(tmp_path) as service:
        service.follow_transcripts()
        database, entries = ClawDatabase(service.watched), laps(*range(6))
        database.begin("root", "agent:main:main")
        database.begin("child", "agent:main:subagent:1", spawned_by="agent:main:main")
        database.add("root", laps(-1))
        database.add("child", entries[:5])
        service.wait(2)
        database.add("child", entries[5:8])
        service.now += 4000
        service.restart(ending)
        service.wait(2)
        database.add("child", entries[8:])
        outcome = service.outcome()
        assert (outcome["llm_calls"], outcome["tool_calls"]) == (7, {"exec": 7})


def test_a_database_that_stays_unreadable_is_named_once(tmp_path, caplog):
    database, watched = ClawDatabase(tmp_path), Watched(tmp_path)
    database.add("a", laps(1))
    database.sql.close()
    whole = database.path.read_bytes()
    database.path.write_bytes(b"torn" * 1024)
    assert watched.poll(30) == []
    assert caplog.text.count("file is not a database") == 1
    database.path.write_bytes(whole)
    assert watched.poll(2) == [1]


def test_a_folder_without_sessions_is_named_once(tmp_path, caplog):
    caplog.set_level(logging.WARNING)
    write(tmp_path / "notes.jsonl", '{"note": 1}\n')
    sqlite3.connect(tmp_path / "other.sqlite").execute("CREATE TABLE t (a)").connection.close()
    watched = Watched(tmp_path)
    watched.poll(5)
    assert [record.message for record in caplog.records if str(tmp_path) in record.message] == [caplog.messages[0]]
    assert "holds no session" in caplog.messages[0]
    assert watched.watcher.survey.barren
    write(tmp_path / "a.jsonl", jsonl(laps(6)))
    assert watched.poll(2) == [6]
    assert "now holds a session" in caplog.messages[1]
    assert not watched.watcher.survey.barren


def test_a_folder_of_idle_sessions_is_not_complained_of(tmp_path, caplog):
    write(tmp_path / "a.jsonl", jsonl(laps(-9000)), at=-9000)
    assert Watched(tmp_path).poll(3) == []
    assert not caplog.messages


def test_rows_without_their_keys_cost_only_themselves(tmp_path):
    database, watched = ClawDatabase(tmp_path), Watched(tmp_path)
    database.sql.execute("INSERT INTO transcript_events (session_id) VALUES (NULL), ('a')")
    database.add("b", laps(1))
    assert watched.poll(2) == [1]
    assert analyze(tmp_path).usage()[0] == 1
