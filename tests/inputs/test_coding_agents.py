"""The traps in the coding agents' telemetry, and the forms of other versions, beyond what the recordings hold."""

import json
import random

import pytest

from engine.content import Digester
from engine.steps import Delegation, ModelCall, Return, ToolCall, UserTurn
from otel_receiver.coding_agents.subagents import MAX_CALLS
from tests.inputs.builders import T0, Sink, attributes, claude_event, logs, record, span, traces
from tests.inputs.test_log_events import assert_balanced
from tests.inputs.test_recorded_telemetry import Export, analyzed, kinds
from tests.secret import SECRET


def read(*requests):
    sink = Sink()
    for request in requests:
        sink.send(request)
    sink.receiver.advance(T0 + 60)
    assert_balanced(sink)
    return sink


def alerts(*requests):
    exports = [
        Export(0, "logs" if "resourceLogs" in each else "traces", json.dumps(each).encode()) for each in requests
    ]
    return kinds(analyzed(exports))


# Claude Code


def claude_call(at, source="repl_main_thread", **values):
    return claude_event("api_request", at, request_id=f"r{at}", query_source=source, **values)


def claude_tool(at, tool, given, **values):
    return claude_event("tool_result", at, tool_use_id=f"t{at}", tool_name=tool, tool_input=json.dumps(given), **values)


def cut(text):
    return f"{text[:128]}…[{len(text)} chars]"


def test_commands_and_tasks_that_differ_only_after_the_cut_stay_different():
    events = []
    for at, text in enumerate(["x" * 600 + "a", "x" * 600 + "b"]):
        events.append(
            claude_tool(at, "Bash", {"command": cut(text)}, tool_parameters=json.dumps({"full_command": text}))
        )
        events.append(claude_tool(at + 0.5, "Agent", {"prompt": cut(text), "description": text[-1]}))
    events += [claude_event("subagent_completed", at, is_async=True) for at in (8, 9)]
    assert len({step.content.arguments for step in read(logs(events)).of(ToolCall | Return)}) == 4


@pytest.mark.parametrize(("source", "failed"), [("hook", True), ("config", True), ("user_reject", False)])
def test_a_call_that_is_turned_down_counts_once(source, failed):
    call = {"tool_name": "Bash", "decision": "reject", "source": source}
    events = [claude_event("tool_decision", 1, **call), claude_event("tool_result", 1.1, success="false", **call)]
    assert [(step.tool, step.failed) for step in read(logs(events)).steps] == [("Bash", failed)]


@pytest.mark.parametrize(
    ("lap", "refused"),
    [
        (lambda at: [claude_call(at)], 4),
        (lambda at: [claude_call(at, "agent:custom", agent_id="a1")], 4),
        (lambda at: [claude_call(at, "web_fetch_apply")], 0),
        (lambda at: [claude_call(at, "agent:custom")], 0),
        (lambda at: [claude_event("user_prompt", at), claude_call(at)], 0),
        (lambda at: [claude_call(at), claude_event("hook_execution_complete", at, hook_event="Stop")], 0),
        (lambda at: [claude_call(at), claude_tool(at, "Read", {})][:: 1 if at % 2 else -1], 0),
    ],
)
def test_only_an_agents_own_loop_that_goes_on_without_tools_shows_refused_calls(lap, refused):
    events = [claude_tool(0, "Read", {}), *(event for at in range(1, 7) for event in lap(at))]
    assert sum(call.failed for call in read(logs(events)).of(ToolCall)) == refused


def test_nothing_is_taken_as_refused_where_the_pipeline_drops_tool_events():
    assert not read(logs([claude_call(at) for at in range(6)])).of(ToolCall)


@pytest.mark.parametrize(("pause", "turns"), [(0.1, 0), (30, 1)])
def test_a_withheld_prompt_right_after_a_subagent_ends_is_no_persons(pause, turns):
    events = [
        claude_tool(0, "Agent", {"prompt": "Look"}),
        claude_event("subagent_completed", 9, agent_id="a1", is_async=True),
        claude_event("user_prompt", 9 + pause, prompt="<REDACTED>"),
    ]
    assert len(read(logs(events)).of(UserTurn)) == turns


