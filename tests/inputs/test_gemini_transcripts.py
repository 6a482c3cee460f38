import random

import pytest

from engine.content import Digester
from engine.steps import ModelCall, Return, ToolCall, UserTurn
from otel_receiver.programs import gemini
from otel_receiver.sessions.gemini import GeminiTranscripts
from tests.inputs.builders import T0, analyze, iso, jsonl
from tests.inputs.restarts import Restartable
from tests.inputs.sessions import alerts_of, read, with_wrong_values, write
from tests.secret import SECRET

TOKENS = {"input": 95, "tool": 5, "cached": 80, "output": 6, "thoughts": 4, "total": 110}


def header(session="s1", **fields):
    return {"sessionId": session, "projectHash": "p", "startTime": iso(0), "lastUpdated": iso(0)} | fields


def message(at, kind, text, **fields):
    return {"id": f"m{at}", "timestamp": iso(at), "type": kind, "content": text} | fields


def reply(at, text="", **fields):
    return message(at, "gemini", text, model="gemini-2.5-pro", tokens=TOKENS, **fields)


def lap(at, tool="run_shell_command", answer="Output: ok", after=0.5, status="success", **arguments):
    """A reply as it is written three times, and the response as it is then sent to the model."""
    call = {"id": f"c{at}", "name": tool, "args": arguments, "status": "scheduled", "timestamp": iso(at)}
    result = [{"functionResponse": {"id": f"c{at}", "response": {"output": answer}}}]
    ended = call | {"status": status, "timestamp": iso(at + after), "result": result}
    rewritten = [reply(at), reply(at, toolCalls=[call]), reply(at, toolCalls=[ended])]
    return [*rewritten, message(at + after, "user", result), {"$set": {"lastUpdated": iso(at + after)}}]


@pytest.mark.parametrize(
    ("output", "result"),
    [
        (
            "<untrusted_context>\nOutput: a\nb\nExit Code: 2\nProcess Group PGID: 4\n</untrusted_context>",
            ("a\nb", True),
        ),
        ("Output: (empty)\nExit Code: 1\nProcess Group PGID: 4", ("", False)),
        (
            "Command: a\nb\nDirectory: (root)\nOutput: ok\nError: (none)\nExit Code: 0\nSignal: 0\n"
            "Background PIDs: (none)\nProcess Group PGID: 9",
            ("ok", False),
        ),
        ("Subagent 'generalist' finished.\nTermination Reason: MAX_TURNS\nResult:\nHalf", ("Half", True)),
    ],
)
def test_a_result_is_read_without_its_wrapper(output, result):
    assert gemini.result_of("run_shell_command", output)[:2] == result


def test_folders(tmp_path):
    assert GeminiTranscripts.folders(tmp_path, {}) == [tmp_path / ".gemini/tmp"]
    assert GeminiTranscripts.folders(tmp_path, {"GEMINI_CLI_HOME": str(tmp_path / "x")}) == [tmp_path / "x/.gemini/tmp"]


def test_a_rewritten_message_counts_once_and_so_does_one_that_is_rewound(tmp_path):
    lines = [header(), message(0, "user", [{"text": "<session_context>"}]), message(1, "user", [{"text": "Go"}])]
    lines += [*lap(2, command="make", description="Build"), *lap(3, command="make", description="Try again")]
    lines += [{"$set": {"messages": [reply(2)]}}, {"$patch": {"removeIds": ["m2"]}}, {"$rewindTo": "m3"}]
    sink = read(tmp_path, {"chats/session-a.jsonl": lines})
    assert (sink.usage(), len(sink.of(UserTurn))) == ((2, 200, 20), 1)
    first, second = sink.of(ToolCall)
    assert (first.content.arguments, first.duration, first.conversation) == (second.content.arguments, 0.5, "s1")


MESSAGES = [message(1, "user", "Go"), lap(2)[2], reply(3, thoughts=[{"subject": "S", "description": "Hmm"}])]
DOCUMENT = header(lastUpdated=iso(3), messages=MESSAGES)
RESUMED = [header(lastUpdated=iso(3)), *MESSAGES, message(8, "user", "More"), *lap(9)]


def test_a_document_counts_once_with_the_lines_that_it_was_resumed_as(tmp_path):
    alone = read(tmp_path, {"session-a.json": DOCUMENT})
    assert [step.said for step in alone.of(ModelCall)] == [b"", Digester(SECRET).said("Hmm")]
    sink = read(tmp_path, {"session-a.jsonl": RESUMED})
    assert (sink.usage(), len(sink.of(ToolCall)), len(sink.of(UserTurn))) == ((3, 300, 30), 2, 2)


def test_a_document_is_merged_with_other_sessions_by_time(tmp_path):
    other = [header(sessionId="s2"), reply(2.7, id="other")]
    sink = read(tmp_path, {"session-a.json": DOCUMENT, "session-b.jsonl": other})
    assert [step.conversation for step in sink.of(ModelCall)] == ["s1", "s2", "s1"]


