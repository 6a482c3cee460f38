"""Tells a webhook or a command when a run is to be stopped, for runtimes that are stopped from outside."""

import asyncio
import json
import os
import shutil
import signal
import sys
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from subprocess import DEVNULL, PIPE
from typing import Annotated

from msgspec import Struct

from engine.alerts import Change
from engine.rules import Amount, about
from exporters.notify.delivery import Courier, DeliveryError, finish
from exporters.notify.settings import check_urls
from exporters.protocol import Exporter
from exporters.text import printable

MAX_RUNNING = 8
MAX_WAITING = 10_000
PATIENCE = 300.0
"""Seconds for which a webhook is retried. A run that still spends by then sets the hook off again."""

Details = dict[str, object]


class StopHookSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Stop hook"""

    stop_webhook_url: Annotated[str, about("Post here when a run is to be stopped")] = ""
    stop_command: Annotated[
        tuple[str, ...], about("Run this program, with these arguments and no shell, when a run is to be stopped")
    ] = ()
    stop_command_timeout: Annotated[Amount, about("Seconds after which the stop command is killed")] = 30.0

    def __post_init__(self) -> None:
        check_urls(self)
        if self.stop_command and not shutil.which(self.stop_command[0]):
            # Past its first word, a command line that was given as one string may hold a secret.
            program, *rest = self.stop_command[0].split() or [""]
            hint = "; give the program and each argument separately, since no shell splits them" if rest else ""
            raise ValueError(f"stop_command: '{program}{' ...' if rest else ''}' is no executable program{hint}")

    def __repr__(self) -> str:
        return "StopHookSettings(...)"

    @property
    def configured(self) -> bool:
        return bool(self.stop_webhook_url or self.stop_command)


class StopHook(Exporter):
    def __init__(self, settings: StopHookSettings, *, session_id: str) -> None:
        self._session_id = session_id
        self._routes: list[_Route] = []
        if url := settings.stop_webhook_url:
            # Every command imports the settings above, and most have no use for an HTTP client.
            from exporters.notify.posting import post

            self._routes.append(_Route("stop_webhook", lambda details: post(url, details)))
        if settings.stop_command:
            self._routes.append(_Route("stop_command", lambda details: _run(settings, details)))

    def changed(self, changes: Sequence[Change]) -> None:
        for change in changes:
            for route in self._routes:
                if change.kind in ("tripped", "stop_ignored"):
                    route.request(change.conversation_id, _details(change, self._session_id))
                elif change.kind == "resumed":
                    route.withdraw(change.conversation_id)

    def health(self) -> dict[str, int]:
        return {name: count for route in self._routes for name, count in route.courier.health(len(route.tasks)).items()}

    async def shutdown(self, timeout: float) -> None:
        for route in self._routes:
            route.courier.closing.set()
        await finish([task for route in self._routes for task in route.tasks], timeout)


class _Route:
    def __init__(self, name: str, send: Callable[[Details], Awaitable[None]]) -> None:
        self.courier = Courier(name)
        self.tasks: set[asyncio.Task[None]] = set()
        self._send = send
        self._slots = asyncio.Semaphore(MAX_RUNNING)
        self._wanted: dict[str, Details] = {}
        """The latest request for each conversation."""

    def request(self, id: str, details: Details) -> None:
        if len(self.tasks) >= MAX_WAITING:
            self.courier.lost += 1
            return
        self._wanted[id] = details
        task = asyncio.create_task(self._deliver(id, details))
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)

    def withdraw(self, id: str) -> None:
        """A late stop must not end a run that has been resumed."""
        self._wanted.pop(id, None)

    async def _deliver(self, id: str, details: Details) -> None:
        async def attempt() -> None:
            async with self._slots:
                if self._wanted.get(id) is details:
                    await self._send(details)
                    self.courier.sent += 1

        try:
            await self.courier.deliver(attempt, PATIENCE)
        except (DeliveryError, asyncio.CancelledError):
            self.courier.lost += 1
        if self._wanted.get(id) is details:
            del self._wanted[id]


def _details(change: Change, session_id: str) -> Details:
    state, trip = change.state, change.trip
    finding = state.alert.finding if state else None
    return {
        "event": change.kind,
        "scope": "conversation" if change.conversation_id else "all",
        "conversation_id": change.conversation_id or None,
        "service": change.service or None,
        "trace_id": (state and state.alert.trace) or change.trace or None,
        "failure_class": finding.trigger.failure_class if finding else "manual_stop",
        "reason": finding.summary() if finding else "stopped by hand",
        "conversations": state.conversations if state else (),
        "agents": finding.agents if finding else (),
        "by_hand": bool(trip and trip.by_hand),
        "tokens_after_stop": trip.tokens_after if trip else 0,
        "usd_after_stop": round(trip.usd_after, 6) if trip else 0.0,
        "timestamp": change.time,
        "session_id": session_id,
    }


async def _run(settings: StopHookSettings, details: Details) -> None:
    """Never retried, since a command may not be safe to repeat. Its output could hold secrets, and is dropped."""
    names = ("event", "scope", "conversation_id", "service", "trace_id", "failure_class", "reason")
    variables = {f"STOP_{name.upper()}": printable(str(details[name] or "")) for name in names}
    try:
        process = await asyncio.create_subprocess_exec(
            *settings.stop_command,
            stdin=PIPE,
            stdout=DEVNULL,
            stderr=DEVNULL,
            env=os.environ | variables,
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        raise DeliveryError(f"could not be started: {getattr(error, 'strerror', None) or error}") from None
    try:
        assert process.stdin
        # A quick command may have ended already, and then uvloop refuses the write.
        with suppress(RuntimeError):
            process.stdin.write(f"{json.dumps(details)}\n".encode())
        process.stdin.close()
        await asyncio.wait_for(process.wait(), settings.stop_command_timeout)
    except TimeoutError:
        raise DeliveryError(f"killed after {settings.stop_command_timeout:g} s") from None
    finally:
        if process.returncode is None:
            _kill(process)
            await process.wait()
    if process.returncode:
        raise DeliveryError(f"exited with status {process.returncode}")


def _kill(process: asyncio.subprocess.Process) -> None:
    with suppress(ProcessLookupError):
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL)
