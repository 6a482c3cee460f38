import itertools
import json

import pytest

from engine.steps import ModelCall, ToolCall
from tests.spans.driver import Driver, agent, chat, span, tool


@pytest.mark.parametrize("order", list(itertools.permutations(range(4))))
def test_a_call_recorded_by_framework_and_client_counts_once(order):
    owner = agent("a", 0, 9, {"gen_ai.usage.input_tokens": 100, "gen_ai.usage.output_tokens": 10})
    outer = chat(1, 8, parent=owner)
    retry = span("retry", 2, 7, parent=outer)
    spans, driver = [owner, outer, retry, chat(3, 6, parent=retry)], Driver(live=False)
    for index in order:
        driver.send(spans[index])
    assert driver.flush().totals == {"llm_calls": 1, "input_tokens": 100, "output_tokens": 10}


def test_an_agents_usage_counts_where_there_are_no_model_spans():
    driver = Driver().send(agent("a", 0, 9, {"gen_ai.usage.input_tokens": 70, "gen_ai.usage.output_tokens": 7})).wait()
    assert driver.totals == {"llm_calls": 1, "input_tokens": 70, "output_tokens": 7}


def test_a_model_call_keeps_its_cost_cache_and_announced_tools():
    answer = json.dumps([{"role": "assistant", "parts": [{"type": "tool_call", "name": "search"}]}])
    values = {"gen_ai.usage.cost": 0.25, "gen_ai.usage.cache_read.input_tokens": "60", "gen_ai.output.messages": answer}
    (step,) = Driver().send(chat(0, 1, values)).of(ModelCall)
    assert (step.model, step.usd, step.cache_read_tokens, step.announced) == ("m", 0.25, 60, ("search",))


def test_input_tokens_include_a_cache_that_was_stated_apart():
    assert Driver().send(chat(0, 1, {"gen_ai.usage.cache_read.input_tokens": 900})).totals["input_tokens"] == 1000


@pytest.mark.parametrize("nonsense", [-5, 2**60, "many", "NaN", "Infinity", True])
def test_an_impossible_number_is_left_out(nonsense):
    values = {"gen_ai.usage.input_tokens": nonsense, "gen_ai.usage.cost": nonsense}
    (step,) = Driver().send(chat(0, 1, values)).of(ModelCall)
    assert (step.input_tokens, step.output_tokens, step.usd) == (0, 10, None)


def test_a_call_id_among_the_arguments_does_not_make_a_call_new():
    calls = [tool("t", n, n, {"input.value": json.dumps({"q": 1, "tool_call_id": f"c{n}"})}) for n in range(2)]
    first, second = Driver().send(*calls).of(ToolCall)
    assert first.content.arguments == second.content.arguments != 0


def test_redacted_content_and_a_bare_error_type_are_no_content():
    (step,) = Driver().send(tool("t", 0, 1, {"input.value": "__REDACTED__", "error.type": "Timeout"})).of(ToolCall)
    assert (step.failed, step.content) == (True, None)


def test_coverage_names_what_is_missing_and_services_without_agents():
    driver = Driver().send(tool("t", 0, 1), service="bots").send(span("GET", 0, 1), service="web")
    assert [(one.service, one.dialects, [gap.what for gap in one.missing]) for one in driver.coverage.report()] == [
        ("bots", ["gen-ai"], ["agent names", "tool arguments"]),
        ("web", [], ["agent spans"]),
    ]


def gaps(driver):
    return {gap.what: gap.remedy for gap in driver.coverage.report()[0].missing}


def test_an_agents_span_that_litellm_wrote_over_is_still_a_turn():
    root = span("job", 0, 9)
    turns = [
        chat(start, start + 1, {"gen_ai.agent.name": name, "litellm.call_id": name}, parent=root)
        | {"name": f"invoke_agent {name}"}
        for start, name in enumerate("ab")
    ]
    driver = Driver().send(*turns, root).wait()
    assert driver.edges == {("a", "b", "handoff"): 1}
    assert "USE_OTEL_LITELLM_REQUEST_SPAN" in gaps(driver)["token counts for some model calls"]


@pytest.mark.parametrize(("reset", "input_tokens"), [(True, 500), (False, 100)])
def test_an_agents_total_makes_up_for_lost_counts_unless_it_spans_several_runs(reset, input_tokens):
    total = {"gen_ai.usage.input_tokens": 500, "gen_ai.usage.output_tokens": 50}
    owner = agent("a", 0, 9, total | {"input.value": json.dumps({"reset": reset})})
    uncounted = span("llm", 3, 4, {"openinference.span.kind": "LLM", "llm.model_name": "m"}, parent=owner)
    driver = Driver().send(chat(1, 2, parent=owner), uncounted, owner, scope="openinference.instrumentation.smolagents")
    assert driver.wait().wait().totals["input_tokens"] == input_tokens
    assert {step.model for step in driver.of(ModelCall)} == {"m"}


def tool_exchange(tool_name):
    call = {"type": "tool_call", "id": "c1", "name": tool_name, "arguments": {"id": 7}}
    result = {"type": "tool_call_response", "id": "c1", "response": "held"}
    return [{"role": "assistant", "parts": [call]}, {"role": "tool", "parts": [result]}]


