"""Opens the ports, before anything else is touched, and says plainly when it cannot."""

import errno
import os
import socket
import ssl
from pathlib import Path

from loopsight.config.settings import Listening, UsageError
from loopsight.http.access import is_loopback

BACKLOG = 4096
BESIDE_A_COLLECTOR = "loopsight serve --otlp-grpc-port 14317 --otlp-http-port 14318"
_NO_SUCH_FAMILY = (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT)


class PortInUse(UsageError):
    pass


def check_exposure(settings: Listening) -> None:
    if not settings.token and not is_loopback(settings.host):
        raise UsageError(f"--host {settings.host} lets other machines in, so it needs --token or LOOPSIGHT_TOKEN")
    if settings.intake_token and not settings.token:
        raise UsageError("--intake-token needs --token or LOOPSIGHT_TOKEN")


def listen(host: str, port: int, flag: str) -> list[socket.socket]:
    """Loopback is both 127.0.0.1 and ::1, since clients differ in which one `localhost` means."""
    addresses = ["127.0.0.1", "::1"] if host in ("localhost", "127.0.0.1") else [host]
    sockets: list[socket.socket] = []
    for address in addresses:
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        try:
            sockets.append(
                socket.create_server((address, port), family=family, backlog=BACKLOG, dualstack_ipv6=address == "::")
            )
        except OSError as error:
            if sockets and error.errno in _NO_SUCH_FAMILY:
                continue
            for opened in sockets:
                opened.close()
            kind = PortInUse if error.errno == errno.EADDRINUSE else UsageError
            raise kind(_explain(error, host, port, flag)) from None
        port = port_of(sockets)
    return sockets


def port_of(sockets: list[socket.socket]) -> int:
    return int(sockets[0].getsockname()[1])


def address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def tls_context(settings: Listening) -> ssl.SSLContext | None:
    if not (settings.tls_cert or settings.tls_key):
        return None
    if not (settings.tls_cert and settings.tls_key):
        raise UsageError("--tls-cert and --tls-key go together")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(settings.tls_cert, settings.tls_key, password="")
    except OSError as error:
        reason = (
            "they are not a PEM certificate and its unencrypted key"
            if isinstance(error, ssl.SSLError)
            else error.strerror
        )
        raise UsageError(f"cannot use {settings.tls_cert} and {settings.tls_key}: {reason}") from None
    return context


def tls_pair(settings: Listening) -> tuple[bytes, bytes] | None:
    return (Path(settings.tls_cert).read_bytes(), Path(settings.tls_key).read_bytes()) if settings.tls_cert else None


def _explain(error: OSError, host: str, port: int, flag: str) -> str:
    if error.errno != errno.EADDRINUSE:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address"
        return f"cannot listen on {host} port {port}: {reason}"
    if port in (4317, 4318):
        return f"port {port} is in use. If a Collector has it, run: {BESIDE_A_COLLECTOR}"
    return f"port {port} is in use. Choose another with {flag}"
