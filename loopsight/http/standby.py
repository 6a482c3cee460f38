"""What the ports do while `serve` waits for another process to let go of the run.

A rollout ends the old process only once the new one is healthy, so /health says that it is. No other request can be
answered without the run. Each is held for a moment, in which the old process usually ends, and is then refused.
"""

import asyncio
import socket
import ssl
from collections.abc import Callable, Iterable
from typing import cast

from aiohttp import hdrs, web

from compat_http.wire import refusal, reply
from loopsight.config.settings import Listening
from loopsight.http.access import Gate
from loopsight.http.listeners import BACKLOG

HOLD_SECONDS = 4.0
"""Well within the 10 s for which an OTLP exporter waits, so that it has the time to try again."""
MAX_HELD = 500
_HEALTH = tuple(f"{method} /health{end}".encode() for method in ("GET", "HEAD") for end in " ?")

Handlers = Callable[[], asyncio.Protocol]


class Standby:
    def __init__(self, settings: Listening, tls: ssl.SSLContext | None) -> None:
        self._gate = Gate(settings, {"/", "/health"})
        self._tls = tls
        self.refuser = web.Server(self._answer, access_log=None, lingering_time=1.0)
        self.held: set[_Held] = set()
        self.is_waiting = True
        self.successor: Handlers | None = None
        self._servers: list[asyncio.Server] = []

    async def listen(self, sockets: Iterable[socket.socket], *, http: bool) -> None:
        """On copies of the sockets, so that none stops listening in the takeover."""
        loop = asyncio.get_running_loop()
        protocol: Handlers = (lambda: _Held(self)) if http else _HangUp
        for each in sockets:
            tls = self._tls if http else None
            self._servers.append(await loop.create_server(protocol, sock=each.dup(), ssl=tls, backlog=BACKLOG))

    def stop_listening(self) -> None:
        """What is held stays so, and new connections wait with the operating system."""
        self.is_waiting = False
        while self._servers:
            self._servers.pop().close()

    def hand_over(self, handlers: Handlers) -> None:
        self.successor = handlers
        for held in list(self.held):
            held.pass_to(handlers)

    async def close(self) -> None:
        self.stop_listening()
        for held in list(self.held):
            held.transport.close()
        await self.refuser.shutdown(0.1)

    async def _answer(self, request: web.BaseRequest) -> web.StreamResponse:
        """The connection is not kept, or the client's next request would come here after the takeover."""
        try:
            self._gate.check(cast("web.Request", request))
            if request.path != "/health":
                detail = "another loopsight still has the run; nothing was taken or changed"
                raise refusal(web.HTTPServiceUnavailable, "waiting", detail, headers={hdrs.RETRY_AFTER: "1"})
        except web.HTTPException as refused:
            refused.force_close()
            raise
        response = reply({"status": "waiting"})
        response.force_close()
        return response


class _HangUp(asyncio.Protocol):
    """To a gRPC client this is UNAVAILABLE, which it retries."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        transport.close()


class _Held(asyncio.Protocol):
    """A connection of which only the first bytes are read, until it is known who will answer it."""

    transport: asyncio.Transport

    def __init__(self, standby: Standby) -> None:
        self._standby = standby
        self._read = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast("asyncio.Transport", transport)
        self._standby.held.add(self)
        self._timer = asyncio.get_running_loop().call_later(HOLD_SECONDS, self._give_up)
        if self._standby.successor:  # Its TLS handshake outlasted the takeover.
            self.pass_to(self._standby.successor)

    def data_received(self, data: bytes) -> None:
        self._read += data
        self.transport.pause_reading()
        if self._read.startswith(_HEALTH) or len(self._standby.held) > MAX_HELD:
            self.pass_to(self._standby.refuser)

    def connection_lost(self, error: Exception | None) -> None:
        self._standby.held.discard(self)
        self._timer.cancel()

    def pass_to(self, handlers: Handlers) -> None:
        self.connection_lost(None)
        self.transport.set_protocol(handler := handlers())
        handler.connection_made(self.transport)
        if self._read:
            self.transport.resume_reading()
            handler.data_received(self._read)

    def _give_up(self) -> None:
        if not self._standby.is_waiting:
            return
        if self._read:
            self.pass_to(self._standby.refuser)
        else:
            self.transport.close()
