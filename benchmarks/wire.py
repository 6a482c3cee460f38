"""Requests written straight to bytes, which is quick enough to flood a server from one core."""

import http.client
import struct
import time
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

Values = Mapping[str, str | int]

_TIMES = struct.Struct("<BQBQ")


class Request(NamedTuple):
    path: str
    body: bytes


def post(connection: http.client.HTTPConnection, request: Request, content_type: str = "") -> None:
    kind = content_type or ("application/x-protobuf" if request.path.startswith("/v1/") else "application/json")
    connection.request("POST", request.path, request.body, {"content-type": kind})
    response = connection.getresponse()
    if (text := response.read()) and response.status >= 300:
        raise SystemExit(f"{request.path} answered {response.status}: {text!r}")


def field(number: int, content: bytes) -> bytes:
    """A protobuf field that holds text, bytes or a message."""
    return _varint(number << 3 | 2) + _varint(len(content)) + content


def export(spans: bytes, service: str = "flood") -> Request:
    resource = field(1, _attribute(1, "service.name", service))
    return Request("/v1/traces", field(1, resource + field(2, spans)))


def span(trace: int, id: int, parent: int, values: Values, rest: bytes = b"") -> bytes:
    """It ends now."""
    now = time.time_ns()
    ids = field(1, trace.to_bytes(16)) + field(2, id.to_bytes(8)) + (field(4, parent.to_bytes(8)) if parent else b"")
    attributes = b"".join([_attribute(9, key, value) for key, value in values.items()])
    return field(2, ids + _TIMES.pack(7 << 3 | 1, now - 100, 8 << 3 | 1, now) + attributes + rest)


def chat(model: str) -> Values:
    usage = {"gen_ai.usage.input_tokens": 900, "gen_ai.usage.output_tokens": 80}
    return {"gen_ai.operation.name": "chat", "gen_ai.request.model": model, **usage}


def tool(name: str, number: int) -> Values:
    content = {"gen_ai.tool.call.arguments": f'{{"order": {number}}}', "gen_ai.tool.call.result": "shipped"}
    return {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name, **content}


@lru_cache(maxsize=64)
def _attribute(number: int, key: str, value: str | int) -> bytes:
    held = field(1, value.encode()) if isinstance(value, str) else _varint(3 << 3) + _varint(value)
    return field(number, field(1, key.encode()) + field(2, held))


@lru_cache(maxsize=1024)
def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