@pytest.mark.parametrize(("copies", "found"), [(8, set()), (60, {"subagent_explosion"})])
def test_copies_of_one_task_side_by_side_are_a_panel_until_they_are_a_flood(copies, found):
    events = [claude_tool(at / 100, "Agent", {"prompt": "Review the change"}) for at in range(copies)]
    events += [claude_event("subagent_completed", 9 + at / 100, is_async=True) for at in range(copies)]
    assert alerts(logs(events)) == found


def test_claude_codes_provider_and_hour_long_cache():
    usage = {"cache_creation_tokens": 30, "cache_creation_1h_tokens": 20, "anthropic.provider": "bedrock"}
    (call,) = read(logs([claude_call(1, **usage)])).steps
    assert (call.provider, call.cache_write_tokens, call.cache_write_1h_tokens) == ("bedrock", 30, 20)


def test_a_span_has_the_tools_output_and_its_denial():
    def tool(number, **fields):
        values = {"session.id": "s1", "tool_name": "Bash", "tool_use_id": f"t{number}", "full_command": "ls"}
        return span("claude_code.tool", number, number, number + 1, values) | fields

    output = {"name": "tool.output", "attributes": attributes({"output": "a.py"})}
    denial = span("claude_code.tool.blocked_on_user", 3, 2, 3, {"decision": "reject", "source": "hook"}, 2)
    ran, denied = read(traces([tool(1, events=[output]), denial, tool(2)], "claude-code")).steps
    assert (ran.failed, ran.content.result, denied.failed) == (False, Digester(SECRET).tool("", "a.py").result, True)


# Codex


def codex(*events):
    return logs(list(events), "codex_cli_rs", "codex_otel.log_only")


def codex_event(name, at, thread="root", **values):
    return record(at, {"event.name": f"codex.{name}", "conversation.id": thread, **values})


def codex_call(at, thread="root", prompt=100, output=10):
    usage = {"event.kind": "response.completed", "input_token_count": prompt, "output_token_count": output}
    return codex_event("sse_event", at, thread, **usage)


def codex_tool(at, tool, arguments, output, thread="root", **values):
    texts = {"arguments": json.dumps(arguments), "output": output if isinstance(output, str) else json.dumps(output)}
    return codex_event("tool_result", at, thread, tool_name=tool, **texts, **values)


def message(at, kind, sender, receiver):
    ends = {"sender_thread_id": sender, "receiver_thread_id": receiver}
    return record(at, {"event.name": "codex.agent_communication", "kind": kind, "state": "send", **ends})


def test_calls_alike_in_all_but_their_thread_or_their_time_all_count():
    threads = [f"0000000{n}-0000-7000-8000-000000000000" for n in (1, 2)]
    same_id = [codex_tool(at, "shell", {}, "ok", call_id="call_0") for at in (2, 3)]
    sink = read(*[codex(*(codex_call(1, thread) for thread in threads), *same_id)] * 2)
    assert (len(sink.of(ModelCall)), len(sink.of(ToolCall))) == (2, 2)


def test_a_script_counts_only_if_it_calls_no_tool():
    sink = read(
        codex(
            codex_tool(1, "exec_command", {}, "Process exited with code 2\nOutput:\nno", call_id="exec-1"),
            codex_tool(2, "exec", "", "Script completed\nOutput:\n", call_id="c1"),
            codex_tool(3, "exec", "", "Script failed\nOutput:\nSyntaxError", call_id="c2"),
        )
    )
    assert [(call.tool, call.failed) for call in sink.steps] == [("exec_command", True), ("exec", True)]


def test_a_script_that_counts_goes_by_the_tool_that_it_names_as_on_disk():
    sink = read(codex(codex_tool(1, "exec", "await tools.apply_patch(p)", "Script failed\nOutput:\nbad patch")))
    assert [call.tool for call in sink.steps] == ["apply_patch"]


def test_calls_to_subagents_that_are_forgotten_are_counted():
    spawns = [codex_tool(at, "spawn_agent", {"message": f"task {at}"}, "{}") for at in range(MAX_CALLS + 1)]
    assert read(codex(*spawns[:-1])).receiver.health()["logs_evicted"] == 0
    assert read(codex(*spawns)).receiver.health()["logs_evicted"] > 0


