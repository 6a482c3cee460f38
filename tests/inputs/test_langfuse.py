import json
import re

import pytest

from engine.steps import Delegation, ModelCall, ToolCall
from otel_receiver.files.exports.langfuse_usage import token_attributes
from tests.inputs.builders import analyze, iso, jsonl


def observation(id, kind, name, start, end, parent=None, **fields):
    times = {"startTime": iso(start), "endTime": iso(end)}
    return {"id": id, "traceId": "order 17", "type": kind, "name": name, "parentObservationId": parent} | times | fields


USAGE = {"usageDetails": {"input": 20, "input_cached_tokens": 80, "output": 7}, "costDetails": {"total": 0.25}}
OBSERVATIONS = [
    observation("o1", "AGENT", "planner", 0, 9),
    observation("o2", "GENERATION", "plan", 1, 2, "o1", model="gpt-4o", output={"role": "assistant"}, **USAGE),
    observation("o3", "AGENT", "coder", 3, 8, "o1"),
    observation("o4", "TOOL", "build", 4, 5, "o3", input={"target": "all"}, level="ERROR", statusMessage="no rule"),
    observation("o5", "EVENT", "note", 6, 6, "o3", endTime=None),
]
TRACE = {"id": "order 17", "timestamp": iso(0), "sessionId": "chat-1", "bookmarked": False, "input": "Go"}
DOWNLOAD = {"trace": TRACE | {"observations": OBSERVATIONS}, "observations": OBSERVATIONS}


def snake_case(row):
    """As blob storage has it."""
    row = {re.sub("[A-Z]", lambda upper: "_" + upper[0].lower(), key): value for key, value in row.items()}
    return row | {key: row[key].replace("T", " ")[:-1] for key in ("start_time", "end_time") if row.get(key)}


WITH_SESSIONS = [each | {"sessionId": "chat-1"} for each in OBSERVATIONS[::-1]]
FORMS = {
    "download": [json.dumps(DOWNLOAD, indent=2)],
    "a trace from the API": [json.dumps(TRACE | {"observations": OBSERVATIONS})],
    "pages from the API": [
        json.dumps({"data": page, "meta": {}}) for page in (WITH_SESSIONS[:2], WITH_SESSIONS[2:], [])
    ],
    "batch export": [json.dumps(WITH_SESSIONS)],
    "blob storage": [jsonl(map(snake_case, WITH_SESSIONS))],
    "blob storage with traces apart": [jsonl(map(snake_case, OBSERVATIONS)), jsonl([snake_case(TRACE)])],
}


@pytest.mark.parametrize("form", FORMS)
def test_every_export_of_one_trace_reads_alike(tmp_path, form):
    for number, text in enumerate(FORMS[form]):
        (tmp_path / f"{number}.json").write_text(text)
    sink = analyze(tmp_path)
    assert (sink.skipped, {step.conversation for step in sink.steps}) == ([], {"chat-1"})
    (call,) = [call for call in sink.of(ModelCall) if call.calls]
    assert (call.agent, call.model, call.usd) == ("planner", "gpt-4o", 0.25)
    assert (call.input_tokens, call.cache_read_tokens, call.output_tokens) == (100, 80, 7)
    assert [(step.agent, step.target) for step in sink.of(Delegation)] == [("planner", "coder")]
    assert [(step.agent, step.tool, step.failed) for step in sink.of(ToolCall)] == [("coder", "build", True)]


@pytest.mark.parametrize(
    ("details", "expected"),
    [
        (
            {"input": 400, "input_cache_read": 600, "output": 30, "output_reasoning": 20, "total": 1050},
            (1000, 50, 600, 0),
        ),
        (
            {"input": 1000, "input_cache_read": 600, "output": 50, "output_reasoning": 20, "total": 1050},
            (1000, 50, 600, 0),
        ),
        ({"input": 5, "cache_read_input_tokens": 90, "cache_creation_input_tokens": 5, "output": 9}, (100, 9, 90, 5)),
        ({"prompt_tokens": "12", "completion_tokens": 3, "total_tokens": 15}, (12, 3, 0, 0)),
        ({"input": 0, "output": 0, "total": 0}, ()),
    ],
)
def test_usage_details(details, expected):
    assert tuple(token_attributes(details).values())[:4] == expected


def test_the_callback_handlers_metadata_tells_langgraphs_agents_apart(tmp_path):
    def node(at, name):
        metadata = {"langgraph_node": name, "langgraph_checkpoint_ns": json.dumps(f"{name}:{at}")}
        return observation(f"n{at}", "GENERATION", "chat", at, at + 0.5, "root", metadata=metadata, **USAGE)

    rows = [observation("root", "CHAIN", "LangGraph", 0, 9), node(1, "writer"), node(2, "critic"), node(3, "writer")]
    (tmp_path / "rows.jsonl").write_text(jsonl(rows))
    handoffs = [(step.agent, step.target) for step in analyze(tmp_path).of(Delegation)]
    assert handoffs == [("writer", "critic"), ("critic", "writer")]


@pytest.mark.parametrize(
    ("details", "expected"),
    [
        ({"promptTokenCount": 100, "candidatesTokenCount": 40, "thoughtsTokenCount": 5, "total": 145}, (100, 45, 0, 0)),
        ({"promptTokenCount": 100, "candidatesTokenCount": 40, "cachedContentTokenCount": 60}, (100, 40, 60, 0)),
        ({"input": 100, "output": 40, "total": 190}, (100, 90, 0, 0)),
        ({"total": 190}, (190, 0, 0, 0)),
        ({"input": 1, "input_cache_creation_1h": 70, "input_cache_creation_5m": 9}, (80, 0, 0, 70)),
        ({"input": 1, "input_cache_creation_1h": 70, "cache_creation_input_tokens": 70}, (71, 0, 0, 70)),
    ],
)
def test_no_stated_token_is_lost(tmp_path, details, expected):
    (tmp_path / "a.json").write_text(json.dumps(observation("o", "GENERATION", "llm", 0, 1, usageDetails=details)))
    calls = analyze(tmp_path).of(ModelCall)
    fields = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_1h_tokens")
    assert tuple(sum(getattr(call, field) for call in calls) for field in fields) == expected
