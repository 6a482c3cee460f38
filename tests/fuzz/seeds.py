"""Good inputs of every format, for the fuzzer to start from."""

import gzip
import json
from base64 import b64encode
from pathlib import Path

import yaml
from google.protobuf.json_format import ParseDict
from msgspec import json as msgspec_json
from msgspec import to_builtins
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from compat_http.velocity_routes import SETTINGS
from engine.inputs import Configuration
from engine.rules import Rules
from loopsight.config.configure import options
from tests.inputs import builders as b
from tests.inputs.test_log_events import EVENTS, INFERENCE, SPANS

CAPTURES = Path(__file__).parents[1] / "data" / "captures"
SPANS_PER_SEED = 8
TEXT_LENGTH = 1500
JUMPY = Rules(
    warning_threshold=1, critical_threshold=2, per_edge_limit=2, stuck_score=0.2, same_tool_limit=2, same_error_limit=1,
    subagent_depth=2, stall_after=1, budget_tokens=500, agent_budget_usd=0.01, service_budget_usd=0.01,
    prevent_cyclic_delegation=True,
)  # fmt: skip
"""Thresholds that a small input can reach."""
_CODEX = {"conversation.id": "c", "model": "gpt-5", "input_token_count": "9", "output_token_count": 1}
_CODEX |= {"event.kind": "response.completed", "arguments": '{"cmd": "ls"}', "output": "a", "success": "true"}


def otlp():
    """Each seed is one request."""
    codex = [
        b.record(at, _CODEX | {"event.name": f"codex.{name}", "tool_name": tool, "call_id": tool})
        for at, (name, tool) in enumerate(
            [("user_prompt", ""), ("sse_event", ""), ("tool_result", "shell"), ("tool_result", "spawn_agent")]
        )
    ]
    stated = b.record(0, {"event.name": "loopsight.steps"}, body={"stringValue": json.dumps(steps())})
    agent = b.claude_event("tool_result", 3, tool_name="Agent", tool_input='{"subagent_type": "a", "prompt": "b"}')
    done = b.claude_event("subagent_completed", 2, agent_type="a", total_tokens=5)
    logs = [EVENTS, INFERENCE, b.logs(codex, "codex"), b.logs([stated], "a", "loopsight"), b.logs([done, agent])]
    return [SPANS, *logs * 3, *_captured()]


def as_protobuf(request):
    def with_base64_ids(node):
        return {key: b64encode(bytes.fromhex(v)).decode() if key.endswith("Id") else v for key, v in node.items()}

    message = ExportLogsServiceRequest() if "resourceLogs" in request else ExportTraceServiceRequest()
    return ParseDict(json.loads(json.dumps(request), object_hook=with_base64_ids), message, True).SerializeToString()


def files():
    side = {"isSidechain": True, "agentId": "a1"}
    claude = [b.claude_user(0, "Go", permissionMode="auto"), *b.claude_lap(1), *b.claude_lap(2)]
    claude += [b.claude_reply(3, "m", b.tool_use("t", "Agent", subagent_type="Explore", prompt="Look"))]
    claude += [b.claude_user(4, "Look", **side), *b.claude_lap(5, **side), b.claude_result(6, "t", "Found")]
    claw = [{"type": "session", "id": "s", "timestamp": b.iso(0), "parentSession": "p"}, b.claw(0, "user", "Go")]
    claw += b.claw_lap(1, command="make") + b.claw_lap(2, "sessions_spawn", task="Look")
    claw += b.claw_lap(3, "sessions_send", sessionKey="agent:reviewer:main", message="Check")
    return [*[claude, claw, timeline()] * 3, *([_jaeger(request)] for request in _captured()[::6])]


def bodies():
    """Each line is a route and a body."""
    metadata = {"sessionId": "s", "taskId": 1, "attempt": 0.5, "label": "x"}
    ring = [["/ingest", {"source": one, "target": other, "metadata": metadata}] for one, other in ("ab", "ba") * 2]
    event = {"runId": "r", "taskId": "t", "startMs": b.T0 * 1000, "endMs": b.T0 * 1000 + 9, "model": "gpt-4o"}
    event |= {"tokens": {"input_tokens": 900, "output_tokens": 9}, "turns": 1, "toolCalls": 1}
    events = [
        {"type": "llm_call", "agent": "b"},
        {"type": "tool_call", "agent": "b", "tool": "grep", "input": {"a": [1]}, "output": "none", "isError": True},
        {"type": "agent", "agent": "b", "spanId": "2", "parentId": "1"},
        {"type": "agent", "agent": "a", "spanId": "1", "parentId": "0"},
        {"type": "agent", "agent": "b", "spanId": "0"},
    ]
    trace = [["/trace", event | each] for each in events]
    config = [["/api/alerts/velocity/config", {key: getattr(JUMPY, name) for key, name in SETTINGS.items()}]]
    return [ring, trace, config + trace + ring]


