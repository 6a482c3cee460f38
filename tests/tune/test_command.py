"""`loopsight tune`, on histories that a real service wrote."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from tests.service import eventually, run, running
from tests.spans.driver import agent, request, tool

HOSTILE = "\x1b[31m[bold]poll\n*: x"


def poll(service, conversation, name, times, owner="shop"):
    root = agent("poller", 0, 100, {"gen_ai.conversation.id": conversation})
    content = {"gen_ai.tool.call.arguments": '{"job": 1}', "gen_ai.tool.call.result": "still pending"}
    own = {"gen_ai.conversation.id": conversation, "gen_ai.agent.name": "poller", **content}
    for call in range(times):
        span = tool(name, call + 1, call + 1.5, own, parent=root)
        assert service.post("/v1/traces", request([span, root] if not call else [span], service=owner)).status == 200
    service.settled_summary()


def ids_of(service):
    """By conversation, oldest first."""
    found = {}
    for incident in sorted(service.get("/api/incidents").body["incidents"], key=lambda each: each["fired"]):
        found.setdefault(incident["conversation_id"], []).append(incident["id"])
    return found


def tune(log_dir, *flags, **more):
    done = run("tune", "--log-dir", log_dir, "--json", *flags, **more)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)


def differences(result):
    kinds = ("come", "go", "change", "move")
    return {kind: {each["conversation_id"] for each in result[kind]} for kind in kinds if result[kind]}


def files_of(folder):
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in folder.rglob("*")}


def execute(log_dir, statement):
    with closing(sqlite3.connect(log_dir / "agentsonar_logs/history.sqlite")) as connection, connection:
        connection.execute(statement)


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    log_dir = tmp_path_factory.mktemp("history ?#%")
    with running("serve", "--warning-threshold", 4, log_dir=log_dir) as service:
        for conversation, laps in (("three", 3), ("four", 4), ("nine", 9)):
            service.ring([f"{conversation}-a", f"{conversation}-b"], laps, sessionId=conversation)
        poll(service, "polling", HOSTILE, 8)
        poll(service, "stuck", "read_log", 30)
        ids = ids_of(service)
        assert ids.keys() == {"four", "nine", "polling", "stuck"}
        assert service.post(f"/api/incidents/{ids['polling'][0]}/dismiss").status == 200
        assert service.post(f"/api/incidents/{ids['four'][0]}/acknowledge").status == 200
        service.stop()
    return log_dir, {conversation: id for conversation, [id] in ids.items()}


@pytest.fixture
def copied(written, tmp_path):
    return shutil.copytree(written[0], tmp_path / "copy")


def test_with_no_setting_nothing_changes_and_false_alarms_get_suggestions(written):
    log_dir, ids = written
    before = files_of(log_dir)
    result = tune(log_dir)
    assert files_of(log_dir) == before
    assert (differences(result), result["settings"]) == ({}, [])
    assert (result["incidents"], result["unchanged"], result["not_replayed"]) == (4, 4, 0)
    assert result["verdict"].startswith("No change")
    [alarm] = result["dismissed"]
    suggestion = alarm["suggestion"]
    assert (alarm["id"], suggestion["outcome"], suggestion["setting"]) == (ids["polling"], "proven", "allow_tools")


def test_the_printed_suggestion_removes_the_false_alarm_alone(written, tmp_path):
    log_dir, ids = written
    printed = run("tune", "--log-dir", log_dir).stdout
    assert "\x1b" not in printed
    assert "[bold]poll\\n" in printed
    (tmp_path / "c.yaml").write_text(printed[printed.index("\nagents:") :].split("\n\n")[0])
    result = tune(log_dir, "--config", tmp_path / "c.yaml")
    assert differences(result) == {"go": {"polling"}}
    assert (result["go"][0]["id"], result["go"][0]["dismissed"]) == (ids["polling"], True)
    assert result["verdict"] == "Better: 1 incident would go (1 dismissed)."


def test_a_setting_is_a_change_on_top_of_those_of_the_service(written):
    result = tune(written[0], "--stuck-score", 2.5)
    assert [(each["setting"], each["before"], each["after"]) for each in result["settings"]] == [
        ("stuck_score", 1, 2.5)
    ]
    assert differences(result) == {"go": {"polling"}, "move": {"stuck"}}
    assert result["move"][0]["later_seconds"] > 0


@pytest.mark.parametrize("how", ["flag", "variable", "file"])
def test_a_default_value_is_a_change_where_the_service_had_another(written, tmp_path, how):
    log_dir, ids = written
    (tmp_path / "c.yaml").write_text("warning-threshold: 5")
    flags = {"flag": ["--warning-threshold", 5], "file": ["--config", tmp_path / "c.yaml"]}.get(how, [])
    result = tune(log_dir, *flags, env={} if flags else {"LOOPSIGHT_WARNING_THRESHOLD": "5"})
    assert differences(result) == {"go": {"four"}, "move": {"nine"}}
    assert (result["go"][0]["id"], result["go"][0]["acknowledged"]) == (ids["four"], True)
    assert result["verdict"].startswith("Risky: 1 incident would go (1 acknowledged)")


def test_stricter_settings_bring_incidents_and_stops(written):
    flags = "--warning-threshold", 3, "--critical-threshold", 9, "--prevent", "cyclic_delegation"
    result = tune(written[0], *flags, "--service", "oma_sidecar")
    assert differences(result) == {"come": {"three"}, "change": {"nine"}, "move": {"four"}}
    [change] = result["change"]
    assert [(change[side]["severity"], change[side]["stopped"]) for side in ("before", "after")] == [
        ("WARNING", False),
        ("CRITICAL", True),
    ]
    assert (result["come"][0]["id"], change["later_seconds"] < 0, result["incidents"]) == (None, True, 2)
    printed = run("tune", "--log-dir", written[0], *flags).stdout
    assert f"{written[1]['nine']}  WARNING -> CRITICAL, stopped" in printed


def test_a_range_selects_incidents_by_when_they_fired(written):
    everything = tune(written[0], "--warning-threshold", 10)
    fired = {each["conversation_id"]: each["before"]["fired"] for each in everything["go"]}
    middle = f"{(fired['four'] + fired['nine']) / 2:.6f}"
    assert differences(tune(written[0], "--warning-threshold", 10, "--since", middle)) == {"go": {"nine"}}
    assert differences(tune(written[0], "--warning-threshold", 10, "--until", middle)) == {"go": {"four"}}


@pytest.mark.parametrize("removed", ["true", "first_step = 1"])
def test_an_incident_that_has_lost_steps_is_counted_and_not_compared(tmp_path, removed):
    with running("serve", log_dir=tmp_path) as service:
        service.ring(["a", "b"], 3, sessionId="old")
        ids_of(service)
        service.ring(["a", "b"], 6, sessionId="old")
        service.ring(["c", "d"], 9, sessionId="new")
        service.stop()
    execute(tmp_path, f"DELETE FROM chunks WHERE conversation = 1 AND {removed}")
    result = tune(tmp_path, "--warning-threshold", 8)
    assert (differences(result), result["not_replayed"]) == ({"move": {"new"}}, 1)


def test_resumes_dismissals_and_changes_while_running_are_replayed(tmp_path):
    with running("serve", "--prevent", "cyclic_delegation", "--critical-threshold", 7, log_dir=tmp_path) as service:
        service.ring(["a", "b"], 7, sessionId="resumed")
        assert service.post("/api/conversations/resumed/resume").status == 200
        service.ring(["a", "b"], 6, sessionId="resumed")
        service.ring(["c", "d"], 5, sessionId="dismissed")
        ids = ids_of(service)
        assert service.post(f"/api/incidents/{ids['dismissed'][0]}/dismiss").status == 200
        service.ring(["c", "d"], 9, sessionId="dismissed")
        assert service.post("/api/alerts/velocity/config", {"tool_chain_threshold": 33}).status == 200
        assert [len(each) for each in ids_of(service).values()] == [2, 1]

        result = tune(tmp_path, "--tool-chain-threshold", 40)
        assert (differences(result), result["unchanged"], result["settings"][0]["before"]) == ({}, 3, 33)
        result = tune(tmp_path, "--warning-threshold", 6)
        assert differences(result) == {"move": {"resumed", "dismissed"}}
        assert {each["id"] for each in result["move"]} == {*ids["resumed"], *ids["dismissed"]}


def test_each_run_begins_from_nothing(tmp_path):
    for laps in (3, 3, 5):
        with running("sidecar", log_dir=tmp_path) as service:
            service.ring(["a", "b"], laps)
            if laps == 5:
                [[id]] = ids_of(service).values()
                service.post(f"/api/incidents/{id}/dismiss")
            service.stop()
    assert [each["id"] for each in tune(tmp_path, "--warning-threshold", 6)["go"]] == [id]
    assert len(tune(tmp_path, "--warning-threshold", 3)["come"]) == 2
    assert tune(tmp_path)["dismissed"][0]["suggestion"]["steps_replayed"] == 10


def test_it_reads_what_a_killed_service_left_and_changes_nothing(tmp_path):
    with running("serve", log_dir=tmp_path) as service:
        service.ring(["a", "b"], 5)
        eventually(lambda: ids_of(service) and tune(tmp_path)["incidents"])
    before = files_of(tmp_path)
    assert len(tune(tmp_path, "--warning-threshold", 6)["go"]) == 1
    assert files_of(tmp_path) == before


def refusal(log_dir, *flags):
    before = files_of(log_dir)
    done = run("tune", "--log-dir", log_dir, *flags)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1), done.stderr
    assert files_of(log_dir) == before
    return done.stderr


def test_no_history_and_an_empty_one_are_errors(tmp_path):
    assert "there is no history" in refusal(tmp_path)
    with running("serve", log_dir=tmp_path) as service:
        service.stop()
    assert "is empty" in refusal(tmp_path)


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("PRAGMA user_version = 99", "needs a newer loopsight"),
        ("UPDATE chunks SET packed = x'00010203'", "is damaged"),
        ("UPDATE chunks SET packed = 7", "is damaged"),
        ("UPDATE incidents SET dismissed = '['", "is damaged"),
        ("UPDATE incidents SET wasted_usd = 'much'", "is damaged"),
        ("DROP TABLE runs", "no such table"),
    ],
)
def test_a_history_that_cannot_be_read_is_an_error(copied, statement, words):
    execute(copied, statement)
    assert words in refusal(copied)


@pytest.mark.parametrize("kept", [3, 5000])
def test_a_torn_file_is_an_error(copied, kept):
    path = copied / "agentsonar_logs/history.sqlite"
    path.write_bytes(path.read_bytes()[:kept] + b"\xff" * 9000)
    assert "is damaged" in refusal(copied)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--since", "lately"], "--since must be"),
        (["--since", "1d", "--until", "2d"], "--since is after --until"),
        (["--service", "nobody"], "holds no steps within"),
        (["--stuck-score", "0"], "--stuck-score"),
    ],
)
def test_bad_flags_are_errors(written, flags, words):
    assert words in refusal(written[0], *flags)
