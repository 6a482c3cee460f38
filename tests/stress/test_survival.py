"""Small versions of the crash and flood benchmarks, and a disk that takes no more."""

import re
import resource

import pytest

from benchmarks import crash, flood
from tests.service import eventually, running


def test_kills_under_load_lose_nothing_and_change_no_alert(tmp_path):
    outcome = crash.crash(2, tmp_path, disk_mb=32)
    delegations, alerts = (int(re.search(rf"([\d,]+) {what}", outcome)[1].replace(",", "")) for what in ("del", "al"))
    assert delegations > alerts > 0


@pytest.mark.parametrize("group", flood.ONE_PROCESS_EACH, ids="-".join)
def test_a_loop_is_caught_in_a_flood_that_overflows_every_table(group, monkeypatch):
    monkeypatch.setattr(flood, "PLANTED_HOPS", 12)
    small = ("--conversation-memory-mb=4", "--max-edges=500", "--max-names=500", "--max-incidents=100")
    with running("serve", *small) as service:
        for name in group:
            flood.flood(service, name, 0.0001)
        assert service.summary()["evicted"]


def test_a_full_disk_is_reported_stops_no_detection_and_passes(tmp_path):
    def limit_files(size):
        resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    with running("serve", "--prevent-cyclic-delegation", "--resolve-after=3600", log_dir=tmp_path) as service:
        service.ring("ab", 2, sessionId="before")
        limit_files(0)
        assert service.ring("xy", 15, sessionId="during")[-1] == 409
        health = service.get("/health").body
        assert (health["status"], {"timeline.jsonl", "alerts.log"} <= health["cannot_write"].keys()) == (
            "degraded",
            True,
        )
        assert re.search(r"^loopsight_disk_errors_total\S* [1-9]", service.get("/metrics").body, re.MULTILINE)
        eventually(lambda: "checkpoint.msgpack" in service.get("/health").body["cannot_write"])
        limit_files(resource.RLIM_INFINITY)
        eventually(lambda: service.get("/health").body["status"] == "ok")
        service.ring("ab", 3, sessionId="before")
        alerts = service.summary()["alerts"]
        assert {alert["conversation_id"] for alert in alerts} == {"before", "during"}
    (draft := service.run_dir / ".checkpoint.msgpack.1.tmp").touch()
    with running("serve", "--resolve-after=3600", log_dir=tmp_path) as restarted:
        assert (restarted.summary()["alerts"], draft.exists()) == (alerts, False)