def test_an_older_codex_links_and_ends_its_subagents_in_tool_results():
    sink = read(
        codex(
            codex_event("user_prompt", 0),
            codex_event("user_prompt", 1, "child"),
            codex_tool(1.1, "spawn_agent", {"message": "Look", "agent_type": "explorer"}, {"agent_id": "child"}),
            codex_call(2, "child"),
            codex_tool(3, "wait", {"ids": ["child"]}, {"status": {"child": {"completed": "Seen"}}}),
            codex_tool(4, "send_input", {"id": "child", "message": "Again"}, {}),
        )
    )
    assert [type(step) for step in sink.steps] == [UserTurn, Delegation, ModelCall, Return, ToolCall, Delegation]
    assert {step.conversation for step in sink.steps} == {"root"}
    assert {step.target for step in sink.of(Delegation | Return)} == {sink.of(ModelCall)[0].agent} == {"explorer"}


def test_a_follow_up_goes_to_the_subagent_of_that_name():
    events = [codex_event("user_prompt", 0)]
    for at, kind in enumerate(("explorer", "worker"), 1):
        events.append(codex_tool(at, "spawn_agent", {"agent_type": kind}, {"task_name": f"/root/job{at}"}))
        events.append(message(at + 0.1, "spawn", "root", f"t{at}"))
    events += [codex_call(3, "t2"), codex_call(4, "t1"), message(5, "result", "t2", "root")]
    sink = read(codex(*events, codex_tool(6, "followup_task", {"target": "job2", "message": "More"}, "")))
    assert [(call.agent, call.instance) for call in sink.of(ModelCall)] == [("worker", "t2"), ("explorer", "t1")]
    assert [step.target for step in sink.of(Delegation | Return)] == ["explorer", "worker", "worker", "worker"]


def test_a_subagents_records_wait_for_the_link_to_their_root():
    sink = Sink()
    sink.send(codex(codex_call(2, "child")))
    sink.receiver.advance(T0 + 5)
    sink.send(codex(codex_event("user_prompt", 0), message(1, "spawn", "root", "child")), T0 + 5)
    sink.receiver.advance(T0 + 8)
    assert [(call.conversation, call.instance) for call in sink.of(ModelCall)] == [("root", "child")]


@pytest.mark.parametrize("seed", range(20))
def test_links_in_any_shape_lose_no_call(seed):
    chance = random.Random(seed)
    events = [message(at, chance.choice(["spawn", "result"]), *chance.choices("abcde", k=2)) for at in range(12)]
    events += [codex_call(at, chance.choice("abcde")) for at in range(12)]
    chance.shuffle(events)
    assert read(*map(codex, events)).usage() == (12, 1200, 120)


def test_one_task_given_again_and_again_alarms_though_no_answer_is_exported():
    chance, events = random.Random(0), [codex_event("user_prompt", 0)]
    prompt = 1000
    for lap in range(1, 21):
        at, thread = 10 * lap, f"t{lap}"
        events += [
            codex_call(at, prompt=(prompt := prompt + chance.randrange(100, 900)), output=chance.randrange(50, 500)),
            codex_tool(at + 1, "spawn_agent", {"message": "Is it ready?"}, {"task_name": f"/root/{thread}"}),
            message(at + 1.1, "spawn", "root", thread),
            codex_call(at + 2, prompt=(prompt := prompt + chance.randrange(100, 900))),
            codex_call(at + 3, thread),
            message(at + 4, "result", thread, "root"),
            codex_tool(at + 4.1, "wait_agent", {}, {"message": "Wait completed.", "timed_out": False}),
        ]
    assert alerts(codex(*events))


@pytest.mark.parametrize(("polls", "alarms"), [(40, False), (130, True)])
def test_asking_a_running_command_for_its_output_is_a_wait_until_it_lasts(polls, alarms):
    output = "Process running with session ID 7\nOutput:\n"
    events = [codex_tool(at, "write_stdin", {"session_id": 7, "chars": ""}, output) for at in range(polls)]
    assert bool(alerts(codex(*events))) == alarms


