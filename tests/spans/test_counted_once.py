"""Several spans for one call, and one span each for calls that are alike."""

import itertools
import json

import msgspec
import pytest

from engine.inputs import Finish
from engine.steps import Delegation, ModelCall, ToolCall
from otel_receiver.spans import SpanBatch
from otel_receiver.spans.infer import calls
from tests.spans.driver import Driver, agent, chat, request, span, tool
from tests.story import Story

CONTENT = {"gen_ai.tool.call.arguments": '{"q": "same"}', "gen_ai.tool.call.result": "nothing new"}
CALL = {"mcp.method.name": "tools/call"}
NO_COUNTS = {"gen_ai.usage.input_tokens": "", "gen_ai.usage.output_tokens": ""}


def sent(one, scope="app", service="svc"):
    return request([one], scope, service)


def in_every_order(*requests, pause=0.3):
    """From a file, live, and live with a restart before the last request."""
    for order in itertools.permutations(requests):
        for live in (False, True):
            driver = Driver(live=live)
            for one in order:
                driver.post(one).wait(pause * live)
            yield settled(driver)
        restarted = Driver()
        for restarted.now, records in driver.journal[:-1]:
            restarted.add(msgspec.msgpack.decode(msgspec.msgpack.encode(records), type=SpanBatch)).wait(pause)
        yield settled(restarted.post(order[-1]))


def settled(driver):
    counts = driver.flush().mapper.counts
    assert (counts.errors, counts.waiting, counts.received) == (0, 0, counts.mapped + counts.ignored)
    return driver


def mcp_spans(at, parent, values=None, name="lookup", skew=0):
    client = span(f"MCP send tools/call {name}", at + 0.01, at + 0.49, CALL, parent=parent)
    server = tool(name, at + 0.02 + skew, at + 0.48 + skew, CALL | (values or {}), parent=client)
    return client, server


@pytest.mark.parametrize("name", ["lookup", "mcp__depot__lookup", "lookup_mcp_depot"])
@pytest.mark.parametrize(("outside", "inside"), [(CONTENT, {}), ({}, CONTENT)])
def test_a_tool_and_its_mcp_spans_are_one_call_with_the_best_content(name, outside, inside):
    outer = tool(name, 0, 0.5, outside, parent=span("job", 0, 9))
    client, server = mcp_spans(0, outer, inside, skew=30)
    requests = sent(outer), sent(client, "mcp"), sent(server, "mcp", "depot")
    for driver in in_every_order(*requests):
        (step,) = driver.of(ToolCall)
        assert (step.tool, step.service) == (name, "svc")
        assert step.content or not outside
    for driver in (Driver(live=False).post(*requests), Driver().post(requests[2]).wait().wait().post(*requests[:2])):
        assert driver.flush().of(ToolCall)[0].content.result


def test_mcp_spans_alone_are_one_call():
    client, server = mcp_spans(0, span("job", 0, 9))
    for requests in ([sent(client, "mcp")], [sent(server, "mcp")], [sent(client, "mcp"), sent(server, "mcp", "depot")]):
        for driver in in_every_order(*requests, pause=20):
            assert driver.tools == {"lookup": 1}


def test_an_mcp_span_waits_for_the_framework_only_so_long():
    root, driver = span("job", 0, 9), Driver()
    driver.send(mcp_spans(0, root)[0])
    for _ in range(calls.PATIENT_DELAYS):
        assert not driver.tools
        driver.wait()
    assert driver.send(mcp_spans(1, root)[0]).tools == {"lookup": 2}


def test_a_server_that_got_no_trace_context_adds_no_call():
    outer = tool("lookup", 0, 0.5, CONTENT, parent=span("job", 0, 9))
    for driver in in_every_order(sent(outer), sent(tool("lookup", 0.1, 0.4, CALL), "mcp", "depot")):
        assert [(step.service, bool(step.content)) for step in driver.of(ToolCall)] == [("svc", True)]


def test_a_servers_spans_that_come_seconds_ahead_hide_no_loop():
    root, driver = span("job", 0, 999), Driver()
    for batch in range(0, 40, 5):
        outers = [tool("lookup", at, at + 0.5, CONTENT, parent=root) for at in range(batch, batch + 5)]
        clients, servers = zip(*(mcp_spans(batch + n, one) for n, one in enumerate(outers)), strict=True)
        driver.send(*servers, scope="mcp", service="depot").wait().wait()
        driver.post(request(list(clients), "mcp"), request(outers)).wait(1)
    story = Story()
    story.engine.apply(Finish(story.now + 50, settled(driver).steps))
    assert driver.tools == {"lookup": 40}
    assert all(step.content for step in driver.of(ToolCall))
    assert story.alerts()


