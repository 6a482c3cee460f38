"""What expires, and what goes first when the history has no room."""

import random
from itertools import pairwise

import pytest
from msgspec.structs import replace

from loopsight.history import retention
from loopsight.history.reading.conversations import find
from loopsight.history.reading.query import Query
from tests.history.stored import DAY, Past, loop, model

TABLES = "conversations traces chunks blocks block_labels block_ids spenders spend spend_hours incidents waste".split()


def counts(past):
    return past.read(lambda db: {table: db.execute(f"SELECT count(*) FROM {table}").fetchone()[0] for table in TABLES})


def healthy(past, chance, number):
    ids = [chance.randbytes(16).hex() for _ in range(number)]
    return [model(past.now, id, trace=chance.randbytes(16).hex(), tenant=id[:1]) for id in ids for _ in range(3)]


def test_expiry_goes_by_arrival_and_leaves_nothing_behind(tmp_path):
    with Past(tmp_path, days_ago=60) as past:
        past.take([*healthy(past, random.Random(0), 2000), *loop(past.now, "loop"), model(past.now, "lasting")])
        past.tick(3600)
        past.flush()
        full = past.run.database.path.stat().st_size + past.bytes()
        past.tick(20 * DAY)
        past.take([model(past.now, "lasting", trace="00ff" * 8), model(past.now - 90 * DAY, "wrong-clock")])
        assert len(past.conversations()) == 2003
        past.tick(11 * DAY)
        for _ in range(3):
            past.flush()
        kept = {id: (row["step_count"], row["steps_removed"]) for id, row in past.conversations().items()}
        assert kept == {"lasting": (2, 1), "wrong-clock": (1, 0)}
        assert [row["id"] for row in past.read(find, Query("usd", q="f00ff00f")).rows] == ["lasting"]
        assert (past.incidents(), past.spend()["shop"]["usd"]) == ([], 0.02)
        past.tick(20 * DAY)
        past.flush()
        assert counts(past) == dict.fromkeys(TABLES, 0)
        assert set(past.run.recorder.health().values()) == {0}
    assert past.bytes() < full / 10


def test_a_stop_that_stands_does_not_expire(tmp_path):
    with Past(tmp_path, days_ago=60) as past:
        past.take([model(past.now, "c")])
        past.run.pipeline.set_stopped("c", True)
        past.flush()
        past.now += 40 * DAY
        past.flush()
        assert [row["stopped"] for row in past.incidents()] == [True]


def test_the_cap_takes_what_matters_least_first(tmp_path, monkeypatch):
    monkeypatch.setattr(retention, "MAX_LOG_BYTES", 0)
    monkeypatch.setattr(retention, "NEWEST_STEPS_SHARE", 10**9)
    chance, order = random.Random(0), []
    with Past(tmp_path) as past:
        for n in range(60):
            calls = [model(past.now, f"loop-{n}", trace=chance.randbytes(16).hex()) for _ in range(40)]
            past.take([*calls, *loop(past.now, f"loop-{n}"), *healthy(past, chance, 15)])
        recorder = past.run.recorder
        for cap in range(past.bytes(), 0, -16_000):
            recorder.retention = replace(recorder.retention, bytes=cap)
            past.now += retention.EXPIRY_SECONDS
            past.flush()
            rows = past.conversations()
            loops = [row for id, row in rows.items() if id.startswith("loop")]
            others = [row for id, row in rows.items() if not id.startswith("loop")]
            left = {
                "healthy steps": sum(not row["steps_removed"] for row in others) / 900,
                "healthy rows": len(others) / 900,
                "looping steps": sum(not row["steps_removed"] for row in loops) / 60,
                "looping rows": len(loops) / 60,
                "incidents": len(past.incidents()) / 60,
            }
            order += [name for name, share in left.items() if 0 < share < 1 and name not in order]
            shares = list(left.values())
            assert all(not earlier or later == 1 for earlier, later in pairwise(shares)), left
            gone = [row["steps_removed"] > 0 for row in others]
            assert gone == sorted(gone)
        assert {"healthy steps", "healthy rows", "incidents"} <= set(order)
        removed = {
            f"history_{kind}_removed": n
            for kind, n in zip(retention.KINDS, (past.run.views.steps, 960, 60, 1), strict=True)
        }
        assert removed.items() <= recorder.health().items()


@pytest.mark.parametrize(("megabytes", "at_once"), [(1, 50), (1, 1500), (8, 1500)])
def test_a_flood_stays_inside_the_cap(tmp_path, megabytes, at_once):
    chance = random.Random(0)
    with Past(tmp_path, max_disk_mb=megabytes) as past:
        past.take(loop(past.now, "loop"))
        for _ in range(12):
            past.take(healthy(past, chance, at_once))
            assert past.bytes() <= past.run.recorder.retention.bytes
        assert past.run.recorder.health()["history_conversations_removed"] > 0
        past.take([model(past.now, "newest")])
        assert [past.conversations()[id]["steps_removed"] for id in ("loop", "newest")] == [0, 0]
        assert past.spend()["shop"]["llm_calls"] == 13 + 36 * at_once
