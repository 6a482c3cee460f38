import json
import random

import pytest

from engine.steps import Delegation, ModelCall, Return, RunEnd, ToolCall, UserTurn
from otel_receiver.programs import codex
from otel_receiver.sessions.codex import CodexTranscripts
from tests.inputs.builders import T0, analyze, iso, jsonl
from tests.inputs.restarts import Restartable
from tests.inputs.sessions import alerts_of, read, with_wrong_values


def uuid7(at):
    stamp = f"{int((T0 + at) * 1000):012x}"
    return f"{stamp[:8]}-{stamp[8:]}-7000-8000-000000000000"


ROOT = uuid7(0)


def line(at, envelope, **payload):
    return {"timestamp": iso(at), "type": envelope, "payload": payload}


def event(at, kind, **payload):
    return line(at, "event_msg", type=kind, **payload)


def item(at, kind, **payload):
    return line(at, "response_item", type=kind, **payload)


def meta(at=0, parent=None, role=None, **fields):
    source = {"subagent": {"thread_spawn": {"parent_thread_id": parent, "agent_role": role}}} if parent else "cli"
    return line(at, "session_meta", **{"id": uuid7(at), "source": source, "model_provider": "azure"} | fields)


def turn(at, prompt="Fix it", policy="never"):
    return [
        line(at, "turn_context", turn_id=uuid7(at), model="gpt-5", approval_policy=policy),
        item(at, "message", role="user", content=[{"type": "input_text", "text": prompt}]),
        event(at, "user_message", message=prompt),
    ]


def usage(replies=1):
    return {"input_tokens": 100 * replies, "cached_input_tokens": 80 * replies, "output_tokens": 10 * replies}


def count(at, replies):
    return event(at, "token_count", info={"total_token_usage": usage(replies), "last_token_usage": usage()})


def record(at):
    return line(at, "token_usage_record", response_id=f"r{at}", usage=usage())


def call(at, name="shell", **arguments):
    return item(at, "function_call", name=name, call_id=f"c{at}", arguments=json.dumps(arguments))


def output(at, text, after=0.5):
    return item(at + after, "function_call_output", call_id=f"c{at}", output=text)


def lap(at, replies):
    return [
        call(at, command=["make"]),
        count(at, replies),
        output(at, "Exit code: 2\nWall time: 1 s\nOutput:\nno rule"),
    ]


def kinds(sink):
    return [type(step) for step in sink.steps if not isinstance(step, ModelCall)]


@pytest.mark.parametrize(
    ("given", "result"),
    [
        ("Chunk ID: a1\nWall time: 0.1 seconds\nProcess exited with code 2\nOutput:\nboom", ("boom", True)),
        ("Chunk ID: a1\nWall time: 9 seconds\nProcess running with session ID 4\nOutput:\n", ("", False)),
        ("Exit code: 0\nWall time: 1 seconds\nTotal output lines: 9\nOutput:\nExit code: 1", ("Exit code: 1", False)),
        ("Exit code: 1\nWall time: 1 seconds\nOutput:\n", ("", False)),
        ('{"output":"boom","metadata":{"exit_code":1,"duration_seconds":0.3}}', ("boom", True)),
        ('Script completed\nWall time 1 seconds\nOutput:\n\n{"chunk_id":"a","exit_code":3,"output":"x"}', ("x", True)),
        ("Script failed\nWall time 1 seconds\nOutput:\nSyntaxError", ("SyntaxError", True)),
        ('{"output": "a file of JSON"}', ('{"output": "a file of JSON"}', False)),
    ],
)
def test_a_result_is_read_without_what_differs_on_every_call(given, result):
    assert codex.result_of(given)[:2] == result


def test_folders(tmp_path):
    assert CodexTranscripts.folders(tmp_path, {})[0] == tmp_path / ".codex" / "sessions"
    moved = CodexTranscripts.folders(tmp_path / "home", {"CODEX_HOME": str(tmp_path)})
    assert moved == [tmp_path / "sessions", tmp_path / "archived_sessions"]


