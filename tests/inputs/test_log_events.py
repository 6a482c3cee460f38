import itertools
import json

import msgspec
import pytest
from msgspec.structs import replace

from engine.content import Digester
from engine.steps import Content, Delegation, ModelCall, Return, RunEnd, ToolCall, UserTurn
from tests.inputs.builders import T0, TRACE, Sink, chat_span, claude_event, logs, record, span, traces
from tests.secret import SECRET

USAGE = {"model": "claude-sonnet-4-5", "input_tokens": 5, "output_tokens": 10, "cache_read_tokens": 95}
EVENTS = logs(
    [
        claude_event("user_prompt", 0, prompt="<REDACTED>"),
        claude_event("api_request", 1, request_id="r1", cost_usd=0.25, **USAGE),
        claude_event("tool_decision", 1.5, tool_use_id="t1"),
        claude_event(
            "tool_result", 2, tool_use_id="t1", tool_name="Bash", success="false", duration_ms="500",
            tool_input='{"command": "make"}', error="No rule to make target",
        ),
    ]
)  # fmt: skip
SESSION = {"session.id": "s1"}
SPANS = traces(
    [
        span(
            "claude_code.llm_request", 2, 0, 1, SESSION | USAGE | {"request_id": "r1", "gen_ai.request.model": "m"}, 1
        ),
        span(
            "claude_code.tool", 3, 1, 2, SESSION | {"tool_use_id": "t1", "tool_name": "Bash", "full_command": "make"}, 1
        ),
        span("claude_code.tool.execution", 4, 1, 2, SESSION | {"success": False, "error": "No rule to make target"}, 3),
        span("claude_code.interaction", 1, 0, 3, SESSION),
    ],
    "claude-code",
)


def assert_balanced(sink):
    health = sink.receiver.health()
    for signal in ("spans", "logs"):
        parts = ("mapped", "ignored", "duplicate", "waiting", "dropped")
        assert health[f"{signal}_received"] == sum(health[f"{signal}_{part}"] for part in parts)


def test_claude_code_events_become_steps_without_the_address_or_the_text():
    sink = Sink()
    sink.send(EVENTS)
    turn, model, tool = sink.steps
    assert turn == UserTurn(T0, "claude-code", "s1", "main")
    assert (model.input_tokens, model.cache_read_tokens, model.output_tokens, model.usd) == (100, 95, 10, 0.25)
    assert (tool.tool, tool.failed, tool.duration) == ("Bash", True, 0.5)
    assert tool.content.arguments and tool.content.result
    assert "example.com" not in repr(sink.steps) + repr(sink.receiver.coverage.report())


@pytest.mark.parametrize("pause", [0, 1, 60])
@pytest.mark.parametrize("requests", [[EVENTS], [SPANS], [EVENTS, SPANS], [SPANS, EVENTS]])
def test_each_call_counts_once_as_event_span_or_both(requests, pause):
    sink = Sink()
    for index, request in enumerate(requests * 2):
        sink.receiver.advance(T0 + index * pause)
        sink.send(request, T0 + index * pause)
        assert_balanced(sink)
    sink.receiver.advance(T0 + 1000)
    assert sink.usage() == (1, 100, 10)
    assert len(sink.of(UserTurn)) == 1
    assert len(sink.of(RunEnd)) == (SPANS in requests)
    assert {step.conversation for step in sink.steps} == {"s1"}
    alone = Sink()
    alone.send(EVENTS)
    assert [(tool.failed, tool.content.arguments, tool.content.result) for tool in sink.of(ToolCall)] == [
        (True, tool.content.arguments, tool.content.result) for tool in alone.of(ToolCall)
    ]
    assert sink.receiver.health()["spans_waiting"] == 0


def test_a_span_waits_for_the_event_that_states_its_cost():
    sink = Sink()
    sink.send(SPANS)
    sink.send(EVENTS, T0 + 1)
    sink.receiver.flush()
    assert [call.usd for call in sink.of(ModelCall)] == [0.25]


