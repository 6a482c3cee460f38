import io

import pytest

from engine.content import Digester
from engine.steps import Delegation, ModelCall, Return, RunEnd, ToolCall, UserTurn
from tests.inputs.builders import (
    T0,
    analyze,
    claude_lap,
    claude_reply,
    claude_result,
    claude_user,
    claw,
    claw_lap,
    iso,
    jsonl,
    tool_use,
)
from tests.inputs.sessions import write
from tests.secret import SECRET

TEXT = {"type": "text", "text": "Hello"}


@pytest.fixture
def read(tmp_path):
    def write_and_read(files):
        for name, entries in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(jsonl(entries))
        sink = analyze(tmp_path)
        assert sink.skipped == []
        return sink

    return write_and_read


def test_a_reply_counts_once_across_lines_and_files(read):
    entries = [
        {"type": "file-history-snapshot", "snapshot": {}},
        claude_user(0, "Fix the build", permissionMode="bypassPermissions"),
        claude_reply(1, "m1", TEXT, output=1),
        claude_reply(2, "m1", tool_use("t1", "Read", file_path="a"), output=30),
        claude_reply(3, "m1", tool_use("t2", "Read", file_path="b"), output=30),
        claude_result(4, "t1", "cut in half: \ud83d"),
        claude_result(5, "t2", [TEXT]),
        claude_reply(6, "m2", TEXT, stop="end_turn"),
    ]
    sink = read({"a.jsonl": entries, "b.jsonl": [entry | {"sessionId": "resumed"} for entry in entries]})
    assert sink.usage() == (2, 200, 40)
    assert [type(step) for step in sink.steps if not isinstance(step, ModelCall)] == [
        UserTurn,
        ToolCall,
        ToolCall,
        RunEnd,
    ]
    assert [name for call in sink.of(ModelCall) for name in call.announced] == ["Read", "Read"]
    assert {step.conversation for step in sink.steps} == {"s1"}


def test_a_reworded_description_is_the_same_command(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(jsonl(claude_lap(1) + claude_lap(2)).encode())))
    first, second = analyze("-").of(ToolCall)
    assert first.content.arguments == second.content.arguments != 0
    assert (first.failed, first.duration) == (True, 0.5)


@pytest.mark.parametrize(
    ("entry", "turns"),
    [
        (claude_user(1, [{"type": "text", "text": "<system-reminder>x"}, TEXT]), 1),
        (claude_user(1, "", type="attachment", attachment={"type": "queued_command", "prompt": "Stop"}), 1),
        (claude_user(1, "Carry on", isMeta=True), 0),
        (claude_user(1, "Summary", isCompactSummary=True), 0),
        (claude_user(1, "Look into it", isSidechain=True), 0),
        (claude_user(1, "Status?", origin={"kind": "peer"}), 0),
        (claude_user(1, "<task-notification>done"), 0),
        (claude_user(1, "Stop hook feedback:\nkeep going"), 0),
        (claude_result(1, "t1", "ok"), 0),
    ],
)
def test_only_a_person_takes_a_turn_in_claude_code(read, entry, turns):
    assert len(read({"s.jsonl": [claude_reply(0, "m", TEXT), entry]}).of(UserTurn)) == turns


@pytest.mark.parametrize("mode", [None, "default", "acceptEdits", "auto"])
def test_a_call_that_may_wait_for_permission_is_not_awaited(read, mode):
    sink = read({"s.jsonl": [claude_user(0, "Go", permissionMode=mode), *claude_lap(1)]})
    assert [call.announced for call in sink.of(ModelCall)] == [()]


def test_a_call_is_awaited_once_it_is_past_its_approval(read):
    started = {"type": "call-started", "sessionId": "s1", "timestamp": iso(3600), "toolUseId": "t1"}
    sink = read({"s.jsonl": [claude_user(0, "Go", permissionMode="default"), claude_lap(1)[0], started]})
    assert [(call.time - T0, call.announced) for call in sink.of(ModelCall)] == [(1, ()), (3600, ("Bash",))]


def test_a_wait_for_a_subagent_is_not_awaited(read):
    wait = claude_reply(1, "m", tool_use("t", "TaskOutput", task_id="a1"))
    sink = read({"s.jsonl": [claude_user(0, "Go", permissionMode="bypassPermissions"), wait]})
    assert [call.announced for call in sink.of(ModelCall)] == [()]


def test_a_person_who_refuses_a_call_takes_a_turn_and_the_call_has_not_failed(read):
    refusal = "The user doesn't want to proceed with this tool use. To tell you how to proceed, the user said:\nNo"
    sink = read({"s.jsonl": [claude_lap(1)[0], claude_result(2, "t1", refusal, True)]})
    assert [(call.failed, call.content.result) for call in sink.of(ToolCall)] == [(False, 0)]
    assert len(sink.of(UserTurn)) == 1


