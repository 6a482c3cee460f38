import json

import pytest

from engine.steps import Delegation, ModelCall, Return, RunEnd, ToolCall, UserTurn
from tests.inputs.builders import T0, analyze, claw, claw_lap, iso, jsonl
from tests.inputs.claw_database import ClawDatabase

USAGE = {"input": 100, "output": 10}
OPENING = "[Subagent Context] You are running as a subagent (depth 1/1)."


def header(session, at, **fields):
    return {"type": "session", "id": session, "timestamp": iso(at), **fields}


def asks(at, tool, **arguments):
    return claw(
        at, "assistant", [{"type": "toolCall", "id": f"c{at}", "name": tool, "arguments": arguments}], usage=USAGE
    )


def says(at, text, **fields):
    return claw(at, "assistant", text, **{"usage": USAGE, "stopReason": "stop", **fields})


def spawn(at, task, child):
    receipt = {"status": "accepted", "childSessionKey": f"agent:main:subagent:{child}", "runId": f"run-{child}"}
    return [
        asks(at, "sessions_spawn", task=task),
        claw(at + 0.1, "toolResult", json.dumps(receipt), toolCallId=f"c{at}"),
    ]


def write(folder, session, entries):
    folder = folder / "agents/main/sessions"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{session}.jsonl").write_text(jsonl(entries))
    return folder


def places(sink):
    return {(call.conversation, call.agent, call.instance) for call in sink.of(ModelCall)}


@pytest.mark.parametrize("evidence", ["trajectory", "index", "task alone", "wrapped task", "database"])
def test_two_chats_start_a_subagent_each_at_once(evidence, tmp_path):
    sessions = {}
    for chat, child, at, began in (("a", "x", 1, 6), ("b", "y", 2, 4)):
        task = f"Look into {child}"
        prompt = {"task alone": task, "wrapped task": f"{OPENING}\n\n[Subagent Task]\n\n{task}\n\nBegin. Go."}
        sessions[chat] = [
            header(chat, 0),
            claw(at - 0.5, "user", "Hello"),
            *spawn(at, task, child),
            says(at + 0.5, "Wait"),
        ]
        sessions[child] = [
            header(child, began),
            claw(began, "user", prompt.get(evidence, OPENING)),
            says(began + 1, child),
        ]
    index = {
        "agent:main:a": {"sessionId": "a"},
        "agent:main:b": {"sessionId": "b"},
        "agent:main:subagent:x": {"sessionId": "x", "spawnedBy": "agent:main:a"},
        "agent:main:subagent:y": {"sessionId": "y", "spawnedBy": "agent:main:b"},
    }
    if evidence == "database":
        database = ClawDatabase(tmp_path)
        for key, entry in index.items():
            database.begin(entry["sessionId"], key, spawned_by=entry.get("spawnedBy"))
            database.add(entry["sessionId"], sessions[entry["sessionId"]])
    else:
        for session, entries in sessions.items():
            folder = write(tmp_path, session, entries)
            if evidence == "trajectory":
                (folder / f"{session}.trajectory.jsonl").write_text(jsonl([{"runId": f"run-{session}"}]))
        if evidence == "index":
            (folder / "sessions.json").write_text(json.dumps(index))
    sink = analyze(tmp_path)
    assert places(sink) == {("a", "main", ""), ("b", "main", ""), ("a", "subagent", "x"), ("b", "subagent", "y")}
    assert [(end.conversation, end.time - T0) for end in sink.of(Return)] == [("b", 5), ("a", 7)]
    assert len(sink.of(UserTurn)) == 2


def test_a_subagent_belongs_to_the_session_that_its_key_had_when_it_began(tmp_path):
    database = ClawDatabase(tmp_path)
    for session, key, at, parent in (
        ("before", "main", 0, None),
        ("child", "sub", 10, "main"),
        ("grandchild", "subsub", 20, "sub"),
        ("after", "main", 30, None),
    ):
        database.begin(session, key, T0 + at, parent)
        database.add(session, [header(session, at), *claw_lap(at + 1)])
    assert [call.conversation for call in analyze(tmp_path).of(ModelCall)] == ["before"] * 3 + ["after"]


def test_a_run_lasts_until_its_subagents_have_answered(tmp_path):
    origin = {"kind": "inter_session", "sourceSessionKey": "agent:main:subagent:x", "sourceTool": "subagent_announce"}
    entries = [
        *spawn(1, "Look", "x"),
        says(2, "Wait"),
        claw(9, "user", "It is done", provenance=origin),
        says(10, "So"),
    ]
    sink = analyze(write(tmp_path, "a", entries))
    assert [(type(step), step.time - T0) for step in sink.of(Return | RunEnd)] == [(Return, 9), (RunEnd, 10)]
    assert not sink.of(UserTurn)