def test_a_subagent_is_a_call_and_owns_its_work():
    sink = Sink()
    events = [
        claude_event("api_request", 1, agent_id="a1", **{"agent.name": "Explore"}),
        claude_event("tool_result", 2, agent_id="a1", tool_name="Grep"),
        claude_event("subagent_completed", 3, agent_type="Explore"),
        claude_event("tool_result", 4, tool_name="Agent", duration_ms=4000),
        claude_event("user_prompt", 5, prompt="<task-notification>done</task-notification>"),
    ]
    sink.send(logs(events))
    call, model, tool, end = sink.steps
    assert call == Delegation(T0 + 1, "claude-code", "s1", "main", target="Explore", call=True, running=True)
    assert end == Return(T0 + 4, "claude-code", "s1", "main", target="Explore")
    assert [(step.agent, step.instance) for step in (model, tool)] == [("Explore", "a1")] * 2
    (service,) = sink.receiver.coverage.report()
    assert service.dialects == ["claude-code"]
    assert "OTEL_LOG_TOOL_DETAILS=1" in service.missing[0].remedy


@pytest.mark.parametrize("value", [-5, "NaN", "1e400", "many", 2**62])
def test_an_impossible_amount_counts_as_none(value):
    sink = Sink()
    sink.send(logs([claude_event("api_request", 1, input_tokens=value, output_tokens="7", cost_usd=value)]))
    assert sink.usage() == (1, 0, 7)
    assert sink.steps[0].usd is None


def test_codex():
    def event(name, at, **values):
        common = {"event.name": f"codex.{name}", "conversation.id": "c1", "model": "gpt-5"}
        fields = record(at, common | values, eventName="event otel/src/events.rs:1")
        return fields | {"observedTimeUnixNano": fields["timeUnixNano"], "timeUnixNano": "0"}

    completed = {"event.kind": "response.completed"}
    events = [
        event("user_prompt", 0, prompt="[REDACTED]"),
        event("sse_event", 1, **completed),
        event("sse_event", 1, input_token_count="100", output_token_count="10", cached_token_count=60, **completed),
        *(
            event(
                "tool_result",
                at,
                call_id=f"c{at}",
                tool_name="shell",
                arguments="{}",
                output=f"Chunk ID: {chunk}\nOutput:\nok",
            )
            for at, chunk in ((2, "1f00aa"), (3, "c0ffee"))
        ),
    ]
    usage = {"codex.usage.total_tokens": 110, "gen_ai.usage.input_tokens": 100}
    sink = Sink()
    for request in [logs(events, "codex_cli_rs"), traces([span("completed", 1, 0, 1, usage)], "codex_cli_rs")] * 2:
        sink.send(request)
    sink.receiver.flush()
    turn, _, first, second = sink.steps
    assert (turn.time, turn.conversation, turn.text) == (T0, "c1", 0)
    assert sink.usage() == (1, 100, 10)
    assert first.content.result == second.content.result


INFERENCE = logs(
    [
        record(
            1.5,
            {"gen_ai.usage.input_tokens": 100, "gen_ai.usage.output_tokens": 10},
            eventName="gen_ai.client.inference.operation.details",
            traceId=TRACE,
            spanId=f"{1:016x}",
        )
    ],
    "app",
)


@pytest.mark.parametrize("pause", [0, 5, 60])
@pytest.mark.parametrize("requests", [(INFERENCE,), *itertools.permutations([INFERENCE, traces([chat_span(1)])])])
def test_a_gen_ai_event_and_its_span_count_once(requests, pause):
    sink = Sink()
    for index, request in enumerate(requests):
        sink.receiver.advance(T0 + index * pause)
        sink.send(request, T0 + index * pause)
    sink.receiver.flush()
    assert sink.usage() == (1, 100, 10)
    assert_balanced(sink)


def test_a_gen_ai_events_thinking_and_server_are_read_as_a_spans_are():
    usage = {"gen_ai.usage.input_tokens": 100, "gen_ai.usage.output_tokens": 10, "gen_ai.usage.total_tokens": 610}
    values = {"event.name": "gen_ai.client.inference.operation.details", "server.address": "api.groq.com", **usage}
    sink = Sink(live=False)
    sink.send(logs([record(1, values)]))
    (call,) = sink.of(ModelCall)
    assert (call.input_tokens, call.output_tokens, call.server) == (100, 510, "api.groq.com")