@pytest.mark.parametrize("scope", ["codex-review-bot", "opencode", "openclaw", "claude-code"])
def test_spans_in_the_general_conventions_are_read_whoever_sends_them(scope):
    chat = span("chat m", 1, 0, 1, {"gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": 5})
    assert read(traces([chat], "app", scope)).usage() == (1, 5, 0)


# Gemini CLI


def gemini(*events):
    return logs([record(at, {"session.id": "s"} | values) for at, values in enumerate(events)], "renamed", "gemini-cli")


def test_geminis_words_come_in_pieces_and_without_its_thoughts():
    parts = [{"text": "Hmm", "thought": True}, {"text": "The tests "}, {"text": "still fail."}]
    response = json.dumps([{"candidates": [{"content": {"parts": [part]}}]} for part in parts])
    counts = {"input_token_count": 100, "output_token_count": 5, "thoughts_token_count": 7, "tool_token_count": 3}
    event = {"event.name": "gemini_cli.api_response", "response_text": response, "auth_type": "vertex-ai", **counts}
    (call,) = read(gemini(event)).steps
    assert (call.input_tokens, call.output_tokens, call.provider) == (103, 12, "gcp.vertex_ai")
    assert call.said == Digester(SECRET).said("The tests still fail.")


def test_an_older_gemini_has_its_subagent_as_a_tool():
    subagent, call = "s########0-codebase_investigator-x1", {"event.name": "gemini_cli.api_response"}
    tool = {"event.name": "gemini_cli.tool_call", "function_name": "codebase_investigator", "function_args": "{}"}
    sink = read(
        gemini(
            call | {"prompt_id": "s########0"},
            {"event.name": "gemini_cli.agent.start", "agent_id": subagent, "agent_name": "codebase_investigator"},
            call | {"prompt_id": f"{subagent}#0"},
            tool | {"prompt_id": "s########0"},
            {"event.name": "gemini_cli.user_prompt", "prompt": "Please continue."},
        )
    )
    assert [type(step) for step in sink.steps] == [ModelCall, Delegation, ModelCall, Return]
    assert [(step.agent, step.instance) for step in sink.of(ModelCall)] == [
        ("main", ""),
        ("codebase_investigator", subagent),
    ]


# OpenClaw


def claw_call(number, **values):
    model = {"openclaw.model": "m", "gen_ai.request.model": "m", "openclaw.provider": "groq"}
    return span("chat m", number, number, number + 0.5, model | values)


def test_current_openclaw_exports_words_arguments_and_results():
    def command(number, code):
        result = {"content": [{"type": "text", "text": "no"}], "details": {"exitCode": code, "durationMs": number}}
        values = {"gen_ai.tool.call.arguments": '{"command": "make"}', "gen_ai.tool.call.result": json.dumps(result)}
        return span("openclaw.tool.execution", number, number, number + 0.5, {"gen_ai.tool.name": "exec", **values})

    answer = json.dumps([{"role": "assistant", "parts": [{"type": "text", "content": "Hi"}]}])
    spawn = {"gen_ai.tool.name": "sessions_spawn", "openclaw.content.tool_input": '{"task": "Look", "agentId": "aide"}'}
    spans = [claw_call(1, **{"gen_ai.output.messages": answer}), command(2, 0), command(3, 2)]
    call, passed, failed, spawned = read(
        traces([*spans, span("openclaw.tool.execution", 4, 4, 5, spawn)], "gateway", "openclaw")
    ).steps
    assert (call.provider, call.said) == ("groq", Digester(SECRET).said("Hi"))
    assert (passed.failed, failed.failed, passed.content.result) == (False, True, failed.content.result)
    assert (spawned.target, spawned.running) == ("aide", True)


@pytest.mark.parametrize(
    "total",
    [
        span("openclaw.model.usage", 1, 0, 9, {"openclaw.tokens.input": 900_001, "openclaw.tokens.total": 30_000}),
        span("openclaw.model.usage", 1, 0, 9, {"openclaw.tokens.input": 900_001, "openclaw.tokens.total": 900_100}),
        claw_call(1, **{"gen_ai.usage.input_tokens": 900_001, "openclaw.model_call.observation_unit": "turn"}),
    ],
)
def test_a_turns_total_without_its_calls_is_no_long_prompt(total):
    sink = read(traces([total], "gateway", "openclaw"))
    assert sink.usage() == (1, 900_001, 0)
    assert [call.summed for call in sink.steps] == [True]


