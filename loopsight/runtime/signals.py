"""What signals ask of the service: to end, or to reload its config."""

import asyncio
import os
import signal
from collections.abc import Callable
from math import inf
from time import monotonic

TERMINAL_POLL_SECONDS = 0.25
HANG_UP_SECONDS = 2.0
"""A terminal that closes is gone within this long of its SIGHUP, before it or after."""


class Signals:
    """SIGHUP reloads. One that comes as the terminal closes ends the service, unless `nohup` started it."""

    def __init__(self) -> None:
        self.stopping = asyncio.Event()
        self.reloading = asyncio.Event()
        self._hung_up_at = -inf
        self._watcher: asyncio.Task[None] | None = None

    def listen(self) -> None:
        _on(signal.SIGINT, self.stopping.set)
        _on(signal.SIGTERM, self.stopping.set)
        if hasattr(signal, "SIGHUP"):
            if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN and _has_terminal():
                self._watcher = asyncio.create_task(self._end_with_terminal())
            _on(signal.SIGHUP, self._hang_up)

    async def next_reload(self) -> bool:
        """False once the service is to end."""
        waits = [asyncio.create_task(event.wait()) for event in (self.stopping, self.reloading)]
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        for wait in waits:
            wait.cancel()
        self.reloading.clear()
        return not self.stopping.is_set()

    def _hang_up(self) -> None:
        self._hung_up_at = monotonic()
        self.reloading.set()

    async def _end_with_terminal(self) -> None:
        """A job that was disowned loses its terminal with no signal, and goes on."""
        seen_at = monotonic()
        while _has_terminal():
            seen_at = monotonic()
            await asyncio.sleep(TERMINAL_POLL_SECONDS)
        for _ in range(round(HANG_UP_SECONDS / TERMINAL_POLL_SECONDS)):
            await asyncio.sleep(TERMINAL_POLL_SECONDS)
            if self._hung_up_at > seen_at - HANG_UP_SECONDS:
                self.stopping.set()


def _on(number: int, handle: Callable[[], None]) -> None:
    loop = asyncio.get_running_loop()
    signal.signal(number, lambda *_: loop.is_closed() or loop.call_soon_threadsafe(handle))


def _has_terminal() -> bool:
    try:
        os.close(os.open(os.ctermid(), os.O_RDONLY | os.O_NONBLOCK))
    except OSError:
        return False
    return True