@pytest.mark.parametrize("live", [True, False])
@pytest.mark.parametrize("name", ["lookup", "depot_lookup"])
def test_prompts_give_the_content_that_mcp_spans_lack(live, name):
    root, driver, prompt = span("job", 0, 99), Driver(live=live), []
    for at in range(10):
        driver.send(chat(at, at + 0.4, {"gen_ai.input.messages": json.dumps(prompt)}, parent=root), scope="client")
        if at < 9:
            driver.send(*mcp_spans(at + 0.5, root), scope="mcp").wait(3 * live)
        call = {"type": "tool_call", "id": f"c{at}", "name": name, "arguments": {"id": 7}}
        prompt = [{"parts": [call]}, {"parts": [{"type": "tool_call_response", "id": f"c{at}", "response": "held"}]}]
    steps = settled(driver).of(ToolCall)
    assert len(steps) == 9
    assert all(step.content for step in steps[1:])


def test_mcp_spans_count_again_when_prompts_stop_telling():
    call = {"type": "tool_call", "id": "c", "name": "lookup", "arguments": {}}
    prompt = [{"parts": [call]}, {"parts": [{"type": "tool_call_response", "id": "c", "response": "held"}]}]
    root = span("job", 0, 99)
    driver = (
        Driver().send(chat(0, 1, {"gen_ai.input.messages": json.dumps(prompt)}, parent=root), scope="client").wait()
    )
    assert driver.send(*(mcp_spans(at, root)[0] for at in range(1, 41)), scope="mcp").tools["lookup"] > 30


def test_what_an_mcp_tool_really_calls_is_kept():
    outer = tool("lookup", 0, 0.5, CONTENT, parent=span("job", 0, 9))
    client, server = mcp_spans(0, outer)
    inside = request([tool("fetch", 0.1, 0.2, parent=server), chat(0.2, 0.3, parent=server)], "app", "depot")
    for driver in in_every_order(sent(outer), sent(client, "mcp"), sent(server, "mcp", "depot"), inside):
        assert (driver.tools, driver.totals["llm_calls"]) == ({"lookup": 1, "fetch": 1}, 1)


def test_an_agent_behind_an_mcp_tool_is_one_call_with_the_tools_content():
    caller = agent("lead", 0, 9)
    outer = tool("lookup", 1, 1.5, CONTENT, parent=caller)
    client, server = mcp_spans(1, outer)
    behind = request([agent("clerk", 1.1, 1.4, parent=server), server], "mcp", "depot")
    driver = Driver().post(behind).wait(1).post(sent(client, "mcp"), request([outer, caller])).flush()
    (step,) = driver.of(Delegation)
    assert (step.agent, step.target, step.service, driver.tools) == ("lead", "clerk", "svc", {})
    assert step.content.result


def test_a_tool_that_tries_twice_or_calls_itself_makes_two_calls():
    outer = tool("lookup", 0, 2, CONTENT, parent=span("job", 0, 9))
    tries = [sent(mcp_spans(at, outer)[0], "mcp") for at in (0, 1)]
    deeper = sent(tool("lookup", 0.5, 1, {"gen_ai.tool.call.arguments": "other"}, parent=outer))
    for driver in itertools.chain(in_every_order(sent(outer), *tries), in_every_order(sent(outer), deeper)):
        assert driver.tools == {"lookup": 2}


def test_a_poll_that_two_spans_record_is_still_seen_to_move():
    root, driver = span("job", 0, 99), Driver()
    for at in range(6):
        content = CONTENT | {"gen_ai.tool.call.result": f"{at * 10}% complete"}
        outer = tool("lookup", at, at + 0.5, content, parent=root)
        driver.send(*reversed(mcp_spans(at, outer, content)), outer)
    assert [step.content.moved for step in driver.of(ToolCall)] == [False] + [True] * 5


def test_parallel_tool_calls_that_two_instrumentations_record_count_once_each():
    root = span("job", 0, 9)
    outer = [sent(tool("lookup", 0, 1, CONTENT, parent=root), "framework") for _ in range(2)]
    inner = [sent(tool("lookup", 0.01, 0.99, parent=root), "client") for _ in range(2)]
    for driver in itertools.chain(in_every_order(*outer, *inner), in_every_order(*outer)):
        assert driver.tools == {"lookup": 2}


def side_by_side(at, parent, values=None, beside=True):
    outer = chat(at, at + 1, {"gen_ai.request.model": "gpt-4o"}, parent=parent)
    values = {"gen_ai.request.model": "gpt-4o-2024-08-06", **(values or {})}
    return sent(outer, "framework"), sent(
        chat(at + 0.01, at + 0.99, values, parent=parent if beside else None), "client"
    )


@pytest.mark.parametrize("beside", [True, False])
@pytest.mark.parametrize("values", [{}, NO_COUNTS])
@pytest.mark.parametrize("second_at", [0, 0.05, 1])
def test_model_calls_with_equal_usage_count_once_each_however_they_are_recorded(beside, values, second_at):
    root = span("job", 0, 9)
    for driver in in_every_order(
        *side_by_side(0, root, values, beside), *side_by_side(second_at, root, values, beside)
    ):
        assert driver.totals == {"llm_calls": 2, "input_tokens": 200, "output_tokens": 20}


