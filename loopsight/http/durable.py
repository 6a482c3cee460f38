"""The answer to a request that has stopped, resumed or dismissed something."""

from collections.abc import Mapping

from aiohttp import web

from compat_http.wire import reply
from loopsight.runtime.run import Run

_NOT_STORED = {
    "error": "not stored",
    "detail": "this is in force, but the disk cannot be written, so a restart before it can would undo it",
}


async def durable_reply(run: Run, body: Mapping[str, object]) -> web.Response:
    """200 once what was just applied will outlast a restart, and otherwise 507."""
    if await run.make_durable():
        return reply({"ok": True, **body})
    return reply({"ok": False, **body, **_NOT_STORED}, web.HTTPInsufficientStorage.status_code)