@pytest.mark.parametrize("order", ["ncoN", "cnNo", "con", "cron", "Ncron"])
def test_usage_counts_once_wherever_a_version_writes_it(tmp_path, order):
    """The letters stand for the call, its output, the record, the counter and a repeat of the counter."""
    lines, replies = [meta(), *turn(1), event(1, "token_count", info=None)], 0
    for at in (2, 3, 4):
        for letter in order:
            replies += letter == "n"
            lines.append({"c": call(at), "o": output(at, "ok", 0), "r": record(at)}.get(letter) or count(at, replies))
            if letter == "N" and not replies:
                lines.pop()
    sink = read(tmp_path, {"a.jsonl": lines, "archived/a.jsonl": lines})
    assert (sink.usage(), len(sink.of(ToolCall)), len(sink.of(UserTurn))) == ((3, 300, 30), 3, 1)
    assert {(step.conversation, step.model, step.provider) for step in sink.of(ModelCall)} == {(ROOT, "gpt-5", "azure")}


def test_a_compaction_and_a_counter_that_starts_again(tmp_path):
    estimate = {"total_token_usage": {"total_tokens": 9000}, "last_token_usage": {"total_tokens": 8000}}
    lines = [meta(), *turn(1), *lap(2, 1), *lap(3, 2), count(4, 3), line(4, "compacted", message="Summary")]
    lines += [event(4, "token_count", info=estimate), *turn(5, "Go on"), *lap(6, 1)]
    assert read(tmp_path, {"a.jsonl": lines}).usage() == (4, 400, 40)


def test_replies_count_where_the_provider_reports_no_usage(tmp_path):
    answer = item(3, "message", role="assistant", content=[{"type": "output_text", "text": "Done"}])
    lines = [meta(), *turn(1), call(2), output(2, "ok"), answer, event(3, "task_complete")]
    assert read(tmp_path, {"a.jsonl": lines}).usage() == (2, 0, 0)


def test_the_first_format_has_bare_items(tmp_path):
    def said(role, text):
        return {"type": "message", "id": None, "role": role, "content": [{"type": "input_text", "text": text}]}

    lines = [{"id": "old", "timestamp": iso(0), "instructions": None}, {"record_type": "state"}]
    lines += [said("user", "<environment_context>"), said("user", "List")]
    lines.append({"type": "local_shell_call", "call_id": "c1", "action": {"type": "exec", "command": ["ls"]}})
    lines += [output(1, '{"output":"no","metadata":{"exit_code":2}}')["payload"], said("assistant", "None")]
    sink = read(tmp_path, {"a.jsonl": lines})
    assert [(step.conversation, step.tool, step.failed) for step in sink.of(ToolCall)] == [("old", "local_shell", True)]
    assert (sink.usage(), len(sink.of(UserTurn))) == ((2, 0, 0), 1)


HISTORY = [meta(), *turn(1), *lap(2, 1), *lap(3, 2)]


def restamped(lines, at):
    return [each | {"timestamp": iso(at)} for each in lines]


def without_turn_ids(lines):
    return [each | {"payload": each["payload"] | {"turn_id": None}} for each in lines]


def numbered(lines):
    return [each | {"ordinal": number} for number, each in enumerate(lines)]


@pytest.mark.parametrize(
    "copy",
    [
        [meta(9, forked_from_id=ROOT), *restamped(HISTORY, 9), *turn(9.01)],
        [meta(9, forked_from_id=ROOT), *turn(9.01)],
        without_turn_ids([meta(9), *restamped(HISTORY, 9), *turn(10.5)]),
        [meta(9, ROOT), *HISTORY[1:], *turn(9.01)],
        [meta(9, ROOT, subagent_history_start_ordinal=999), *restamped(HISTORY[1:], 9), *turn(9.01)],
        numbered(
            without_turn_ids([meta(9, ROOT, subagent_history_start_ordinal=11), *restamped(HISTORY, 9), *turn(9)])
        ),
    ],
)
def test_history_that_a_fork_or_a_subagent_takes_over_counts_once(tmp_path, copy):
    at = 10.6 if copy[-1]["timestamp"] == iso(10.5) else 9.1
    sink = read(tmp_path, {"a.jsonl": HISTORY, "b.jsonl": [*copy, count(at - 0.05, 2), *lap(at, 3)]})
    assert (sink.usage(), len(sink.of(ToolCall))) == ((3, 300, 30), 3)


