"""Reading JSON requests and writing JSON answers."""

import asyncio
import json
from codecs import BOM_UTF8
from typing import Any

import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError

from engine.steps import clip, clip_id

MAX_BODY_BYTES = 1 << 20
BODY_SECONDS = 5.0

_decode = msgspec.json.Decoder().decode


def reply(body: object, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(body), status=status, content_type="application/json")


def refusal(kind: type[web.HTTPException], error: str, detail: str = "", **more: Any) -> web.HTTPException:
    body = {"error": error, "detail": detail} if detail else {"error": error}
    return kind(text=json.dumps(body), content_type="application/json", **more)


async def read_object(request: web.Request, error: str) -> dict[str, Any]:
    """`error` is what the route says of any body that it cannot use."""
    content = request.content
    if content.is_eof() and not content.exception():
        body = content.read_nowait(MAX_BODY_BYTES + 1)
        if not content.at_eof():
            body += await _read_slowly(request)
    else:
        body = await _read_slowly(request)
    if len(body) > MAX_BODY_BYTES:
        raise _too_large()
    try:
        # JavaScript leaves half an emoji when it cuts a string. That becomes "?", since msgspec refuses it.
        if b"\\ud" in body or b"\\uD" in body:
            body = json.dumps(json.loads(body), ensure_ascii=False).encode(errors="replace")
        value = _decode(body.removeprefix(BOM_UTF8))
    except RecursionError:
        raise refusal(web.HTTPBadRequest, error, "the JSON is nested too deeply") from None
    except ValueError as cause:
        raise refusal(web.HTTPBadRequest, error, f"the body is not JSON: {cause}") from None
    if not isinstance(value, dict):
        raise refusal(web.HTTPBadRequest, error, "the body is not a JSON object")
    return value


def name_from(value: object) -> str:
    """Empty unless the value is text."""
    return clip(value) if type(value) is str else ""


def id_from(value: object) -> str:
    """Empty unless the value is text."""
    return clip_id(value) if type(value) is str else ""


async def _read_slowly(request: web.Request) -> bytes:
    if (request.content_length or 0) > MAX_BODY_BYTES:
        raise _too_large()
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_SECONDS):
            while len(body) <= MAX_BODY_BYTES and (chunk := await request.content.readany()):
                body += chunk
    except TimeoutError:
        raise _closing(refusal(web.HTTPRequestTimeout, f"the body did not arrive in {BODY_SECONDS:g} s")) from None
    except (web.RequestPayloadError, HttpProcessingError, ConnectionError):
        error = "the body is cut short or does not match its Content-Encoding"
        raise _closing(refusal(web.HTTPBadRequest, error)) from None
    return bytes(body)


def _too_large() -> web.HTTPException:
    detail = f"the limit is {MAX_BODY_BYTES} bytes, uncompressed"
    return _closing(refusal(web.HTTPRequestEntityTooLarge, "payload too large", detail, max_size=MAX_BODY_BYTES))


def _closing(answer: web.HTTPException) -> web.HTTPException:
    answer.force_close()
    return answer
