import gzip
import json
import os
import re
import signal
import socket

import pytest

from tests.service import PATIENCE, eventually, run, running, send


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_writes_the_reports(number):
    with running("sidecar") as sidecar:
        sidecar.ring("abc", 5)
        sidecar.process.send_signal(number)
        assert sidecar.process.wait(PATIENCE) == 0
        assert [entry["summary"] for entry in sidecar.report()] == [
            "Cyclic delegation detected: c -> a -> b -> c (5 rotations)"
        ]
        assert "sha256:8ab8c7c01f2321b5" in (sidecar.run_dir / "report.html").read_text()
        lines = (sidecar.run_dir / "alerts.log").read_text().splitlines()
        assert all(re.match(r"\[SONAR \d\d:\d\d:\d\d\.\d{3}\] ", line) and line in sidecar.output for line in lines)
        assert [line[21:] for line in lines[1:]] == [
            "⚠ WARNING cycle: [c -> a -> b -> c] 5 rotations",
            "session ended (15 delegations, 1 alerts)",
        ]
        events = [json.loads(line)["event"] for line in (sidecar.run_dir / "timeline.jsonl").read_text().splitlines()]
        assert [event for event in events if event not in ("steps", "tick", "finish")] == [
            "session_start",
            "cycle_detected",
            "alert",
            "session_end",
        ]


def test_a_restart_with_allow_loops_resolves_the_open_loop(tmp_path):
    with running("serve", "--resolve-after=9999", log_dir=tmp_path) as service:
        service.ring("ab", 16)
        service.stop()
    flags = (
        "--resolve-after=9999",
        "--allow-loops=a,b",
        "--prevent-cyclic-delegation",
        "--prevent=resource_exhaustion",
    )
    with running("serve", *flags, log_dir=tmp_path) as service:
        assert set(service.ring("ab", 16)) == {204}
        assert [(each["active"], each["outcome"]) for each in service.summary()["incidents"]] == [(False, "allowed")]
        assert "RESOLVED cycle" in (service.run_dir / "alerts.log").read_text(encoding="utf-8")


def test_an_alert_resolves_when_nothing_arrives():
    with running("sidecar", "--resolve-after", "0.5") as sidecar:
        sidecar.ring("ab", 5)
        eventually(lambda: "✓ RESOLVED cycle: [a, b]" in sidecar.output)
        assert sidecar.get("/health").body["alerts_raised"] == 2


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


def test_localhost_is_both_loopback_addresses():
    with running("sidecar") as sidecar:
        assert f"AgentSonar OMA sidecar listening on http://localhost:{sidecar.port}\n" in sidecar.output
        for host in ("127.0.0.1", "::1")[: 1 + has_ipv6()]:
            assert send(sidecar.port, "GET", "/health", host=host).status == 200


def test_gzip_is_read_and_a_large_body_is_refused():
    with running("sidecar") as sidecar:
        body = gzip.compress(b'{"source": "a", "target": "b"}')
        assert sidecar.post("/ingest", body, {"content-encoding": "gzip"}).status == 204
        reply = sidecar.post("/ingest", gzip.compress(b" " * (2 << 20)), {"content-encoding": "gzip"})
        assert (reply.status, reply.body["error"]) == (413, "payload too large")
        assert sidecar.get("/health").body["events_ingested"] == 1


def test_hostile_names_stay_inert():
    names = ["<script>x</script>", "two\nlines\x1b[2J", "half \ud83d", "{ring}%s" + "n" * 5000]
    with running("sidecar") as sidecar:
        assert set(sidecar.ring(names, 5)) == {204}
        assert sidecar.stop() == 0
        assert sidecar.report()[0]["topology"]["agent_count"] == 4
        assert "<script>x" not in (sidecar.run_dir / "report.html").read_text()
        for text in (
            sidecar.output,
            (sidecar.run_dir / "alerts.log").read_text(),
            run("analyze", sidecar.run_dir).stdout,
        ):
            assert r"two\nlines\x1b[2J" in text
            assert "\x1b" not in text


def agent_event(run_id, agent, span, parent, tokens, start):
    usage = {"input_tokens": tokens, "output_tokens": 1 if parent else 2}
    ids = {"runId": run_id, "taskId": "t", "spanId": f"{run_id}-{span}", "parentId": parent and f"{run_id}-{parent}"}
    return {"type": "agent", "agent": agent, "tokens": usage, "turns": 1, "startMs": start, "endMs": start + 50, **ids}


@pytest.mark.parametrize("order", [1, -1])
def test_a_cycle_across_trace_events_counts_tokens_once_and_trips_ingest(order):
    with running("sidecar", "--prevent-cyclic-delegation") as sidecar:
        for n, (caller, callee) in enumerate(["ab", "ba"] * 15):
            assert not n % 29 or sidecar.get("/api/conversations/default/verdict").status == 200
            events = [
                agent_event(f"r{n}", callee, 2, 1, 100, n * 1000 + 10),
                agent_event(f"r{n}", caller, 1, None, 300, n * 1000),
            ]
            for event in events[::order] * 2:
                assert sidecar.post("/trace", event).status == 204
        summary = sidecar.summary()
        assert (summary["input_tokens"], summary["output_tokens"], summary["usd"]) == (9000, 60, None)
        assert sidecar.ingest("x", "y").body["agentsonar"]["rotations"] == 15


def test_a_bad_trace_event_names_its_field():
    with running("sidecar") as sidecar:
        reply = sidecar.post("/trace", {"type": "agent", "agent": "a", "tokens": {"input_tokens": -1}})
        assert (reply.status, "input_tokens" in reply.body["detail"]) == (400, True)
        assert sidecar.get("/health").body["trace_events_stashed"] == 0


def test_retention_spares_live_runs_and_other_folders(tmp_path):
    root = tmp_path / "agentsonar_logs"
    with running("sidecar", log_dir=tmp_path) as first:
        live = first.run_dir
        # It keeps its lock while frozen, and no checkpoint of its own can make its folder the newest again.
        first.process.send_signal(signal.SIGSTOP)
        os.waitpid(first.process.pid, os.WUNTRACED)
        os.utime(live, (1, 1))
        for age, name in enumerate(["run-2020-01-01_00-00-00-old-one", "run-2020-01-02_00-00-00-old-two", "run-mine"]):
            (root / name).mkdir()
            os.utime(root / name, (age + 2, age + 2))
        with running("sidecar", log_dir=tmp_path, env={"AGENTSONAR_KEEP_RUNS": "2"}) as second:
            kept = {path.name for path in root.glob("run-*")}
            assert kept == {live.name, second.run_dir.name, "run-2020-01-02_00-00-00-old-two", "run-mine"}
    assert (root / ".gitignore").read_text().endswith("\n*\n")


def test_disabled_answers_but_counts_and_writes_nothing():
    with running("sidecar", "--prevent-cyclic-delegation", env={"AGENTSONAR_DISABLED": "enabled"}) as sidecar:
        assert set(sidecar.ring("ab", 20)) == {204}
        assert sidecar.get("/health").body["events_ingested"] == 0
        assert sidecar.stop() == 0
        assert not (sidecar.log_dir / "agentsonar_logs").exists()


def test_no_console_keeps_alerts_off_the_console_only():
    with running("sidecar", "--no-console", "--no-report") as sidecar:
        sidecar.ring("ab", 5)
        sidecar.stop()
        assert "SONAR " not in sidecar.output
        assert "WARNING cycle" in (sidecar.run_dir / "alerts.log").read_text()