@pytest.mark.parametrize(
    ("messages", "tools"),
    [
        (tool_exchange("lookup"), {"lookup": 1}),
        (tool_exchange("lookup")[:1], {}),
        ([*tool_exchange("lookup"), {"role": "user", "parts": [{"type": "text", "content": "Thanks"}]}], {}),
        (tool_exchange("transfer_to_billing"), {}),
    ],
)
def test_without_tool_spans_a_result_that_ends_a_prompt_is_one_call(messages, tools):
    root, prompt = span("job", 0, 9), {"gen_ai.input.messages": json.dumps(messages)}
    assert Driver().send(chat(1, 2, prompt, parent=root), chat(3, 4, prompt, parent=root)).wait().tools == tools


def test_a_tool_span_that_comes_after_the_prompt_with_its_result_is_not_a_second_call():
    root, prompt = span("job", 0, 9), {"gen_ai.input.messages": json.dumps(tool_exchange("lookup"))}
    driver = Driver().send(chat(3, 4, prompt, parent=root)).wait(1).send(tool("lookup", 1, 2, parent=root))
    assert driver.wait().tools == {"lookup": 1}


HOSTED = {"gen_ai.usage.input_tokens": 5000, "gen_ai.usage.output_tokens": 50}


@pytest.mark.parametrize("live", [True, False])
def test_a_hosted_agents_usage_counts_although_its_service_has_model_spans(live):
    driver = Driver(live=live).send(chat(1, 2)).send(agent("hosted", 0, 9, HOSTED)).flush()
    assert driver.totals == {"llm_calls": 2, "input_tokens": 5100, "output_tokens": 60}


def test_a_hosted_agents_usage_counts_between_the_model_calls_of_its_own_trace():
    root = span("job", 0, 9)
    driver = Driver().send(chat(0, 1, parent=root), agent("hosted", 1, 5, HOSTED, parent=root), chat(5, 6, parent=root))
    assert driver.flush().totals["input_tokens"] == 5200


def test_an_agents_usage_repeats_a_model_clients_span_that_lies_beside_it():
    root = span("job", 0, 9)
    driver = Driver().send(chat(2, 3, parent=root), scope="client").send(agent("a", 1, 5, HOSTED, parent=root))
    assert driver.flush().totals["input_tokens"] == 100


def test_model_spans_that_come_long_after_their_agents_total_add_only_what_exceeds_it():
    owner = agent("a", 0, 9, {"gen_ai.usage.input_tokens": 200, "gen_ai.usage.output_tokens": 20})
    calls = chat(1, 2, parent=owner), chat(3, 4, parent=span("lost", 3, 4, parent=owner)), chat(5, 6, parent=owner)
    driver = Driver().send(owner).wait(60).send(*calls)
    assert driver.flush().totals == {"llm_calls": 3, "input_tokens": 300, "output_tokens": 30}


PROMPT_WITH_RESULT = {"gen_ai.input.messages": json.dumps(tool_exchange("lookup"))}


@pytest.mark.parametrize("live", [True, False])
def test_tool_spans_in_another_trace_of_the_service_hide_no_call_that_only_a_prompt_shows(live):
    driver = Driver(live=live).send(tool("lookup", 0, 1)).send(chat(3, 4, PROMPT_WITH_RESULT))
    assert driver.flush().tools == {"lookup": 2}


@pytest.mark.parametrize(("tool_start", "tools"), [(0, {"other": 1, "lookup": 1}), (4, {"other": 1})])
def test_another_scopes_tool_spans_stand_for_a_clients_calls_only_if_they_ran_among_them(tool_start, tools):
    root = span("job", 0, 9)
    driver = Driver().send(chat(2, 3, parent=root), chat(6, 7, PROMPT_WITH_RESULT, parent=root), scope="client")
    driver.send(tool("other", tool_start, tool_start + 1, parent=root), scope="framework")
    assert driver.flush().tools == tools


def test_a_tool_span_that_is_a_trace_of_its_own_is_not_counted_again_from_its_conversations_next_prompt():
    named = {"gen_ai.conversation.id": "c"}
    assert Driver().send(tool("lookup", 1, 2, named), chat(3, 4, PROMPT_WITH_RESULT | named)).flush().tools == {
        "lookup": 1
    }


def test_a_running_total_is_not_taken_for_a_hosted_agents_usage():
    root = span("swarm", 0, 9)
    driver = Driver().send(chat(0, 1, parent=root), agent("a", 2, 5, HOSTED, parent=root), scope="strands.tracer")
    assert driver.flush().totals["input_tokens"] == 100


@pytest.mark.parametrize("live", [True, False])
@pytest.mark.parametrize("named", [{}, {"gen_ai.conversation.id": "c"}])
@pytest.mark.parametrize(("stated", "counted"), [(300, 300), (700, 1000)])
def test_an_agents_total_is_not_counted_again_if_its_model_spans_lost_their_trace(live, named, stated, counted):
    total = {"gen_ai.usage.input_tokens": stated, "gen_ai.usage.output_tokens": 30}
    driver = Driver(live=live).send(*(chat(at, at + 0.5, named) for at in (1, 2, 3)))
    assert driver.send(agent("a", 0, 4, total | named)).flush().totals["input_tokens"] == counted


@pytest.mark.parametrize("live", [True, False])
def test_a_tool_span_that_lost_its_trace_is_not_counted_again_from_the_prompt(live):
    root, arguments = span("job", 0, 9), json.dumps(tool_exchange("lookup")[-2]["parts"][0]["arguments"])
    driver = Driver(live=live).send(
        chat(0, 1, parent=root), tool("lookup", 1, 2, {"gen_ai.tool.call.arguments": arguments})
    )
    assert driver.send(chat(3, 4, PROMPT_WITH_RESULT, parent=root)).flush().tools == {"lookup": 1}
