"""Gets the ports and the run for `serve`, and waits for them while another process has the run."""

import asyncio
import logging
import socket
from contextlib import ExitStack, suppress

from loopsight.config.settings import Settings
from loopsight.http import listeners
from loopsight.http.standby import Standby
from loopsight.runtime.opening import explaining_errors, log_dir_of
from loopsight.storage.run_folder import InUse, RunFolder, check_free

POLL_SECONDS = 0.05
POLLS_FOR_PORTS = 40
"""A process that is killed lets go of its run and its ports in no fixed order."""

_log = logging.getLogger(__name__)


class ToldToEnd(Exception):
    """While it was still waiting."""


class Ports:
    def __init__(self, settings: Settings, stack: ExitStack, *, shared: bool) -> None:
        self.sockets: dict[str, list[socket.socket]] = {}
        self.wanted = {"main": (settings.listening.port, "--port")}
        if shared:
            self.wanted["grpc"] = (settings.serving.otlp_grpc_port, "--otlp-grpc-port")
            self.wanted["http"] = (settings.serving.otlp_http_port, "--otlp-http-port")
        self._host = settings.listening.host
        self._stack = stack

    @property
    def numbers(self) -> dict[str, int]:
        opened = {name: listeners.port_of(each) for name, each in self.sockets.items()}
        return {name: port for name, (port, _) in self.wanted.items()} | opened

    def open(self, *, if_free: bool = False) -> None:
        for name, (port, flag) in self.wanted.items():
            if name not in self.sockets:
                with suppress(*[listeners.PortInUse] * if_free):
                    self.sockets[name] = list(map(self._stack.enter_context, listeners.listen(self._host, port, flag)))


async def claim_run(settings: Settings, ports: Ports, standby: Standby, stopping: asyncio.Event) -> RunFolder:
    """Raises ToldToEnd. No folder is made unless all the ports are open."""
    log_dir, awaited, polls_left = log_dir_of(settings), "", 0
    while not stopping.is_set():
        try:
            with explaining_errors(settings):
                check_free(log_dir)
                ports.open()
                return RunFolder.claim(log_dir)
        except InUse as run:
            if not awaited:
                ports.open(if_free=True)
                for name, sockets in ports.sockets.items():
                    await standby.listen(sockets, http=name != "grpc")
            if awaited != str(run):
                awaited = str(run)
                _announce(awaited, ports)
            polls_left = POLLS_FOR_PORTS
        except listeners.PortInUse:
            if not polls_left:
                raise
            polls_left -= 1
        await asyncio.sleep(POLL_SECONDS)
    _log.info("Ended while waiting. The run was left as it is.")
    raise ToldToEnd


def _announce(run: str, ports: Ports) -> None:
    _log.warning("Another loopsight is writing %s. This one is waiting, and will take over when that one ends.", run)
    for name, port in ports.numbers.items():
        state = "is open, and takes nothing yet" if name in ports.sockets else "is in use, and will be opened then"
        _log.info("  %s %d %s", ports.wanted[name][1], port, state)
    _log.info("  To run beside it instead, as a replica does, give this one its own --log-dir.")