def test_only_a_denied_call_that_is_no_repeat_has_the_denial_as_its_error(read):
    lines = []
    for at, command in enumerate("aab"):
        lines.append(claude_reply(at, f"m{at}", tool_use(f"t{at}", "Bash", command=command)))
        lines.append(claude_result(at + 0.5, f"t{at}", "Denied", True, toolDenialKind="permission-rule"))
    assert [call.failed for call in read({"s.jsonl": lines}).of(ToolCall)] == [True, False, True]


def test_one_hour_cache_writes_and_an_advisor_count_once(read):
    lines = [claude_reply(1, "m", TEXT), claude_reply(2, "m", tool_use("t", "Read"))]
    advice = {"type": "advisor_message", "model": "claude-opus-4-5", "input_tokens": 700, "output_tokens": 70}
    for line in lines:
        line["message"]["usage"] |= {
            "cache_creation": {"ephemeral_1h_input_tokens": 4, "ephemeral_5m_input_tokens": 1},
            "iterations": [{"type": "message", "input_tokens": 5, "output_tokens": 10}, advice],
        }
    calls = read({"s.jsonl": lines}).of(ModelCall)
    assert [(call.model, call.input_tokens, call.cache_write_tokens, call.cache_write_1h_tokens) for call in calls] == [
        ("claude-opus-4-5", 700, 0, 0),
        ("claude-sonnet-4-5", 100, 5, 4),
    ]


def test_a_subagent_is_a_call_with_its_work_in_between(read):
    def parent(at):
        answer = [TEXT, {"type": "text", "text": f"agentId: a{at} (to resume)"}]
        call = tool_use(f"t{at}", "Agent", subagent_type="Explore", prompt="Look")
        return [claude_reply(at, f"m{at}", call), claude_result(at + 5, f"t{at}", answer)]

    side = {"isSidechain": True, "agentId": "a1"}
    sink = read(
        {
            "s1.jsonl": parent(1) + parent(11),
            "s1/subagents/a1.jsonl": [claude_user(2, "Look", **side), *claude_lap(3, **side)],
        }
    )
    assert [(type(step), step.agent) for step in sink.steps[:5]] == [
        (ModelCall, "main"), (Delegation, "main"), (ModelCall, "Explore"), (ToolCall, "Explore"), (Return, "main"),
    ]  # fmt: skip
    first, second = sink.of(Return)
    assert first.content == second.content
    assert (first.target, sink.steps[1].running) == ("Explore", True)


def test_openclaw(read):
    entries = [
        {"type": "session", "id": "s9", "timestamp": iso(0)},
        claw(0, "user", "Deploy"),
        *claw_lap(1, command="make"),
        {"type": "custom", "data": {}},
        claw(2, "user", "And you?", provenance={"kind": "inter_session"}),
        claw(3, "user", [{"type": "text", "text": "[Mon 10:00] Read HEARTBEAT.md if it exists"}]),
        *claw_lap(4, "sessions_send", sessionKey="agent:reviewer:main", message="Check"),
        claw(5, "assistant", [TEXT], usage={"total_tokens": 50}) | {"timestamp": None, "created_at": 1_790_000_005_000},
    ]
    fork = [{"type": "session", "id": "f", "timestamp": iso(9), "parentSession": "/x/s9.jsonl"}, *entries[1:]]
    sink = read({"agents/ops/sessions/a.jsonl": entries, "agents/ops/sessions/f.jsonl": fork})
    assert sink.usage() == (3, 250, 20)
    assert [call.usd for call in sink.of(ModelCall)] == [0.01, 0.01, None]
    assert [type(step) for step in sink.steps if not isinstance(step, ModelCall)] == [
        UserTurn,
        ToolCall,
        Delegation,
        Return,
        RunEnd,
    ]
    assert sink.of(Delegation)[0].target == "reviewer"
    assert {(step.conversation, step.agent) for step in sink.steps} == {("s9", "ops")}


def test_calls_whose_results_were_not_recorded_still_count(read):
    assert len(read({"s.jsonl": [claw_lap(at)[0] for at in range(1, 6)]}).of(ToolCall)) == 5


def test_more_transcripts_than_may_be_open_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr("otel_receiver.sessions.merge.MAX_OPEN_TRANSCRIPTS", 2)
    write(tmp_path, {f"{number}.jsonl": claw_lap(1) + claw_lap(9) for number in range(5)})
    sink = analyze(tmp_path)
    assert len(sink.of(ToolCall)) == 10
    assert sink.progress[-1][0] == sink.progress[-1][1]
    assert "3 were counted but not judged together" in str(sink.skipped[0])


