"""The live page: a shell that holds no data, and the view that it polls."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import cache
from time import monotonic

from aiohttp import web

from exporters.summary_types import Summary
from loopsight.config.settings import Reporting

MIN_LIFETIME = 1.0
REST_PER_SECOND_OF_WORK = 9
"""However many tabs are open, rendering takes at most a tenth of the time."""
HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class LivePage:
    PUBLIC_PATHS = frozenset({"/"})
    """The shell carries its own style and scripts."""

    def __init__(
        self,
        summary: Callable[[], Awaitable[Summary]],
        *,
        reporting: Callable[[], Reporting],
        otlp_ports: dict[str, int],
    ) -> None:
        self._summary = summary
        self._reporting = reporting
        self._otlp_ports = otlp_ports
        self._rendering = asyncio.Lock()
        self._body = b""
        self._began = self._expires = float("-inf")

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/page/view", self._view)]

    async def shell(self, request: web.Request) -> web.Response:
        page, policy = await asyncio.to_thread(_shell)
        headers = {**HEADERS, "Content-Security-Policy": policy}
        return web.Response(text=page, content_type="text/html", headers=headers)

    async def _view(self, request: web.Request) -> web.Response:
        """With `?fresh`, which follows a click, the view shows all that happened before the request."""
        asked = monotonic()
        async with self._rendering:
            if self._began <= asked if "fresh" in request.query else self._expires <= asked:
                began = monotonic()
                self._body = await asyncio.to_thread(self._render, await self._summary())
                self._began, ended = began, monotonic()
                self._expires = ended + max(MIN_LIFETIME, REST_PER_SECOND_OF_WORK * (ended - began))
        return web.Response(body=self._body, content_type="text/html", charset="utf-8", headers=HEADERS)

    def _render(self, summary: Summary) -> bytes:
        from exporters.pages.render import render_summary

        shown = self._reporting()
        page = render_summary(summary, title=shown.report_title, trace_url=shown.trace_url, otlp_ports=self._otlp_ports)
        return page.encode()


@cache
def _shell() -> tuple[str, str]:
    # Jinja and networkx are imported on first use, and off the event loop.
    from exporters.pages.render import render_shell

    return render_shell()