@pytest.mark.parametrize("in_one_trace", [True, False])
def test_parallel_calls_that_are_each_nested_count_once_each(in_one_trace):
    root = span("job", 0, 9)
    outer = [chat(at, at + 1, parent=root if in_one_trace else None) for at in (0, 0.05)]
    inner = [chat(at + 0.01, at + 0.99, parent=one) for at, one in zip((0, 0.05), outer, strict=True)]
    for driver in in_every_order(*(sent(one, "framework") for one in outer), *(sent(one, "client") for one in inner)):
        assert driver.totals == {"llm_calls": 2, "input_tokens": 200, "output_tokens": 20}


@pytest.mark.parametrize(
    ("times", "values", "where"),
    [
        ((0, 1), {}, {}),
        ((1, 2), {}, {"scope": "other"}),
        ((0, 1), {"gen_ai.request.model": "m-mini", "gen_ai.usage.output_tokens": 11}, {"scope": "other"}),
        ((0, 1), {"gen_ai.usage.input_tokens": 101, "gen_ai.usage.output_tokens": 11}, {"scope": "other"}),
        ((0, 1), {"gen_ai.agent.name": "b"}, {"scope": "other"}),
        ((0, 1), {}, {"scope": "other", "service": "other"}),
    ],
)
def test_two_real_calls_count_twice(times, values, where):
    root = span("job", 0, 9)
    first, second = chat(0, 1, {"gen_ai.agent.name": "a"}, parent=root), chat(*times, values, parent=root)
    for driver in in_every_order(sent(first), sent(second, **where)):
        assert driver.totals["llm_calls"] == 2


def test_a_clients_span_in_a_trace_of_its_own_leaves_the_call_to_the_frameworks_conversation():
    root, driver = span("job", 0, 9), Driver()
    driver.post(*reversed(side_by_side(0, root, beside=False)))
    outer, inner = side_by_side(1, root, beside=False)
    driver.post(inner).wait(1).post(outer).wait()
    assert [step.conversation for step in driver.of(ModelCall)] == [root["traceId"]] * 2


def test_such_a_clients_prompt_adds_no_tool_call():
    call = {"type": "tool_call", "id": "c1", "name": "lookup", "arguments": {"id": 7}}
    prompt = [{"parts": [call]}, {"parts": [{"type": "tool_call_response", "id": "c1", "response": "held"}]}]
    root = span("job", 0, 9)
    both = side_by_side(1, root, {"gen_ai.input.messages": json.dumps(prompt)}, beside=False)
    for driver in in_every_order(*both, sent(tool("lookup", 0, 1, parent=root), "framework")):
        assert driver.tools == {"lookup": 1}


@pytest.mark.parametrize("live", [True, False])
@pytest.mark.parametrize("nested", [True, False])
def test_the_client_knows_the_cache_and_the_server_where_the_framework_does_not(live, nested):
    root = span("job", 0, 9)
    outer = chat(0, 1, parent=root)
    details = {"gen_ai.usage.cache_read.input_tokens": 60, "server.address": "api.groq.com"}
    inner = chat(0.1, 0.9, details, parent=outer if nested else root)
    (step,) = Driver(live=live).post(sent(inner, "client"), sent(outer, "framework")).flush().of(ModelCall)
    assert (step.input_tokens, step.cache_read_tokens, step.server) == (100, 60, "api.groq.com")


def test_a_busy_service_does_not_push_out_a_quiet_ones_calls(monkeypatch):
    monkeypatch.setattr(calls, "KEPT_CALLS", 20)
    outer, inner = side_by_side(0, span("job", 0, 9))
    driver = Driver().post(inner).send(*(chat(at, at + 1) for at in range(200)), service="busy").post(outer)
    assert driver.flush().totals["llm_calls"] == 201


@pytest.mark.parametrize(
    ("one", "other", "in_one_trace"),
    [("prod-chat", "gpt-4o", True), ("claude-sonnet-4", "us.anthropic.claude-sonnet-4-20250514-v1:0", False)],
)
def test_a_model_that_is_spelled_in_two_ways_makes_one_call(one, other, in_one_trace):
    parent = span("job", 0, 9) if in_one_trace else None
    first, second = (chat(0, 1, {"gen_ai.request.model": model}, parent=parent) for model in (one, other))
    for driver in in_every_order(sent(first), sent(second, "client")):
        assert [step.input_tokens for step in driver.of(ModelCall)] == [100]
    for requests in itertools.permutations((sent(first), sent(second, "client"))):
        (step,) = Driver(live=False).post(*requests).flush().of(ModelCall)
        assert step.model != "prod-chat"
