"""Turns the body of an OTLP request into a batch of spans.

Another format builds its batch from plain values:
`[Group(service, scope, [JsonSpan(trace_id=..., attributes=key_values({...}), ...).as_span()])]`.
"""

from otel_receiver.decode.any_json import Fields, fields_of, parse
from otel_receiver.decode.model import Batch, DecodeError, Encoding, Group, Plain
from otel_receiver.decode.otlp_json import JsonSpan, TracesRequest, decode_json, key_values
from otel_receiver.decode.otlp_protobuf import TRACES, Request, as_spans
from otel_receiver.decode.values import as_text, attributes_of, plain, service_of

__all__ = [
    "Batch",
    "DecodeError",
    "Encoding",
    "Fields",
    "Group",
    "JsonSpan",
    "Plain",
    "as_text",
    "attributes_of",
    "batch_of",
    "decode_json",
    "decode_traces",
    "fields_of",
    "key_values",
    "parse",
    "plain",
    "service_of",
]


def decode_traces(body: bytes, encoding: Encoding) -> Batch:
    if encoding == "json":
        return batch_of(decode_json(body, TracesRequest))
    batch = []
    for attributes, scopes in Request(body, TRACES).resources():
        service = service_of(attributes)
        for scope, records in scopes:
            batch.append(Group(service, as_text(scope.name), as_spans(records), attributes))
    return batch


def batch_of(request: TracesRequest) -> Batch:
    return [
        Group(
            service_of(resource_spans.resource.attributes if resource_spans.resource else ()),
            as_text(scope_spans.scope.name) if scope_spans.scope else "",
            map(JsonSpan.as_span, scope_spans.spans or ()),
            (resource_spans.resource and resource_spans.resource.attributes) or (),
        )
        for resource_spans in request.resource_spans or ()
        for scope_spans in resource_spans.scope_spans or ()
    ]