def claw_tool(tool, given, text, **details):
    result = json.dumps({"content": [{"type": "text", "text": text}], "details": details})
    values = {
        "gen_ai.tool.name": tool,
        "gen_ai.tool.call.arguments": json.dumps(given),
        "gen_ai.tool.call.result": result,
    }
    return read(traces([span("openclaw.tool.execution", 1, 1, 3, values)], "gateway", "openclaw"))


@pytest.mark.parametrize(("status", "failed"), [("failed", True), ("error", True), ("completed", False)])
def test_openclaws_status_tells_of_a_failure(status, failed):
    assert [call.failed for call in claw_tool("exec", {}, "boom", status=status).of(ToolCall)] == [failed]


def test_a_message_to_another_of_openclaws_agents_is_a_call_with_its_answer():
    given = {"sessionKey": "agent:aide:main", "message": "Look"}
    (call,) = claw_tool("sessions_send", given, json.dumps({"status": "ok", "reply": "Seen"})).steps
    assert (type(call), call.target, call.running, call.duration) == (Delegation, "aide", False, 2)
    assert call.content.arguments and call.content.result


def test_a_tool_call_that_waits_for_its_size_counts_at_the_end_of_the_input():
    tool = span("openclaw.tool.execution", 2, 2, 3, {"gen_ai.tool.name": "read"})
    sink = read(traces([claw_call(1, **{"openclaw.model_call.request_bytes": 900}), tool], "gateway", "openclaw"))
    sink.receiver.flush()
    assert [call.tool for call in sink.of(ToolCall)] == ["read"]


# opencode


def opencode(*spans):
    return traces(list(spans), "renamed", "opencode")


def stream(number, end, last, session="ses_1", **values):
    messages = json.dumps([{"role": "system", "content": ""}, last], separators=(",", ":"))
    prompt = {"session.id": session, "ai.prompt.messages": messages, "ai.prompt.tools": "[]"}
    return span("ai.streamText.doStream", number, number, end, prompt | values)


def user(text):
    return {"role": "user", "content": [{"type": "text", "text": text}]}


def test_only_a_persons_message_to_opencode_is_a_turn():
    lasts = [user("Fix it"), {"role": "tool", "content": []}, user("Continue if you have next steps"), user("Thanks")]
    sink = read(opencode(*(stream(at, at + 1, last) for at, last in enumerate(lasts, 1))))
    assert [turn.text for turn in sink.of(UserTurn)] == list(map(Digester(SECRET).prompt, ["Fix it", "Thanks"]))


def test_a_turn_begins_before_its_subagents_work_though_its_words_come_later():
    sink, parent = Sink(), {"ai.request.headers.x-parent-session-id": "ses_1"}
    prompted = span("SessionPrompt.createUserMessage", 9, 0, 0.5, {})
    sink.send(opencode(prompted, stream(2, 3, user("Look"), "ses_2", **parent)))
    sink.receiver.advance(T0 + 30)
    sink.send(opencode(stream(1, 30, user("Fix it"))), T0 + 30)
    sink.receiver.advance(T0 + 60)
    assert [type(step) for step in sink.steps] == [UserTurn, Delegation, ModelCall, ModelCall]
    assert {step.conversation for step in sink.steps} == {"ses_1"}


@pytest.mark.parametrize("forms", [["Tool.execute"], ["Tool.execute", "ai.toolCall"]])
def test_calls_to_which_a_provider_gives_one_id_all_count(forms):
    values = {"session.id": "ses_1", "tool.name": "bash", "tool.call_id": "call_0", "ai.toolCall.id": "call_0"}
    spans = [span(name, 10 * lap + at, lap, lap + 1, values) for lap in (1, 2, 3) for at, name in enumerate(forms)]
    assert len(read(opencode(*spans)).of(ToolCall)) == 3