def test_the_watch_takes_a_resumed_document_as_history(tmp_path):
    with Restartable(tmp_path) as service:
        service.follow_transcripts()
        service.wait(1)
        service.send("session-a.jsonl", jsonl(RESUMED).encode())
        assert service.outcome()["llm_calls"] == 1


def test_calls_that_an_older_version_piled_on_one_message_follow_one_another(tmp_path):
    calls = [lap(at, after=0)[2]["toolCalls"][0] for at in (10, 30, 30.001)]
    sink = read(tmp_path, {"session-a.json": header(messages=[reply(0, toolCalls=calls)])})
    assert [round(step.duration) for step in sink.of(ToolCall)] == [10, 20, 20]


def test_what_compression_writes_again_is_neither_a_turn_nor_a_call(tmp_path):
    lines = [header(), message(1, "user", "Go"), *lap(2), message(9, "user", "<state_snapshot>")]
    lines += [message(9.001, "gemini", [{"text": "Got it."}]), message(9.002, "user", "Go")]
    lines += [message(9.003, "gemini", [{"functionCall": {"name": "ls"}}]), message(9.004, "user", "Now stop")]
    lines += [message(10, "user", "System: Potential loop detected."), message(20, "user", "Go")]
    sink = read(tmp_path, {"session-a.jsonl": lines})
    assert ([round(step.time - T0) for step in sink.of(UserTurn)], sink.usage()[0]) == ([1, 9, 20], 1)


def test_subagents_are_instances_of_the_agent_that_got_their_task(tmp_path):
    def subagent(session, at, task):
        return [header(session, kind="subagent"), message(at, "user", task), *lap(at + 0.1)]

    answer = "Subagent 'x' finished.\nTermination Reason: GOAL\nResult:\nDone"
    root = [header(), *lap(1, "invoke_agent", answer, 3, agent_name="reviewer", prompt="Review")]
    root += lap(5, "codebase_investigator", answer, 3, objective="Map it")
    files = {
        "chats/s1/a.jsonl": subagent("a", 2, "Review"),
        "chats/s1/b.jsonl": subagent("b", 6, "Your task is: Map it"),
    }
    sink = read(tmp_path, {"session-a.jsonl": root} | files)
    assert {step.conversation for step in sink.steps} == {"s1"}
    assert [(step.agent, step.instance) for step in sink.of(ToolCall)] == [
        ("reviewer", "a"),
        ("codebase_investigator", "b"),
    ]
    assert [(step.target, step.content.result_size) for step in sink.of(Return)] == [
        ("reviewer", 4),
        ("codebase_investigator", 4),
    ]


@pytest.mark.parametrize(
    ("tool", "alerts"),
    [("google_web_search", ["agent_stall"]), ("replace", []), ("ask_user", []), ("invoke_agent", [])],
)
def test_only_a_call_that_needs_no_approval_can_stall(tmp_path, capsys, tool, alerts):
    assert alerts_of(tmp_path, {"session-a.jsonl": [header(), *lap(1, tool, after=3600)]}, capsys) == alerts


def test_cancelled_calls_slash_commands_and_errors_raise_nothing(tmp_path, capsys):
    lines = [header()]
    for at in range(10, 300, 10):
        lines += [message(at, "user", f"Try {at}"), *lap(at + 1, answer="[Operation Cancelled]", status="cancelled")]
        lines += [message(at + 3, "info", "Request cancelled."), message(at + 4, "user", "/stats")]
        lines.append(message(at + 5, "error", "[API Error: 429]"))
    assert alerts_of(tmp_path, {"session-a.jsonl": lines}, capsys) == []


def test_the_log_of_prompts_is_no_session(tmp_path):
    prompts = [{"sessionId": "s0", "messageId": 0, "type": "user", "message": "Go", "timestamp": iso(0)}]
    write(tmp_path, {"logs.json": prompts, "chats/session-a.jsonl": [header(), reply(1)]})
    assert {step.conversation for step in analyze(tmp_path).steps} == {"s1"}


@pytest.mark.parametrize("seed", range(20))
def test_a_wrong_value_costs_its_line_at_most(tmp_path, seed):
    lines = [each for at in range(2, 40) for each in lap(at, ("invoke_agent", "run_shell_command")[at % 2], prompt="a")]
    wrong = with_wrong_values([*lines, *[DOCUMENT] * 20], random.Random(seed))
    (tmp_path / "session-a.jsonl").write_text(jsonl([header(), *wrong, reply(99)]))
    assert analyze(tmp_path).of(ModelCall)[-1].time == T0 + 99


def test_thinking_that_shows_only_in_the_total_is_output(tmp_path):
    thought = reply(1, "Done") | {"tokens": {"input": 100, "output": 10, "thoughts": 0, "total": 1110}}
    assert read(tmp_path, {"chat.jsonl": [header(), thought]}).usage() == (1, 100, 1010)
