"""Inline placement: passes OTLP requests on as they came. Nothing is queued, since the sender retries."""

import re

import aiohttp
from yarl import URL

from exporters.otel.endpoint import Signal, is_self, parse_headers
from exporters.otel.settings import OtelSettings

TIMEOUT_SECONDS = 10.0

_CONTENT_TYPES = {"protobuf": "application/x-protobuf", "json": "application/json"}


class Forwarder:
    def __init__(self, settings: OtelSettings, own_ports: set[int]) -> None:
        """Raises ValueError, with a line for the user, if the settings cannot work."""
        self._base = _base_url(settings.forward)
        if is_self(self._base, own_ports):
            raise ValueError("--forward points at this loopsight; give the address of the next hop")
        self._headers, well_formed = parse_headers(settings.forward_headers)
        if not well_formed:
            raise ValueError("--forward-headers takes name=value,name=value")
        if self._base.user and "authorization" in self._headers:
            raise ValueError("give credentials in --forward or in --forward-headers, not both")
        self._session: aiohttp.ClientSession | None = None
        self._counts = {"forward_sent": 0, "forward_failed": 0}

    async def __call__(self, signal: Signal, body: bytes, encoding: str) -> str | None:
        """None if the next hop took it. A reason goes back to the sender, so it never holds the URL."""
        reason = await self._post(signal, body, encoding)
        self._counts["forward_failed" if reason else "forward_sent"] += 1
        return reason

    def health(self) -> dict[str, int]:
        return dict(self._counts)

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    async def _post(self, signal: Signal, body: bytes, encoding: str) -> str | None:
        self._session = self._session or aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(TIMEOUT_SECONDS))
        url = (self._base / "v1" / signal).with_query(self._base.query)
        headers = {**self._headers, "content-type": _CONTENT_TYPES[encoding]}
        try:
            async with self._session.post(url, data=body, headers=headers, allow_redirects=False) as response:
                await response.content.readany()
                return None if 200 <= response.status < 300 else f"it answered {response.status}"
        except TimeoutError:
            return f"it gave no answer in {TIMEOUT_SECONDS:g} s"
        except aiohttp.ClientSSLError:
            return "TLS with it failed"
        except aiohttp.ClientConnectorError:
            return "it cannot be reached"
        except aiohttp.ClientError:
            return "it hung up, or does not speak OTLP/HTTP (is that its gRPC port?)"


def _base_url(text: str) -> URL:
    try:
        url = URL(re.sub(r"(/v1/(traces|logs|metrics))?/*(?=\?|$)", "", text.strip()))
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise ValueError("--forward takes an OTLP/HTTP base URL, such as http://collector:4318")
    return url