def test_a_refused_spawn_is_a_failed_call(tmp_path):
    refusal = claw(2, "toolResult", '{"status": "forbidden", "error": "Too deep"}', toolCallId="c1")
    sink = analyze(write(tmp_path, "a", [asks(1, "sessions_spawn", task="Look"), refusal, says(3, "No")]))
    assert [end.failed for end in sink.of(Return)] == [True]
    assert sink.of(RunEnd)


@pytest.mark.parametrize(
    ("text", "details", "failed"),
    [
        ("no such module\n\n(Command exited with code 1)", {"exitCode": 1}, True),
        ("(no output)\n\n(Command exited with code 1)", {"exitCode": 1}, False),
        ("(Command exited with code 137)", {"exitCode": 137}, True),
        ("ok", {"exitCode": 0, "status": "completed"}, False),
        ("No such channel", {"status": "error"}, True),
        ("ok", ["a plugin's own"], False),
    ],
)
def test_a_failure_shows_only_in_the_details(text, details, failed, tmp_path):
    result = claw(2, "toolResult", text, toolCallId="c1", isError=False, details=details)
    assert [call.failed for call in analyze(write(tmp_path, "a", [asks(1, "exec"), result])).of(ToolCall)] == [failed]


def test_calls_made_through_another_count_in_its_place(tmp_path):
    def nested(at, tool, **given):
        call = {"parentToolCallId": "c1", "toolCallId": f"inner{at}", "toolName": tool, "input": given}
        details = call | {"result": {"content": [{"type": "text", "text": "{}"}]}}
        return claw(at, "custom", "", customType="openclaw.nested-tool.v1", details=details)

    entries = [asks(1, "tool_search_code"), nested(2, "web_fetch"), nested(3, "sessions_spawn", task="Look")]
    entries += [claw(4, "toolResult", "{}", toolCallId="c1"), *claw_lap(5, "tool_call")]
    sink = analyze(write(tmp_path, "a", entries))
    assert [call.tool for call in sink.of(ToolCall)] == ["web_fetch", "tool_call"]
    assert len(sink.of(Delegation)) == 1


def test_a_request_that_the_provider_refused_is_no_model_call(tmp_path):
    entries = [says(1, "", stopReason="error", usage={"input": 0, "output": 0}), says(2, "Hello")]
    assert analyze(write(tmp_path, "a", entries)).usage() == (1, 100, 10)


@pytest.mark.parametrize("fork", ["0-fork", "z-fork"])
def test_what_a_fork_copied_stays_with_the_original(fork, tmp_path):
    history = [*claw_lap(1), *claw_lap(2)]
    write(tmp_path, "original", [header("original", 0), *history])
    write(tmp_path, fork, [header(fork, 5, parentSession="anything"), *history, *claw_lap(6)])
    assert [call.conversation for call in analyze(tmp_path).of(ModelCall)] == ["original", "original", fork]


def test_a_session_counts_once_in_the_database_its_old_file_and_cold_storage(tmp_path):
    entries = [header("a", 0), *claw_lap(1, command="x" * 2000), *claw_lap(2)]
    folder = write(tmp_path, "a", entries[:3])
    ClawDatabase(tmp_path).add("a", entries[:3])
    rows = [{"kind": "event", "row": {"seq": at, "event_json": json.dumps(entry)}} for at, entry in enumerate(entries)]
    (folder / "cold.jsonl").write_text(jsonl([{"kind": "header", "sessionId": "a", "generation": "g"}, *rows]))
    sink = analyze(tmp_path)
    assert sink.usage() == (2, 200, 20)
    assert places(sink) == {("a", "main", "")}


def test_a_damaged_row_costs_only_itself(tmp_path):
    database = ClawDatabase(tmp_path, "ops")
    database.add("a", [*claw_lap(1, command="x" * 2000), *claw_lap(2)])
    database.sql.execute("UPDATE transcript_events SET event_zstd = x'0102030405060708' WHERE seq = 0")
    sink = analyze(database.path)
    assert places(sink) == {("a", "ops", "")}
    assert sink.usage()[0] == 1
    [skipped] = sink.skipped
    assert "entry 0 of session a: the compressed entry is damaged, or over 32 MiB" in str(skipped)


def test_reading_leaves_the_folder_as_it_was(tmp_path):
    database = ClawDatabase(tmp_path)
    database.add("a", claw_lap(1))
    database.sql.close()
    before = database.path.read_bytes()
    assert analyze(tmp_path).usage()[0] == 1
    assert list(database.path.parent.iterdir()) == [database.path]
    assert database.path.read_bytes() == before