def test_a_session_that_was_imported_from_another_program_is_left_to_that(tmp_path):
    imported = [event(1, "task_started", turn_id="external-import-turn-1"), event(1, "user_message", message="Hi")]
    sink = read(tmp_path, {"a.jsonl": [meta(), *imported, call(1), output(1, "ok"), *turn(5), *lap(6, 1)]})
    assert kinds(sink) == [UserTurn, ToolCall]


def spawn(at, child, **arguments):
    return [call(at, "spawn_agent", message="Look", **arguments), output(at, json.dumps({"agent_id": child}))]


def test_subagents_at_any_depth_are_instances_in_the_conversation_of_their_root(tmp_path):
    child, grandchild = uuid7(2.1), uuid7(3.1)
    done = event(6, "task_complete", last_agent_message="Nothing found")
    files = {
        "a.jsonl": [meta(), *turn(1), *spawn(2, child, agent_type="explorer"), event(7, "task_complete")],
        "b.jsonl": [meta(2.1, ROOT, "explorer"), *turn(2.2), *spawn(3, grandchild), done],
        "c.jsonl": [meta(3.1, child), *turn(3.2), *lap(4, 1), event(5, "task_complete", error={"message": "429"})],
    }
    sink = read(tmp_path, files)
    assert {step.conversation for step in sink.steps} == {ROOT}
    assert kinds(sink) == [UserTurn, Delegation, Delegation, ToolCall, Return, Return, RunEnd]
    assert [(step.agent, step.instance, step.target, step.failed) for step in sink.of(Return)] == [
        ("explorer", child, "subagent", True),
        ("main", "", "explorer", False),
    ]


def test_an_answer_may_come_before_the_receipt_for_its_task(tmp_path):
    child = [meta(2.1, ROOT), *turn(2.2), event(2.3, "task_complete", last_agent_message="Done")]
    (answer,) = read(tmp_path, {"a.jsonl": [meta(), *spawn(2, uuid7(2.1))], "b.jsonl": child}).of(Return)
    assert answer.content.result_size == len("Done")


def test_a_parent_alone_tells_of_answers_follow_ups_and_refusals(tmp_path):
    notice = json.dumps({"agent_id": "one", "status": {"completed": "First"}})
    lines = [meta(), *spawn(2, "one", agent_type="worker")]
    lines.append(item(3, "message", role="user", content=f"<subagent_notification>{notice}</subagent_notification>"))
    lines += [call(4, "send_input", id="one", message="More"), output(4, '{"submission_id":"s"}')]
    lines += [call(5, "wait", ids=["one"]), output(5, json.dumps({"status": {"one": {"completed": "Second"}}}))]
    lines += [call(6, "spawn_agent", message="Look"), output(6, "No room")]
    answers = read(tmp_path, {"a.jsonl": lines}).of(Return)
    assert [(step.target, step.content.result_size, step.failed) for step in answers] == [
        ("worker", 5, False),
        ("worker", 6, False),
        ("subagent", 7, True),
    ]


def script(at, text):
    return item(at, "custom_tool_call", name="exec", call_id=f"c{at}", input=text)


def ran(at, command):
    run = {"type": "CommandExecution", "id": f"exec-{at}", "command": ["bash", "-lc", command], "exit_code": 0}
    return event(at, "item_completed", item=run | {"aggregated_output": "ok"})


def test_a_script_counts_as_the_calls_that_it_made_or_else_as_one(tmp_path):
    lines = [meta(), script(1, "tools.exec_command(a); tools.exec_command(b)"), ran(1.1, "a"), ran(1.2, "b")]
    lines += [output(1, ""), script(2, "await tools.view_image(x)"), output(2, ""), ran(3, "left running")]
    lines += [script(4, 'tools.write_stdin({session_id: 1, chars: ""})'), output(4, "")]
    lines += [script(5, 'tools.write_stdin({session_id: 1, chars: "q"})'), output(5, "")]
    tools = [step.tool for step in read(tmp_path, {"a.jsonl": lines}).of(ToolCall)]
    assert tools == ["exec_command", "exec_command", "view_image", "poll_command", "write_stdin"]