def test_hundreds_of_sessions_that_were_resumed_later_leave_the_others_in_order(read):
    idle = {f"idle-{number}.jsonl": claw_lap(0) + claw_lap(90) for number in range(300)}
    sink = read(idle | {"a.jsonl": claw_lap(1) + claw_lap(3), "b.jsonl": claw_lap(2) + claw_lap(4)})
    assert "".join(call.conversation for call in sink.of(ToolCall) if "idle" not in call.conversation) == "abab"


THINKING = {"type": "thinking", "thinking": "Hmm"}
READ = tool_use("t1", "Read", file_path="a.py")


@pytest.mark.parametrize(
    ("blocks", "words"),
    [
        ([THINKING, TEXT, READ], "Hello"),
        ([{"type": "text", "text": "\n\n"}, THINKING, TEXT], "Hello"),
        ([THINKING, READ], "Hmm"),
        ([THINKING], "Hmm"),
        ([READ], ""),
        ([{"type": "text", "text": ""}], ""),
    ],
)
def test_a_reply_on_several_lines_has_its_words_once(tmp_path, blocks, words):
    lines = [claude_reply(1 + at / 10, "m1", block, stop="end_turn") for at, block in enumerate(blocks)]
    (path := tmp_path / "s.jsonl").write_text(jsonl([*lines, claude_reply(2, "m2", TEXT)]))
    told = [step.said for step in analyze(path).of(ModelCall) if step.said is not None]
    assert told == [*map(Digester(SECRET).said, [words, "Hello"])]


def test_an_openclaw_reply_has_its_reasoning_as_words_only_if_it_has_no_others(tmp_path):
    lines = [claw(1, "assistant", [THINKING, TEXT]), claw(2, "assistant", [THINKING]), *claw_lap(3)]
    (path := tmp_path / "s.jsonl").write_text(jsonl(lines))
    assert [step.said for step in analyze(path).of(ModelCall)] == [*map(Digester(SECRET).said, ["Hello", "Hmm", ""])]


def launch(at, subagent):
    call = tool_use(f"t{at}", "Agent", subagent_type="Explore", prompt=f"Task {at}")
    receipt = f"Async agent launched successfully.\nagentId: {subagent} (internal ID)"
    return [claude_reply(at, f"m{at}", call), claude_result(at + 0.1, f"t{at}", receipt)]


def test_subagents_of_one_type_are_instances_and_their_launch_is_no_answer(tmp_path):
    lines = [*launch(1, "a1"), *launch(2, "a2")]
    for at, subagent in ((3, "a1"), (4, "a2")):
        lines += claude_lap(at, isSidechain=True, agentId=subagent, attributionAgent="Explore")
    lines.append(claude_reply(5, "m5", TEXT, stop="end_turn", isSidechain=True, agentId="a1"))
    for at, subagent in ((6, "a1"), (7, "a2")):
        notice = f"<task-notification>\n<task-id>{subagent}</task-id>\n<result>Hello</result>\n</task-notification>"
        lines.append(claude_user(at, notice))
    (path := tmp_path / "s.jsonl").write_text(jsonl(lines))
    sink = analyze(path)
    assert [(step.agent, step.instance) for step in sink.of(ToolCall)] == [("Explore", "a1"), ("Explore", "a2")]
    assert [step.instance for step in sink.of(ModelCall)] == ["", "", "a1", "a2", "a1"]
    first, second = sink.of(Return)
    assert (first.time - T0, second.time - T0) == (5, 7)
    assert first.content.result == second.content.result != 0
    assert not sink.of(UserTurn)


@pytest.mark.parametrize(
    ("text", "fields"),
    [
        ("Stop hook feedback:\nGo on", {}),
        ("TaskCompleted hook feedback:\nGo on", {}),
        ("Go on", {"promptSource": "system"}),
    ],
)
def test_what_a_hook_or_the_program_injects_is_no_turn(tmp_path, text, fields):
    (path := tmp_path / "s.jsonl").write_text(jsonl([claude_user(0, "Go on"), claude_user(9, text, **fields)]))
    assert len(analyze(path).of(UserTurn)) == 1


def test_what_costs_extra_is_told_once_for_a_reply(read):
    lines = [claude_reply(1, "m1", TEXT), claude_reply(2, "m1", tool_use("t1", "Read"), output=30)]
    for line in lines:
        line["message"]["usage"] |= {
            "speed": "fast",
            "inference_geo": "us",
            "server_tool_use": {"web_search_requests": 5},
        }
    calls = read({"a.jsonl": lines}).of(ModelCall)
    assert [(call.fast, call.us_only, call.web_searches) for call in calls] == [(True, True, 5), (True, True, 0)]