def steps_event(body, uid="1", instance="other"):
    event = record(0, {"log.record.uid": uid}, eventName="loopsight.steps", body={"stringValue": body})
    return logs([event], "loopsight", "loopsight", instance)


def forwarded(steps, *origin):
    return steps_event(msgspec.json.encode(steps).decode(), *origin)


def test_steps_of_another_loopsight_count_once_and_our_own_signals_never():
    step = Delegation(T0, "app", "c", "a", target="b")
    sink = Sink(instance_id="me")
    for request in (forwarded([step]), forwarded([step]), forwarded([replace(step, target="c")], "2", "me")):
        sink.send(request)
    sink.send(logs([claude_event("api_request", 1)], scope="loopsight"))
    assert sink.steps == [step]


def test_a_forwarded_step_counts_once_in_whatever_record_it_comes_again():
    at_shutdown = ToolCall(T0, "app", TRACE, "", TRACE, "01", "search")
    after_restart = replace(at_shutdown, conversation="named", agent="known")
    untraced = [Delegation(T0, "app", conversation, "a", target="b") for conversation in "xy"]
    sink = Sink()
    sink.send(forwarded([at_shutdown, at_shutdown, untraced[0]]))
    sink.send(forwarded([after_restart, after_restart, *untraced], "2"))
    assert sink.steps == [at_shutdown, at_shutdown, *untraced]
    assert_balanced(sink)


@pytest.mark.parametrize(
    "fields",
    [
        {"kind": "model", "input_tokens": -1},
        {"kind": "model", "usd": "nan"},
        {"kind": "model", "time": 1e300},
        {"kind": "tool", "duration": -1},
        {"kind": "tool", "content": {"gist": "YQ=="}},
        {"kind": "end", "trace": "<b>"},
        {"kind": "unheard of"},
    ],
)
def test_stated_steps_are_checked(fields):
    sink = Sink()
    good = {"kind": "end", "time": T0, "service": "s", "conversation": "c", "agent": "a" * 1000}
    sink.send(steps_event(json.dumps([good | fields])))
    sink.send(steps_event(json.dumps([good]), "2"))
    assert [len(step.agent) for step in sink.steps] == [256]
    assert sink.receiver.health()["logs_dropped"] == 1


@pytest.mark.parametrize(("calls", "with_usage"), [(0, False), (2, False), (2, True)])
def test_openclaw_usage_counts_once_in_every_version(calls, with_usage):
    chat = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "m"}
    usage = {"gen_ai.usage.input_tokens": 50, "gen_ai.usage.output_tokens": 5} if with_usage else {}
    total = {"openclaw.tokens.input": 40, "openclaw.tokens.cache_read": 60, "openclaw.tokens.output": 10}
    spans = [
        span("openclaw.model.usage", 2, 0, 9, chat | total | {"gen_ai.usage.input_tokens": 100}, 1),
        *(span("openclaw.model.call", 3 + at, at, at + 1, chat | usage, 1) for at in range(calls)),
        span("openclaw.tool.execution", 9, 5, 6, {"gen_ai.tool.name": "exec"}, 1),
        span("openclaw.run", 1, 0, 9, {}),
    ]
    sink = Sink()
    sink.send(traces(spans, "openclaw-gateway"))
    sink.receiver.flush()
    assert sink.usage() == (calls or 1, 100, 10)
    assert [call.tool for call in sink.of(ToolCall)] == ["exec"]
    assert len({step.conversation for step in sink.steps}) == 1


def test_two_versions_of_openclaw_under_one_service_name_are_told_apart_by_trace():
    sink = Sink()
    for trace, usage in (("aa" * 16, {"gen_ai.usage.input_tokens": 100}), ("bb" * 16, {})):
        call = span(
            "openclaw.model.call", 2, 0, 1, {"gen_ai.operation.name": "chat", "gen_ai.request.model": "m"} | usage
        )
        total = span("openclaw.model.usage", 3, 0, 2, {"openclaw.tokens.input": 100})
        sink.send(traces([each | {"traceId": trace} for each in (call, total)], "gateway", "openclaw"))
    sink.receiver.flush()
    assert sink.usage() == (2, 200, 0)


