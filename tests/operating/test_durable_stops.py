"""No stop, resume or pending hook is lost to a full disk, a damaged file or a kill."""

import asyncio
import shutil
import time
from contextlib import closing

import pytest

from loopsight.config import configure
from loopsight.runtime.faults import Faults
from loopsight.runtime.prices import Pricer
from loopsight.runtime.run import Run
from tests.operating.rig import end, limit_files, spend, stop, verdicts, webhook
from tests.service import PATIENCE, ROOT, eventually, running


def fill_up(service):
    """The timeline, the checkpoint and the history can no longer be written. The start of stops.jsonl can."""
    for number in range(200):
        service.ingest("s" * 200, "t" * 200, sessionId=f"filler-{number}")
    limit_files(service, 20_000)


@pytest.fixture
def one_day():
    """A daily stop lifts at midnight, so a test of one begins after that if it is near."""
    left = 86_400 - time.time() % 86_400
    time.sleep(left if left < PATIENCE else 0)


@pytest.mark.parametrize("how", ["terminate", "kill"])
def test_stops_and_resumes_outlast_a_full_disk(tmp_path, how, one_day):
    flags = ("--prevent-cyclic-delegation", "--prevent=budget_exceeded", "--service-budget-tokens=500")
    with running("serve", *flags, log_dir=tmp_path) as service:
        stop(service, "resumed", "again", "stays")
        service.ring("xy", 6, sessionId="known")
        fill_up(service)
        assert [service.post(f"/api/conversations/{id}/resume").status for id in ("resumed", "again")] == [200, 200]
        stop(service, "known", "unknown", "again")
        assert service.ring("pq", 15, sessionId="tripped")[-1] == 409
        spend(service, "spender")
        refusal, stops = service.get("/api/conversations/tripped/verdict").body, service.get("/api/stops").body
        assert service.post("/api/budget/pause").status == 200
        assert "timeline.jsonl" in service.get("/health").body["cannot_write"]
        end(service, how)
    ids = ("resumed", "again", "stays", "known", "unknown", "tripped", "budget-shop")
    for _ in range(2):
        with running("serve", *flags, log_dir=tmp_path) as service:
            assert service.get("/api/stops").body["paused"]
            service.post("/api/budget/resume")
            assert verdicts(service, *ids) == [200, *[409] * 6]
            assert service.get("/api/conversations/tripped/verdict").body == refusal
            found = service.get("/api/stops").body["stops"]
            assert {(s["id"], s["since"], s["failure_class"]) for s in found} == {
                (s["id"], s["since"], s["failure_class"]) for s in stops["stops"]
            }
            service.post("/api/budget/pause")
            assert "Fault" not in service.output
    with running("serve", *flags, log_dir=tmp_path) as service:
        service.post("/api/budget/resume")
        assert len(service.post("/api/conversations/resume", {"all": True}).body["resumed"]) == 6
        assert (set(verdicts(service, *ids)), service.summary()["health"]["faults"]) == ({200}, 0)


def test_a_daily_stop_that_was_repeated_by_hand_on_a_full_disk_stays_one_by_hand(tmp_path, one_day):
    flags = ("--prevent=budget_exceeded", "--service-budget-tokens=500")
    with running("serve", *flags, log_dir=tmp_path) as service:
        spend(service, "spender")
        fill_up(service)
        assert service.post("/api/conversations/budget-shop/stop").status == 200
    with running("serve", *flags, log_dir=tmp_path) as service:
        assert [(s["id"], s["by_hand"]) for s in service.get("/api/stops").body["stops"]] == [("budget-shop", True)]


def test_a_stop_that_cannot_be_stored_says_so_and_is_stored_once_it_can_be(tmp_path):
    with running("serve", log_dir=tmp_path) as service:
        service.ingest("a", "b", sessionId="x")
        limit_files(service, 0)
        for path, body in (("conversations/x/stop", {}), ("budget/resume", {}), ("conversations/resume", {"ids": []})):
            reply = service.post(f"/api/{path}", body)
            assert (reply.status, reply.body["ok"], reply.body["error"]) == (507, False, "not stored")
        assert verdicts(service, "x") == [409]
        limit_files(service, 5000)
        assert service.post("/api/conversations/x/stop").status == 200
    with running("serve", log_dir=tmp_path) as service:
        assert verdicts(service, "x") == [409]


@pytest.mark.parametrize("lost", ["checkpoint", "everything else"])
def test_stops_outlast_a_damaged_checkpoint_and_a_rotated_timeline(tmp_path, lost):
    with running("serve", "--max-disk-mb=1", log_dir=tmp_path) as service:
        stop(service, "early", "resumed")
        service.post("/api/conversations/resume", {"ids": ["resumed"]})
        for number in range(600):
            service.ingest("s" * 250, "t" * 250, sessionId=f"{number}")
        service.stop()
        folder = service.run_dir
    assert not (folder / "timeline-000001.jsonl").exists()
    for path in [folder / "checkpoint.msgpack", *(folder.glob("timeline*") if lost != "checkpoint" else ())]:
        path.write_bytes(b"damaged")
    with running("serve", "--max-disk-mb=1", log_dir=tmp_path) as service:
        assert verdicts(service, "early", "resumed") == [409, 200]


