"""Small inputs of each format, and a receiver that keeps its steps."""

import json
from datetime import UTC, datetime

from engine.inputs import Configuration
from engine.steps import ModelCall
from loopsight.runtime.analysis import Analysis
from loopsight.runtime.prices import Pricer
from otel_receiver.files import read_files
from otel_receiver.receiver import Receiver
from otel_receiver.spans import AttributeNames
from tests.secret import SECRET

T0 = 1_790_000_000.0
TRACE = "ab" * 16


class Sink:
    def __init__(self, *, live=True, **options):
        self.steps = []
        self.skipped = []
        self.progress = []
        self.receiver = Receiver(self.steps.extend, AttributeNames(), SECRET, live=live, **options)

    def send(self, request, now=T0):
        signal = "logs" if "resourceLogs" in request else "traces"
        self.receiver.accept(signal, json.dumps(request).encode(), "json", now)

    def of(self, kind):
        return [step for step in self.steps if isinstance(step, kind)]

    def usage(self):
        calls = self.of(ModelCall)
        return tuple(sum(getattr(call, key) for call in calls) for key in ("calls", "input_tokens", "output_tokens"))


def analyze(*paths):
    sink = Sink(live=False)
    analysis = Analysis(Configuration(), Pricer({}), None)
    analysis.replay.add = lambda record: sink.steps.extend(getattr(record, "steps", ()))
    on_line = analysis.read_timeline_line
    sink.outcome = read_files(paths, sink.receiver, on_line, lambda *progress: sink.progress.append(progress))
    sink.skipped = list(map(str, sink.outcome.skips))
    return sink


def attributes(values):
    kinds = {str: "stringValue", int: "intValue", float: "doubleValue", bool: "boolValue"}
    return [{"key": key, "value": {kinds[type(value)]: value}} for key, value in values.items()]


def nanoseconds(at):
    return str(int(T0) * 10**9 + round(at * 1e9))


def record(at, values, **fields):
    return {"timeUnixNano": nanoseconds(at), "attributes": attributes(values), **fields}


def logs(records, service="claude-code", scope="", instance=""):
    resource = {"attributes": attributes({"service.name": service, "service.instance.id": instance})}
    return {"resourceLogs": [{"resource": resource, "scopeLogs": [{"scope": {"name": scope}, "logRecords": records}]}]}


def span(name, number, start, end, values, parent=0):
    return {
        "traceId": TRACE,
        "spanId": f"{number:016x}",
        "parentSpanId": f"{parent:016x}" if parent else "",
        "name": name,
        "startTimeUnixNano": nanoseconds(start),
        "endTimeUnixNano": nanoseconds(end),
        "attributes": attributes(values),
    }


def traces(spans, service="app", scope=""):
    resource = {"attributes": attributes({"service.name": service})}
    return {"resourceSpans": [{"resource": resource, "scopeSpans": [{"scope": {"name": scope}, "spans": spans}]}]}


def chat_span(number):
    usage = {"gen_ai.usage.input_tokens": 100, "gen_ai.usage.output_tokens": 10}
    return span("chat m", number, number, number + 0.5, {"gen_ai.operation.name": "chat", **usage})


def claude_event(name, at, **values):
    common = {"event.name": name, "session.id": "s1", "user.email": "someone@example.com"}
    return record(at, common | values, body={"stringValue": f"claude_code.{name}"})


def iso(at):
    return datetime.fromtimestamp(T0 + at, UTC).isoformat().replace("+00:00", "Z")


def jsonl(entries):
    return "".join(json.dumps(entry) + "\n" for entry in entries)


def claude_user(at, content, **fields):
    entry = {"type": "user", "uuid": f"u{at}", "sessionId": "s1", "timestamp": iso(at)}
    return entry | {"message": {"role": "user", "content": content}} | fields


def claude_reply(at, reply, block, output=10, stop=None, **fields):
    usage = {
        "input_tokens": 5,
        "output_tokens": output,
        "cache_read_input_tokens": 90,
        "cache_creation_input_tokens": 5,
    }
    message = {"id": reply, "model": "claude-sonnet-4-5", "content": [block], "usage": usage, "stop_reason": stop}
    return claude_user(at, "", type="assistant", message=message, **fields)


def tool_use(call, name, **arguments):
    return {"type": "tool_use", "id": call, "name": name, "input": arguments}


def claude_result(at, call, content, failed=False, **fields):
    return claude_user(
        at, [{"type": "tool_result", "tool_use_id": call, "content": content, "is_error": failed}], **fields
    )


def claude_lap(at, **fields):
    call = tool_use(f"t{at}", "Bash", command="make", description=f"Attempt {at}")
    return [claude_reply(at, f"m{at}", call, **fields), claude_result(at + 0.5, f"t{at}", "no rule", True, **fields)]


def claw(at, role, content, **message):
    return {
        "type": "message",
        "id": f"e{at}",
        "timestamp": iso(at),
        "message": {"role": role, "content": content, **message},
    }


def claw_lap(at, name="exec", **arguments):
    usage = {"input": 5, "output": 10, "cacheRead": 90, "cacheWrite": 5, "totalTokens": 110, "cost": {"total": 0.01}}
    return [
        claw(
            at, "assistant", [{"type": "toolCall", "id": f"c{at}", "name": name, "arguments": arguments}], usage=usage
        ),
        claw(at + 0.5, "toolResult", [{"type": "text", "text": "done"}], toolCallId=f"c{at}", toolName=name),
    ]