@pytest.mark.parametrize(
    ("service", "scope", "calls"),
    [("renamed", "com.anthropic.claude_code.events", 1), ("claude-code", "", 1), ("claude-code-proxy", "httpx", 0)],
)
def test_the_scope_says_whose_event_a_bare_name_is(service, scope, calls):
    sink = Sink()
    sink.send(logs([record(1, {"event.name": "api_request"})], service, scope))
    assert len(sink.of(ModelCall)) == calls


@pytest.mark.parametrize("order", [1, -1])
def test_a_tool_gets_its_error_from_a_span_in_another_request(order):
    together, apart = Sink(), Sink()
    together.send(SPANS)
    for each in SPANS["resourceSpans"][0]["scopeSpans"][0]["spans"][::order]:
        apart.send(traces([each], "claude-code"))
    for sink in (together, apart):
        sink.receiver.flush()
    (expected,), (call,) = together.of(ToolCall), apart.of(ToolCall)
    assert (call.failed, call.content.arguments) == (True, expected.content.arguments)
    assert call.content.result == expected.content.result != 0


def test_words_come_from_events_unless_they_are_redacted():
    sink, answer = Sink(live=False), json.dumps([{"role": "assistant", "parts": [{"type": "text", "content": "Hi"}]}])
    responses = [claude_event("assistant_response", at, response=text) for at, text in enumerate(["<REDACTED>", "Hi"])]
    inference = record(3, {"event.name": "gen_ai.client.inference.operation.details", "gen_ai.output.messages": answer})
    sink.send(logs([*responses, inference]))
    said = Digester(SECRET).said("Hi")
    assert [(step.calls, step.said) for step in sink.of(ModelCall)] == [(0, said), (1, said)]


@pytest.mark.parametrize("details", [{}, {"tool_parameters": '{"subagent_type": "Explore"}'}])
@pytest.mark.parametrize("subagent", [{}, {"agent_id": "a1"}])
def test_a_subagent_in_the_background_is_called_once_and_returns_when_it_completes(details, subagent):
    sink = Sink()
    events = [
        claude_event("tool_result", 1, tool_name="Agent", duration_ms=40, **details),
        claude_event("api_request", 2, **subagent, **{"agent.name": "Explore"}),
        claude_event("subagent_completed", 9, agent_type="Explore", is_async=True, **subagent),
    ]
    sink.send(logs(events))
    call, end = sink.of(Delegation | Return)
    assert (call.agent, call.target, call.running) == ("main", "Explore", True)
    assert end == Return(T0 + 9, "claude-code", "s1", "main", target="Explore")


def test_subagents_that_call_each_other_show_before_any_call_returns():
    sink, name = Sink(), {"agent.name": "Plan"}
    events = [claude_event("api_request", 1, agent_id="a1", **name)]
    events.append(claude_event("api_request", 2, agent_id="a2", parent_agent_id="a1", **name))
    sink.send(logs(events))
    assert [(step.agent, step.instance, step.target) for step in sink.of(Delegation)] == [
        ("main", "", "Plan"),
        ("Plan", "a1", "Plan"),
    ]


def test_a_tool_event_gives_its_sizes_with_or_without_its_text():
    sink, sizes = Sink(), {"tool_name": "Read", "tool_input_size_bytes": "47", "tool_result_size_bytes": "79"}
    events = [claude_event("tool_result", 1, **sizes), claude_event("tool_result", 2, tool_input='{"a": 1}', **sizes)]
    sink.send(logs([*events, claude_event("tool_result", 3, tool_name="Read")]))
    bare, detailed, unsized = (step.content for step in sink.steps)
    assert (bare, unsized) == (Content(arguments_size=47, result_size=79), None)
    assert (bool(detailed.arguments), detailed.result, detailed.arguments_size, detailed.result_size) == (
        True,
        0,
        47,
        79,
    )
