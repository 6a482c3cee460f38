"""OTLP protobuf traces, read through a schema of our own that has the same wire format and is quicker to walk.

A span's `attributes` is declared as one message whose `key` and `value` repeat. Protobuf merges the occurrences of a
single message, so the parser itself gathers all keys in one list and all values in another.
"""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory

from otel_receiver.decode.model import DecodeError, Span

_Field = descriptor_pb2.FieldDescriptorProto
SCHEMA = {
    "Request": {1: "repeated ResourceSpans resource_spans"},
    "ResourceSpans": {1: "Resource resource", 2: "repeated ScopeSpans scope_spans"},
    "Resource": {1: "repeated KeyValue attributes"},
    "ScopeSpans": {1: "Scope scope", 2: "repeated Span spans"},
    "Scope": {1: "string name"},
    "Span": {
        1: "bytes trace_id",
        2: "bytes span_id",
        4: "bytes parent_span_id",
        5: "string name",
        7: "fixed64 start_time_unix_nano",
        8: "fixed64 end_time_unix_nano",
        9: "Columns attributes",
        11: "repeated Event events",
        13: "repeated Link links",
        15: "Status status",
    },
    "Columns": {1: "repeated string keys", 2: "repeated AnyValue values"},
    "Event": {2: "string name", 3: "repeated KeyValue attributes"},
    "Link": {2: "bytes span_id", 4: "repeated KeyValue attributes"},
    "Status": {2: "string message", 3: "int32 code"},
    "KeyValue": {1: "string key", 2: "AnyValue value"},
    "AnyValue": {
        1: "string string_value",
        2: "bool bool_value",
        3: "int64 int_value",
        4: "double double_value",
        5: "ArrayValue array_value",
        6: "KeyValueList kvlist_value",
        7: "bytes bytes_value",
    },
    "ArrayValue": {1: "repeated AnyValue values"},
    "KeyValueList": {1: "repeated KeyValue values"},
}
_PAIRED = SCHEMA | {"Span": {9: "repeated KeyValue attributes"}}


def request_class(schema: dict[str, dict[int, str]]) -> type[message.Message]:
    # Unlike proto3, proto2 does not refuse a whole request for one string of broken UTF-8. It yields that as bytes.
    file = descriptor_pb2.FileDescriptorProto(name="traces.proto", syntax="proto2")
    for name, fields in schema.items():
        declared = file.message_type.add(name=name)
        if name == "AnyValue":
            declared.oneof_decl.add(name="value")
        for number, declaration in fields.items():
            *repeated, kind, field_name = declaration.split()
            label = _Field.LABEL_REPEATED if repeated else _Field.LABEL_OPTIONAL
            field = declared.field.add(name=field_name, number=number, label=label)
            if name == "AnyValue":  # As in OTLP, and its kinds then share their memory.
                field.oneof_index = 0
            if kind in schema:
                field.type, field.type_name = _Field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = _Field.Type.Value(f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Request"))


_Request = request_class(SCHEMA)
_PairedRequest = request_class(_PAIRED)


def scopes_of(body: bytes) -> Iterator[tuple[Any, Any, Iterator[Span]]]:
    """Each resource and scope, with its spans."""
    try:
        request: Any = _Request.FromString(body)
    except message.DecodeError:
        raise DecodeError("invalid OTLP protobuf: truncated, nested too deeply, or not a trace request") from None
    paired: Callable[[], Any] = cache(partial(_PairedRequest.FromString, body))

    def spans_of(scope_spans: Any, resource_index: int, scope_index: int) -> Iterator[Span]:
        # Like spans come in rows. They share one tuple of keys, which the reader then need not look up again.
        last_keys: list[str] = []
        shared: tuple[str, ...] = ()
        # Slicing a repeated field is quicker than iterating over it.
        for index, span in enumerate(scope_spans.spans[:]):
            columns = span.attributes
            keys, values = columns.keys[:], columns.values
            if len(keys) != len(values):  # An attribute lacks its key or value, so the columns do not line up.
                pairs = paired().resource_spans[resource_index].scope_spans[scope_index].spans[index].attributes
                keys, values = [pair.key for pair in pairs], [pair.value for pair in pairs]
            if keys != last_keys:
                last_keys, shared = keys, tuple(keys)
            yield span.trace_id.hex(), span.span_id.hex(), span.parent_span_id.hex(), shared, values, span

    for resource_index, resource_spans in enumerate(request.resource_spans):
        for scope_index, scope_spans in enumerate(resource_spans.scope_spans):
            yield resource_spans.resource, scope_spans.scope, spans_of(scope_spans, resource_index, scope_index)
