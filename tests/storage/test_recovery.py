import json
import shutil
from pathlib import Path

import pytest

from tests.service import PATIENCE, run, running

STORED_RUN = Path(__file__).parents[1] / "data" / "stored-run-1"
CONFIG = "/api/alerts/velocity/config"


def test_report_rebuilds_after_a_kill_torn_line_and_all():
    with running(
        "sidecar", "--prevent-cyclic-delegation", "--critical-threshold", "7", "--report-title", "Prod"
    ) as sidecar:
        sidecar.ring("abc", 8)
        alerts = sidecar.summary()["alerts"]
        sidecar.process.kill()
        sidecar.process.wait()
        with (sidecar.run_dir / "timeline.jsonl").open("ab") as timeline:
            timeline.write(b'{"ts":"2027-01-02T00:00:00.0Z","level":"INFO","event":"steps","data":{"no')
        result = run("report", sidecar.log_dir / "agentsonar_logs" / "latest")
        assert (result.returncode, "1 unfinished" in result.stderr) == (0, True)
        assert sidecar.report() == alerts
        assert alerts[0]["event_type"] == "prevention"
        assert "Prod" in (sidecar.run_dir / "report.html").read_text()
        assert run("analyze", sidecar.run_dir / "timeline.jsonl").returncode == 1
        assert run("analyze", "--warning-threshold", "9", sidecar.run_dir / "timeline.jsonl").returncode == 0


@pytest.mark.parametrize("end", ["kill", "terminate"])
def test_a_restarted_serve_carries_on(tmp_path, end):
    with running("serve", "--prevent-cyclic-delegation", log_dir=tmp_path) as first:
        first.ring("ab", 15, sessionId="tripped")
        first.ring("xy", 4, sessionId="open")
        first.post(CONFIG, {"window_sec": 45, "tool_chain_threshold": 9})
        alerts, folder = first.summary()["alerts"], first.run_dir
        getattr(first.process, end)()
        first.process.wait(PATIENCE)
    with running("serve", "--tool-chain-threshold", "30", log_dir=tmp_path) as second:
        assert (second.run_dir, second.summary()["alerts"]) == (folder, alerts)
        assert "CRITICAL" not in second.output
        assert second.ingest("a", "b", sessionId="tripped").status == 409
        assert [second.get(CONFIG).body[key] for key in ("window_sec", "tool_chain_threshold")] == [45, 30]
        second.ring("xy", 1, sessionId="open")
        assert "open" in [entry["conversation_id"] for entry in second.summary()["alerts"]]
    with running("serve", "--fresh", log_dir=tmp_path) as third:
        assert (third.run_dir != folder, third.summary()["alerts"]) == (True, [])


def test_files_stay_under_the_cap_and_the_report_is_still_whole():
    with running("sidecar", "--max-disk-mb", "1") as sidecar:
        sidecar.ring("ab", 5, sessionId="early")
        for n in range(1500):
            sidecar.ingest("s" * 250, "t" * 250, sessionId=f"{n}".ljust(250, "."))
        sidecar.stop()
        folder = sidecar.run_dir
        assert sum(path.stat().st_size for path in folder.glob("timeline*")) <= 1 << 20
        assert not (folder / "timeline-000001.jsonl").exists()
        assert run("report", folder).stdout.startswith("1,510 steps, 1 alerts")


def test_detection_goes_on_when_the_run_folder_is_removed():
    with running("sidecar", "--max-disk-mb", "1") as sidecar:
        folder = sidecar.run_dir
        shutil.rmtree(folder.parent)
        assert {sidecar.ingest("s" * 250, "t" * 250, sessionId=f"{n}").status for n in range(400)} == {204}
        assert json.loads((folder / "timeline.jsonl").read_text().splitlines()[0])["event"] == "session_start"


@pytest.mark.parametrize("checkpoint", [True, False])
def test_a_run_stored_in_format_1_opens_whole(tmp_path, checkpoint):
    folder = shutil.copytree(STORED_RUN, tmp_path / "agentsonar_logs" / "run-2027-01-02_12-00-00-calm-heron")
    expected = json.loads((folder / "expected.json").read_text())
    if not checkpoint:
        (folder / "checkpoint.msgpack").unlink()
    with running("serve", log_dir=tmp_path) as service:
        summary = service.summary()
        assert {key: summary[key] for key in expected["totals"]} == expected["totals"]
        assert [[e["conversation_id"], e["severity"], e["summary"]] for e in summary["alerts"]] == expected["alerts"]
        assert service.ingest("a", "b", sessionId="stopped").status == 409
        assert service.get(CONFIG).body["window_sec"] == 90


def test_a_later_format_is_refused_and_left_alone(tmp_path):
    (tmp_path / "timeline.jsonl").write_text('{"event": "session_start", "data": {"format_version": 99}}\n')
    result = run("report", tmp_path)
    assert (result.returncode, "format 99" in result.stderr) == (2, True)