@pytest.mark.parametrize(
    ("policy", "tool", "alerts"),
    [
        ("never", "shell", ["agent_stall"]),
        ("on-request", "shell", []),
        ("never", "wait_agent", []),
        ("never", "request_user_input", []),
    ],
)
@pytest.mark.parametrize("usage_first", [True, False])
def test_only_a_call_that_waits_for_nobody_can_stall(tmp_path, capsys, policy, tool, alerts, usage_first):
    lines = [meta(), *turn(1, policy=policy), call(2, tool), *[record(2)] * usage_first, output(2, "ok", 3600)]
    assert alerts_of(tmp_path, {"a.jsonl": [*lines, count(3603, 1)]}, capsys) == alerts


@pytest.mark.parametrize(
    ("tool", "arguments", "answer"),
    [
        ("write_stdin", {"session_id": 7, "chars": ""}, "Wall time: 5 s\nProcess running with session ID 7\nOutput:\n"),
        ("wait_agent", {"timeout_ms": 5000}, '{"message":"Wait timed out.","timed_out":true}'),
    ],
)
@pytest.mark.parametrize(("polls", "is_loop"), [(60, False), (200, True)])
def test_asking_after_a_command_or_a_subagent_is_a_loop_only_if_it_lasts(
    tmp_path, capsys, tool, arguments, answer, polls, is_loop
):
    lines = [meta(), *turn(1)]
    for at in range(5, 5 * polls, 5):
        lines += [call(at, tool, **arguments), record(at), output(at, answer, 4)]
    assert bool(alerts_of(tmp_path, {"a.jsonl": lines}, capsys)) == is_loop


def test_interrupts_rate_limits_and_a_reviewer_of_approvals_raise_nothing(tmp_path, capsys):
    lines, reviewer = [meta()], [meta(0.5, source={"subagent": {"other": "guardian"}}, parent_thread_id=ROOT)]
    for at in range(10, 300, 10):
        lines += [*turn(at, f"Try plan {at}"), call(at + 1, command=["make"]), record(at + 1)]
        lines += [output(at + 1, "aborted by user"), event(at + 2, "turn_aborted")]
        lines += [*turn(at + 3, f"Resume {at}"), event(at + 4, "task_complete", error={"message": "Rate limit"})]
        reviewer += [*turn(at + 1), item(at + 1, "message", role="assistant", content='{"outcome":"allow"}')]
        reviewer += [record(at + 1), event(at + 1, "task_complete")]
    assert alerts_of(tmp_path, {"a.jsonl": lines, "b.jsonl": reviewer}, capsys) == []
    assert {step.agent for step in analyze(tmp_path).of(ModelCall)} == {"main", "guardian"}


@pytest.mark.parametrize("has_records", [False, True])
def test_a_fork_that_is_taken_up_in_its_middle_after_every_line(tmp_path, monkeypatch, has_records):
    monkeypatch.setattr("otel_receiver.sessions.watch.file.CONTEXT_BYTES", 900)
    lines = [meta(9, forked_from_id=ROOT), *restamped(HISTORY, 9), *turn(9.01)]
    for at in range(11, 17):
        made, counted, result = lap(at, at - 8)
        lines += [count(at - 0.2, at - 9), made, *[record(at)] * has_records, counted, result]
    with Restartable(tmp_path) as service:
        service.follow_transcripts()
        for each in lines:
            service.send("a.jsonl", jsonl([each]).encode())
            service.wait(1)
            service.restart("kill -9")
        outcome = service.outcome()
    assert (outcome["llm_calls"], outcome["input_tokens"], outcome["tool_calls"]) == (6, 600, {"shell": 6})


@pytest.mark.parametrize("seed", range(20))
def test_a_wrong_value_costs_its_line_at_most(tmp_path, seed):
    lines = [meta(1, ROOT), *turn(1), *lap(2, 1), *spawn(3, "x"), record(3), script(4, ""), ran(4, "a"), output(4, "")]
    lines += [call(5, "followup_task", target="x"), output(5, ""), event(6, "task_complete", error={"message": "no"})]
    wrong = with_wrong_values(lines * 10, random.Random(seed))
    (tmp_path / "a.jsonl").write_text(jsonl([lines[0], *wrong, *turn(98), record(99)]))
    assert analyze(tmp_path).of(ModelCall)[-1].time == T0 + 99
