"""Writes OTLP/JSON requests again as other tools would export them."""

import io
import json
from base64 import b64encode
from datetime import UTC, datetime

from google.protobuf.json_format import MessageToDict, ParseDict
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.trace.export import ConsoleSpanExporter
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link, SpanContext, Status, StatusCode

from otel_receiver.decode import attributes_of
from otel_receiver.files.content import zstd
from tests.inputs.builders import jsonl


def message(request):
    def with_base64_ids(node):
        if isinstance(node, list):
            return list(map(with_base64_ids, node))
        if not isinstance(node, dict):
            return node
        return {
            key: b64encode(bytes.fromhex(value)).decode() if key.endswith("Id") else with_base64_ids(value)
            for key, value in node.items()
        }

    kind = ExportLogsServiceRequest if "resourceLogs" in request else ExportTraceServiceRequest
    return ParseDict(with_base64_ids(request), kind(), ignore_unknown_fields=True)


def merged(requests):
    return message({"resourceSpans": [each for request in requests for each in request.get("resourceSpans", ())]})


def sdk_spans(requests):
    def context(trace, span):
        return SpanContext(int.from_bytes(trace), int.from_bytes(span), False) if span else None

    for each in merged(requests).resource_spans:
        resource = Resource(attributes_of(each.resource.attributes))
        for scope in each.scope_spans:
            for span in scope.spans:
                failed = span.status.code == 2
                yield ReadableSpan(
                    span.name,
                    context(span.trace_id, span.span_id),
                    context(span.trace_id, span.parent_span_id),
                    resource,
                    attributes_of(span.attributes),
                    [Event(e.name, attributes_of(e.attributes), e.time_unix_nano) for e in span.events],
                    [Link(context(link.trace_id, link.span_id), attributes_of(link.attributes)) for link in span.links],
                    status=Status(StatusCode.ERROR, span.status.message or None) if failed else Status(),
                    start_time=span.start_time_unix_nano,
                    end_time=span.end_time_unix_nano,
                    instrumentation_scope=InstrumentationScope(scope.scope.name),
                )


def _ids(span):
    return (
        f"{span.context.trace_id:032x}",
        f"{span.context.span_id:016x}",
        span.parent and f"{span.parent.span_id:016x}",
    )


def _service(span):
    return span.resource.attributes.get("service.name")


def _as_text(attributes):
    return {key: value if isinstance(value, str) else json.dumps(value) for key, value in attributes.items()}


def length_prefixed(bodies):
    return b"".join(len(body).to_bytes(4) + body for body in bodies)


def tempo(requests):
    return json.dumps({"trace": MessageToDict(merged(requests))})


def grafana(requests):
    batches = [
        {
            "resource": each.get("resource"),
            "instrumentationLibrarySpans": [{"spans": [span], "instrumentationLibrary": scope.get("scope")}],
        }
        for request in requests
        for each in request.get("resourceSpans", ())
        for scope in each["scopeSpans"]
        for span in scope["spans"]
    ]
    return json.dumps({"batches": batches[::-1]})


def data_frame(requests):
    def tags(attributes):
        return [{"key": key, "value": value} for key, value in attributes.items()]

    rows = [
        dict(zip(("traceID", "spanID", "parentSpanID"), _ids(span), strict=True))
        | {
            "operationName": span.name,
            "serviceName": _service(span),
            "statusCode": span.status.status_code.value,
            "statusMessage": span.status.description,
            "instrumentationLibraryName": span.instrumentation_scope.name,
            "startTime": span.start_time / 1e6,
            "duration": (span.end_time - span.start_time) / 1e6,
            "logs": [{"name": event.name, "fields": tags(event.attributes)} for event in span.events],
            "references": [
                {"spanID": f"{link.context.span_id:016x}", "tags": tags(link.attributes)} for link in span.links
            ],
            "tags": tags(span.attributes),
        }
        for span in sdk_spans(requests)
    ]
    schema = {"fields": [{"name": name} for name in rows[0]]}
    return json.dumps([{"schema": schema, "data": {"values": [[row[name] for row in rows] for name in rows[0]]}}])


def console(requests):
    out = io.StringIO()
    exporter = ConsoleSpanExporter(out=out)
    chatter = ["[INFO] calling {model}\n", "{'a': 1}\n", '{"level": "info"}\n', "Thinking...", "[1, 2]\n\n", ""]
    for at, span in enumerate(sdk_spans(requests)):
        out.write(chatter[at % len(chatter)])
        exporter.export([span])
    return out.getvalue()


def zipkin(requests):
    traces = {}
    for span in sdk_spans(requests):
        trace, id, parent = _ids(span)
        error = {} if span.status.is_ok else {"error": span.status.description or ""}
        traces.setdefault(trace, []).append(
            {
                "traceId": trace,
                "id": id,
                "parentId": parent,
                "name": span.name,
                "timestamp": span.start_time // 1000,
                "duration": span.end_time // 1000 - span.start_time // 1000,
                "localEndpoint": {"serviceName": _service(span)},
                "tags": _as_text(span.attributes) | {"otel.scope.name": span.instrumentation_scope.name} | error,
                "annotations": [{"value": json.dumps({event.name: dict(event.attributes)})} for event in span.events],
            }
        )
    return json.dumps(list(traces.values()))


def langfuse(requests):
    """A batch export, newest first, of spans that Langfuse took in over OTLP."""
    rows = [
        dict(zip(("traceId", "id", "parentObservationId"), _ids(span), strict=True))
        | {
            "type": "SPAN",
            "name": span.name,
            "startTime": datetime.fromtimestamp(span.start_time / 1e9, UTC).isoformat(),
            "endTime": datetime.fromtimestamp(span.end_time / 1e9, UTC).isoformat(),
            "level": "DEFAULT" if span.status.is_ok else "ERROR",
            "statusMessage": span.status.description,
            "metadata": {
                "attributes": _as_text(span.attributes),
                "resourceAttributes": dict(span.resource.attributes),
                "scope": {"name": span.instrumentation_scope.name},
            },
        }
        for span in sdk_spans(requests)
    ]
    return jsonl(sorted(rows, key=lambda row: row["startTime"], reverse=True))


def _bodies(requests):
    return [message(request).SerializeToString() for request in requests]


OF_BOTH_SIGNALS = {
    "base64 ids": lambda requests: jsonl(MessageToDict(message(each)) for each in requests),
    "snake_case": lambda requests: jsonl(
        MessageToDict(message(each), preserving_proto_field_name=True) for each in requests
    ),
    "collector proto": lambda requests: length_prefixed(_bodies(requests)),
    "collector proto zstd": lambda requests: length_prefixed(map(zstd.compress, _bodies(requests))),
    "collector json zstd": lambda requests: length_prefixed(zstd.compress(json.dumps(r).encode()) for r in requests),
    "zstd stream": lambda requests: zstd.compress(length_prefixed(_bodies(requests))),
}
WRITERS = OF_BOTH_SIGNALS | {
    "protobuf": lambda requests: merged(requests).SerializeToString(),
    "tempo": tempo,
    "grafana": grafana,
    "data frame": data_frame,
    "console": console,
    "zipkin": zipkin,
    "langfuse": langfuse,
}


def written(form, requests):
    data = WRITERS[form](requests)
    return data.encode() if isinstance(data, str) else data
