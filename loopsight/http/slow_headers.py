"""Refuses a connection whose first request never comes whole. aiohttp would wait as long as between two requests."""

import asyncio

from aiohttp import web

PATIENCE_SECONDS = 5.0

_BODY = b'{"error": "the headers did not arrive in %g s"}' % PATIENCE_SECONDS
_ANSWER = (
    b"HTTP/1.1 408 Request Timeout\r\nConnection: close\r\nContent-Type: application/json\r\n"
    b"Content-Length: %d\r\n\r\n%b" % (len(_BODY), _BODY)
)

HEARD = web.AppKey("heard", set[object])
"""The connections on which a request has reached a route."""


async def refuse_slow_headers(runner: web.AppRunner) -> None:
    heard = runner.app[HEARD]
    silent: set[object] = set()
    while server := runner.server:
        heard.intersection_update(server.connections)
        waiting = [connection for connection in server.connections if connection not in heard]
        for connection in waiting:
            if connection in silent and connection.transport:
                connection.transport.write(_ANSWER)
                connection.force_close()
        silent = set(waiting)
        await asyncio.sleep(PATIENCE_SECONDS)
