"""OTLP through a real `serve`, per second of its CPU, beside plain decoding of the same requests."""

import json
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import grpc
from google.protobuf.message import Message
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from benchmarks import captures, traffic
from benchmarks.harness import PROGRAMS, Row, compared, confirm, cpu_of, least_cpu, listening, post_all
from tests.service import Service, free_ports, running

PROTOBUF = "application/x-protobuf"
EXPORT = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
SETTLE_SECONDS = 2.6
"""Past the wait for spans that are out of order, so that all the work is counted."""

Sender = Callable[[Service, Sequence[bytes]], None]


def decode(request: type[Message], bodies: Sequence[bytes]) -> int:
    """The baseline: parse, and put the attributes of each span or log record in a dict."""
    kind, records = ("spans", "spans") if request is ExportTraceServiceRequest else ("logs", "log_records")
    count = 0
    for body in bodies:
        for resource in getattr(request.FromString(body), f"resource_{kind}"):
            for scope in getattr(resource, f"scope_{kind}"):
                count += len([{each.key: each.value for each in one.attributes} for one in getattr(scope, records)])
    return count


decode_spans = partial(decode, ExportTraceServiceRequest)
decode_logs = partial(decode, ExportLogsServiceRequest)


def load_json(bodies: Sequence[bytes]) -> int:
    for body in bodies:
        json.loads(body)
    return sum(body.count(b'"endTimeUnixNano"') or body.count(b'"timeUnixNano"') for body in bodies)


def over_http(path: str, content_type: str) -> Sender:
    return lambda service, bodies: post_all(service.http_port, path, bodies, content_type)


def over_grpc(service: Service, bodies: Sequence[bytes]) -> None:
    with grpc.insecure_channel(f"127.0.0.1:{service.grpc_port}", [("grpc.enable_http_proxy", 0)]) as channel:
        for body in bodies:
            channel.unary_unary(EXPORT)(body)


def measure(
    what: str,
    bodies: Sequence[bytes],
    send: Sender,
    baseline: Callable[[Sequence[bytes]], int],
    model_calls: int | None,
) -> Row:
    count = baseline(bodies)
    with running("serve") as service:
        before = cpu_of(service.process.pid)
        send(service, bodies)
        time.sleep(SETTLE_SECONDS)
        seconds = cpu_of(service.process.pid) - before
        summary = service.summary()
    health = summary["health"]
    kept = sum(health[f"{kind}_{fate}"] for kind in ("spans", "logs") for fate in ("mapped", "ignored", "waiting"))
    confirm(what, kept, count)
    if model_calls is not None:
        confirm(f"{what}, model calls", summary["llm_calls"], model_calls)
    return compared(f"{what}, {count:,}", count / seconds, count / least_cpu(lambda: baseline(bodies)), "/CPU s")


def relay(bodies: Sequence[bytes]) -> Row:
    """rotel, a Collector written in Rust, passing the same requests on to a loopsight."""
    count, port = decode_spans(bodies), free_ports(1)[0]
    with running("serve") as service:
        argv = [PROGRAMS / "bin/rotel-agent", "start", "--otlp-exporter-protocol=http"]
        argv += [f"--otlp-grpc-endpoint=127.0.0.1:{free_ports(1)[0]}", f"--otlp-http-endpoint=127.0.0.1:{port}"]
        with listening([*argv, f"--otlp-exporter-endpoint=http://127.0.0.1:{service.http_port}"], port) as rotel:
            before = cpu_of(rotel.pid)
            post_all(port, "/v1/traces", bodies, PROTOBUF)
            while service.summary()["health"]["spans_received"] < count:
                time.sleep(0.2)
            seconds = cpu_of(rotel.pid) - before
    return compared(
        f"rotel relaying the same, {count:,}",
        count / seconds,
        count / least_cpu(lambda: decode_spans(bodies)),
        "/CPU s",
    )


def run() -> Iterator[Row]:
    spans, as_json = over_http("/v1/traces", PROTOBUF), over_http("/v1/traces", "application/json")
    for conversations in (1000, 10_000):
        calls = conversations * traffic.TURNS
        bodies = list(map(traffic.as_protobuf, traffic.batched(traffic.agent_spans(conversations))))
        yield measure("Agent spans with content, protobuf over HTTP", bodies, spans, decode_spans, calls)
    yield measure("Agent spans with content, gRPC", bodies, over_grpc, decode_spans, calls)
    bodies = list(map(traffic.as_protobuf, traffic.batched(traffic.agent_spans(conversations, content=False))))
    yield measure("Agent spans without content, protobuf over HTTP", bodies, spans, decode_spans, calls)
    yield measure("Recorded frameworks, protobuf over HTTP", captures.as_protobuf(10), spans, decode_spans, None)
    bodies = list(map(traffic.as_protobuf, traffic.batched(traffic.plain_spans(30_000))))
    yield measure("Spans that are not about agents, protobuf over HTTP", bodies, spans, decode_spans, 0)
    yield relay(bodies)
    calls = 3000 * traffic.TURNS
    bodies = list(map(traffic.as_json, traffic.batched(traffic.agent_spans(3000))))
    yield measure("Agent spans with content, JSON over HTTP", bodies, as_json, load_json, calls)
    events = list(traffic.batched(traffic.claude_code_events(3000)))
    bodies = list(map(traffic.logs_as_json, events))
    yield measure("Log events, JSON over HTTP", bodies, over_http("/v1/logs", "application/json"), load_json, calls)
    bodies = list(map(traffic.logs_as_protobuf, events))
    yield measure("Log events, protobuf over HTTP", bodies, over_http("/v1/logs", PROTOBUF), decode_logs, calls)
