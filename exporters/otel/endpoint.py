"""Where each signal goes and how, by the standard OTEL_* variables."""

import logging
import os
import re
import socket
from contextlib import suppress
from typing import Literal
from urllib.parse import unquote

from msgspec import Struct
from yarl import URL

Signal = Literal["traces", "logs", "metrics"]
GRPC_PORTS = (4317, 14317)
DEFAULT_TIMEOUT_SECONDS = 10.0
MAX_TIMEOUT_SECONDS = 30.0

_HEADER = re.compile(r"\s*([\w!#$%&'*+.^`|~-]+)\s*=\s*([ -~]*?)\s*", re.ASCII)

_log = logging.getLogger(__name__)


class Endpoint(Struct, frozen=True, kw_only=True):
    signal: Signal
    uses_grpc: bool
    address: str
    """As it was given for gRPC, and with the signal's path for HTTP."""
    headers: dict[str, str]
    timeout: float
    compression: str
    insecure: str
    certificate: str
    client_certificate: str
    client_key: str

    @classmethod
    def of(cls, signal: Signal) -> "Endpoint":
        """Raises ValueError, with a line for the user, if the variables cannot work."""
        uses_grpc, address = _uses_grpc(signal), _variable(signal, "ENDPOINT")
        if not (uses_grpc or _own_variable(signal, "ENDPOINT")):
            address = f"{address.removesuffix('/')}/v1/{signal}"
        return cls(
            signal=signal,
            uses_grpc=uses_grpc,
            address=address,
            headers=_usable_headers(_variable(signal, "HEADERS")),
            timeout=_timeout(signal),
            compression=_variable(signal, "COMPRESSION").lower(),
            insecure=_variable(signal, "INSECURE").lower(),
            certificate=_variable(signal, "CERTIFICATE"),
            client_certificate=_variable(signal, "CLIENT_CERTIFICATE"),
            client_key=_variable(signal, "CLIENT_KEY"),
        )

    def __repr__(self) -> str:
        return f"Endpoint({self.signal})"


def is_on(signal: Signal) -> bool:
    exporters = os.environ.get(f"OTEL_{signal.upper()}_EXPORTER", "").strip().lower() or "otlp"
    disabled = os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true"
    return bool(_variable(signal, "ENDPOINT")) and "otlp" in exporters and not disabled


def url_of(signal: Signal) -> URL:
    """gRPC endpoints may come without a scheme."""
    text = _variable(signal, "ENDPOINT")
    return URL(text if "://" in text else f"//{text}")


def is_self(url: URL, own_ports: set[int]) -> bool:
    """An address is this machine's if a socket can be bound to it. May wait for DNS."""
    if url.port not in own_ports:
        return False
    try:
        addresses = socket.getaddrinfo(url.host, 0, type=socket.SOCK_STREAM)
    except OSError:
        return False
    for family, kind, _, _, address in addresses:
        with suppress(OSError), socket.socket(family, kind) as probe:
            probe.bind(address)
            return True
    return False


def parse_headers(text: str) -> tuple[dict[str, str], bool]:
    """From name=value,name=value, and whether every entry had that form. The SDK's parser logs bad ones in full."""
    entries = [_HEADER.fullmatch(unquote(entry)) for entry in text.split(",") if entry.strip()]
    return {entry[1].lower(): entry[2] for entry in entries if entry}, all(entries)


def _usable_headers(text: str) -> dict[str, str]:
    headers, well_formed = parse_headers(text)
    if not well_formed:
        _log.warning("An entry of OTEL_EXPORTER_OTLP_HEADERS is not name=value, and is left out")
    return headers


def _own_variable(signal: Signal, name: str) -> str:
    return os.environ.get(f"OTEL_EXPORTER_OTLP_{signal.upper()}_{name}", "").strip()


def _variable(signal: Signal, name: str) -> str:
    return _own_variable(signal, name) or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}", "").strip()


def _uses_grpc(signal: Signal) -> bool:
    """SDKs differ in their default protocol, so where none is set the port decides."""
    protocol = _variable(signal, "PROTOCOL").lower()
    if protocol not in ("", "grpc", "http/protobuf", "http/json"):
        raise ValueError("OTEL_EXPORTER_OTLP_PROTOCOL must be grpc, http/protobuf or http/json")
    url = url_of(signal)
    if protocol == "grpc" or (not protocol and (url.port in GRPC_PORTS or not url.scheme)):
        return True
    if url.scheme not in ("http", "https"):
        raise ValueError("OTEL_EXPORTER_OTLP_ENDPOINT must begin with http:// or https://")
    return False


def _timeout(signal: Signal) -> float:
    """The specification gives milliseconds and Python's SDK seconds. The cap makes either harmless."""
    try:
        seconds = float(_variable(signal, "TIMEOUT") or 0)
    except ValueError:
        raise ValueError("OTEL_EXPORTER_OTLP_TIMEOUT must be a number of seconds") from None
    return min(seconds, MAX_TIMEOUT_SECONDS) if seconds > 0 else DEFAULT_TIMEOUT_SECONDS