def timeline():
    configuration = to_builtins(
        Configuration(JUMPY, services={"s": {"half_life": 5}}, agents={"a": {"stuck_score": 0.5}})
    )
    header = {"format_version": 1, "session_id": "s", "framework": "", "agents": [], "part": 1}
    lines = [
        ("session_start", header | {"configuration": configuration}),
        ("steps", {"now": b.T0, "steps": steps()}),
        ("stop", {"now": b.T0, "id": "c", "stopped": True}),
        ("settings", {"now": b.T0, "configuration": {"changed": {"velocity_window": 30}}}),
        ("steps", {"now": b.T0 + 1, "steps": steps()}),
        ("tick", {"now": b.T0 + 99, "final": False}),
    ]
    return [{"ts": b.iso(0), "level": "INFO", "event": event, "data": data} for event, data in lines]


def configs():
    defaults = [(name, to_builtins(option.default)) for name, option in options().items()]
    tables = {
        "allow_loops": [["a", "b"]],
        "services": {"s": {"budget_usd": 1, "half_life": 2.5}},
        "agents": {"a": {"allow_tools": "x, y", "prevent": ["tool_chain"]}},
        "prices": {"gpt-*": {"input": 1, "output": 2.5, "cache_read": 0, "context_window": 10}},
        "attributes": {"agent": ["my.agent"]},
    }
    return [yaml.safe_dump(each).encode() for each in (tables, *(dict(defaults[at::8]) for at in range(8)))]


def steps():
    sink = b.Sink()
    sink.send(EVENTS)
    sink.send(SPANS)
    sink.receiver.flush()
    place = {"kind": "delegation", "time": b.T0, "service": "s", "conversation": "c", "breadcrumbs": '{"a":1}'}
    ring = [place | {"agent": one, "target": other, "duration": 1.0, "call": True} for one, other in ("ab", "ba")]
    return ring + json.loads(msgspec_json.encode(sink.steps))


def _captured():
    def short(node):
        return {key: value[:TEXT_LENGTH] if isinstance(value, str) else value for key, value in node.items()}

    requests = []
    for path in sorted(CAPTURES.glob("*/*.jsonl.gz")):
        lines = [json.loads(line, object_hook=short) for line in gzip.decompress(path.read_bytes()).splitlines()[:12]]
        scopes = [scope for line in lines for each in line.get("resourceSpans", ()) for scope in each["scopeSpans"]]
        spans = [(scope.get("scope", {}), span) for scope in scopes for span in scope.get("spans", ())]
        if spans:
            groups = [{"scope": scope, "spans": [span]} for scope, span in spans[:SPANS_PER_SEED]]
            requests.append({"resourceSpans": [{"scopeSpans": groups}]})
    return requests


def _jaeger(request):
    def tags(holder):
        pairs = holder.get("attributes", ())
        return [{"key": pair["key"], "value": next(iter(pair["value"].values()), None)} for pair in pairs]

    spans = [
        {
            "traceID": span["traceId"],
            "spanID": span["spanId"],
            "operationName": span["name"],
            "references": [{"refType": "CHILD_OF", "traceID": span["traceId"], "spanID": span.get("parentSpanId", "")}],
            "startTime": int(span["startTimeUnixNano"]) // 1000,
            "duration": 1000,
            "tags": [*tags(span), {"key": "otel.scope.name", "value": group["scope"].get("name")}],
            "logs": [{"fields": tags(event)} for event in span.get("events", ())],
            "processID": "p1",
        }
        for group in request["resourceSpans"][0]["scopeSpans"]
        for span in group["spans"]
    ]
    return {"data": [{"traceID": "a", "spans": spans, "processes": {"p1": {"serviceName": "s"}}}]}