def test_the_file_of_stops_stays_small_and_survives_a_torn_line(tmp_path):
    with running("serve", "--max-disk-mb=1", log_dir=tmp_path) as service:
        stop(service, "stays")
        for _ in range(150):
            stop(service, "x")
            service.post("/api/conversations/x/resume")
        path = service.run_dir / "stops.jsonl"
    assert path.stat().st_size < 100_000
    path.write_bytes(path.read_bytes().rstrip() + b'\n{"event":"stopped","ke')
    with running("serve", log_dir=tmp_path) as service:
        stop(service, "later")
    for timeline in path.parent.glob("[tc]*"):
        timeline.unlink()
    with running("serve", log_dir=tmp_path) as service:
        assert verdicts(service, "stays", "x", "later") == [409, 200, 409]


def ids_of(bodies):
    return sorted(body["conversation_id"] or "" for body in bodies)


@pytest.mark.parametrize("how", ["terminate", "kill"])
def test_pending_hooks_run_after_a_restart_and_no_others(tmp_path, how):
    calls = tmp_path / "calls"
    with webhook() as hook:
        command = f"sh -c 'echo $STOP_CONVERSATION_ID >> {calls}'"
        flags = ("--stop-webhook-url", hook.url, "--stop-command", command, "--prevent-cyclic-delegation")
        with running("serve", *flags, log_dir=tmp_path) as service:
            stop(service, "done")
            eventually(lambda: service.summary()["health"]["stop_webhook_sent"])
            hook.status = 503
            service.ring("ab", 15, sessionId="pending")
            stop(service, "lifted")
            service.post("/api/budget/pause")
            eventually(lambda: service.summary()["health"]["stop_command_sent"] == 4)
            [first, *_] = eventually(lambda: [body for body in hook.refused if body["conversation_id"] == "pending"])
            service.post("/api/conversations/lifted/resume")
            end(service, how)
        hook.status = 200
        for _ in range(2):
            with running("serve", *flags, log_dir=tmp_path) as service:
                eventually(lambda: not service.summary()["health"]["stop_webhook_waiting"])
                service.stop()
    assert (ids_of(hook.taken), first in hook.taken) == (["", "done", "pending"], True)
    assert sorted(calls.read_text().split()) == ["done", "lifted", "pending"]


@pytest.mark.parametrize(("cut", "called"), [(b'{"event":"stopped"', ["x"]), (b'{"event":"hooks', ["x"]), (b"", [])])
def test_a_kill_between_the_stop_and_the_queueing_costs_no_hook(tmp_path, cut, called):
    """With nothing cut, the stop is one that had no hook to call, and a hook that is set up later is not told."""
    with running("serve", log_dir=tmp_path) as service:
        stop(service, "x")
        path = service.run_dir / "stops.jsonl"
    if cut:
        path.write_bytes(path.read_bytes().partition(cut)[0])
    with webhook() as hook, running("serve", "--stop-webhook-url", hook.url, log_dir=tmp_path) as service:
        eventually(lambda: not service.summary()["health"]["stop_webhook_waiting"])
        assert ids_of(hook.taken) == called


def test_a_dismissal_outlasts_the_loss_of_its_line_in_the_timeline(tmp_path):
    def opened():
        settings = configure.load({"log_dir": str(tmp_path)}, {}, ())
        return closing(Run(settings, Pricer({}), Faults(), resumable=True))

    with opened() as run:
        run.pipeline.set_stopped("default", True)
        timeline = run.folder.path / "timeline.jsonl"
        before = timeline.read_bytes()
        run.dismiss(run.views.latest_incident("default"))
        assert asyncio.run(run.make_durable())
    timeline.write_bytes(before)
    with opened() as run:
        assert (run.views.latest_incident("default").dismissed, run.views.verdict("default")) == (True, None)


def test_every_kind_of_stop_comes_back_from_the_file_of_stops_alone(tmp_path):
    folder = tmp_path / "agentsonar_logs" / "run-2027-01-02_12-00-00-calm-heron"
    shutil.copytree(ROOT / "tests/data/stored-states-1", folder)
    (folder / ".serve").touch()
    with running("serve", log_dir=tmp_path) as service:
        for incident in service.summary()["incidents"]:
            service.post(f"/api/conversations/{incident['conversation']['id']}/stop")
        before = service.get("/api/stops").body["stops"]
    assert any(each["conversations"] for each in before)
    for path in folder.glob("[tc]*"):
        path.unlink()
    with running("serve", log_dir=tmp_path) as service:
        after = service.get("/api/stops").body["stops"]
        keys = ("id", "service", "since", "reason")
        assert sorted([each[key] for key in keys] for each in after) == sorted(
            [each[key] for key in keys] for each in before
        )
        assert len(service.post("/api/conversations/resume", {"all": True}).body["resumed"]) == len(before)
        assert (service.stop(), "Fault" in service.output) == (0, False)
