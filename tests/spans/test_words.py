"""A model call's own words, in the shapes in which frameworks record answers."""

import json

import pytest

from engine.content import Digester
from engine.steps import ModelCall
from tests.secret import SECRET
from tests.spans.driver import NAMES, Driver, agent, capture, chat, message, span
from tests.spans.test_captures import slowly

WORDS = "Let me look again. It may have changed."
THOUGHT = "The user wants the status."
FLAT = "llm.output_messages.0.message."
CALL = {"type": "tool_call", "id": "call_1", "name": "status", "arguments": {"text": "not the model's words"}}
FUNCTION = {"id": "call_1", "type": "function", "function": {"name": "status", "arguments": "{}"}}
said = Digester(SECRET).said


def parts(*each):
    return {"gen_ai.output.messages": json.dumps([{"role": "assistant", "parts": each, "finish_reason": "stop"}])}


def reply(value):
    return {"output.value": json.dumps(value)}


def told(driver):
    return [step.said for step in driver.of(ModelCall) if step.said is not None]


@pytest.mark.parametrize(
    ("values", "words"),
    [
        (parts({"type": "reasoning", "content": THOUGHT}, {"type": "text", "content": WORDS}, CALL), WORDS),
        (parts({"type": "reasoning", "content": THOUGHT}, CALL), THOUGHT),
        (parts(CALL), ""),
        (parts(), ""),
        (parts(CALL | {"name": "final_answer"}), None),
        (parts({"type": "text"}), None),
        (parts({"type": "tool_call", "name": "status"}), None),
        (parts({"type": "text", "content": "[REDACTED]"}), None),
        (parts({"type": "text", "content": "ResponseFunctionToolCall(arguments='{}', call_id='call_1')"}), ""),
        ({"gen_ai.output.messages": message("assistant", WORDS)[:-9]}, None),
        (reply({"id": "c1", "choices": [{"message": {"content": WORDS, "tool_calls": [FUNCTION]}}]}), WORDS),
        (reply({"choices": [{"message": {"content": None, "reasoning_content": THOUGHT}}]}), THOUGHT),
        (reply({"role": "assistant", "content": [{"type": "thinking", "thinking": THOUGHT}]}), THOUGHT),
        (reply({"content": [{"type": "text", "text": WORDS}, {"type": "tool_use", "input": {"text": "x"}}]}), WORDS),
        (reply({"reasoning": {"effort": "low", "summary": "auto"}, "output": [{"type": "function_call"}]}), ""),
        (reply({"output": [{"type": "reasoning", "summary": [{"type": "summary_text", "text": THOUGHT}]}]}), THOUGHT),
        (reply({"candidates": [{"content": {"parts": [{"text": THOUGHT, "thought": True}, {"text": WORDS}]}}]}), WORDS),
        (reply({"verdict": "spam"}), '{"verdict": "spam"}'),
        (reply({}), None),
        ({"output.value": WORDS}, WORDS),
        ({"output.value": "__REDACTED__"}, None),
        ({"output.value": f"assistant: {WORDS}", FLAT + "role": "assistant", FLAT + "content": WORDS}, WORDS),
        ({"output.value": "assistant: None", FLAT + "role": "assistant"}, ""),
        ({FLAT + "role": "assistant", **reply({"choices": [{"message": {"reasoning_content": THOUGHT}}]})}, THOUGHT),
        ({FLAT + "role": "assistant", FLAT + "content": "__REDACTED__"}, None),
        (
            {
                FLAT + "contents.0.message_content.type": "reasoning",
                FLAT + "contents.0.message_content.text": THOUGHT,
                FLAT + "contents.1.message_content.text": WORDS,
            },
            WORDS,
        ),
        ({"gen_ai.completion.0.role": "assistant", "gen_ai.completion.0.content": WORDS}, WORDS),
        ({}, None),
    ],
)
def test_only_the_models_own_words_are_sketched(values, words):
    (call,) = Driver().send(chat(0, 1, values)).of(ModelCall)
    assert call.said == (None if words is None else said(words))


def test_words_beside_tool_calls_are_read_in_the_vercel_sdk():
    values = {"ai.operationId": "ai.generateText.doGenerate", "ai.response.text": WORDS}
    values["ai.response.toolCalls"] = json.dumps([{"toolName": "status", "input": "{}"}])
    (call,) = Driver().send(span("ai.generateText.doGenerate", 0, 1, values)).of(ModelCall)
    assert (call.said, call.announced) == (said(WORDS), ("status",))


@pytest.mark.parametrize("arrival", ["file", "together", "apart"])
@pytest.mark.parametrize("recorded", ["inner", "outer", "inner outer"])
def test_a_call_that_two_spans_record_has_its_words_once(recorded, arrival):
    answer = parts({"type": "text", "content": WORDS})
    outer = chat(0, 2, answer if "outer" in recorded else {})
    inner = chat(0.5, 1.5, answer if "inner" in recorded else {}, parent=outer)
    driver = Driver(live=arrival != "file")
    for batch in ([inner], [outer]) if arrival == "apart" else ([inner, outer],):
        driver.send(*batch)
    assert (told(driver.flush()), driver.totals["llm_calls"]) == ([said(WORDS)], 1)


@pytest.mark.parametrize("live", [False, True])
def test_an_agents_answer_stands_for_the_words_of_its_last_call(live):
    turn = agent("a", 0, 5, parts({"type": "text", "content": WORDS}))
    last = chat(3, 4, parent=turn)
    driver = Driver(live=live).send(chat(1, 2, parent=turn)).send(last).send(turn).flush()
    assert [(step.span, step.said) for step in driver.of(ModelCall) if step.said] == [(last["spanId"], said(WORDS))]


@pytest.mark.parametrize("name", NAMES)
def test_a_capture_has_the_same_words_live_and_from_a_file(name):
    requests, _ = capture(name)
    from_file = Driver(live=False).post(*requests).flush()
    assert sorted(told(slowly(requests))) == sorted(told(from_file))
    assert len(told(from_file)) <= from_file.totals["llm_calls"]


@pytest.mark.parametrize("name", ["langgraph-openinference", "google-adk-v1", "haystack", "openai-agents-otel"])
def test_a_captured_loop_of_tool_calls_has_words_only_at_its_end(name):
    *calls, answer = told(Driver(live=False).post(*capture(f"{name}/tool-loop")[0]).flush())
    assert (calls, bool(answer)) == ([b""] * 25, True)
