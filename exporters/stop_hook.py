"""Tells a webhook or a command when a run is to be stopped, for runtimes that are stopped from outside."""

import asyncio
import json
import os
import shutil
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from subprocess import DEVNULL, PIPE
from typing import Annotated

from msgspec import Struct

from engine.rules import Amount, about
from engine.views import Change
from exporters.delivery.queue import DeliveryQueue
from exporters.delivery.sender import Delivered, Outcome, Rejected, Sender
from exporters.notify.settings import check_urls
from exporters.protocol import Exporter
from exporters.text import printable

MAX_RUNNING = 8
MAX_WAITING = 10_000
PATIENCE = 300.0
"""Seconds for which a webhook is retried. A run that still spends by then sets the hook off again."""
VARIABLES = ("event", "scope", "conversation_id", "service", "trace_id", "failure_class", "reason")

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
        self._senders: dict[str, Sender[Details]] = {}
        if settings.stop_webhook_url:
            self._senders["stop_webhook"] = _Webhook(settings.stop_webhook_url)
        if settings.stop_command:
            self._senders["stop_command"] = _Command(settings.stop_command, settings.stop_command_timeout)
        self._queues: list[DeliveryQueue[Details]] = [
            DeliveryQueue(name, MAX_WAITING, when_full="drop_newest", concurrency=MAX_RUNNING, give_up_after=PATIENCE)
            for name in self._senders
        ]

    async def start(self) -> None:
        for queue in self._queues:
            queue.start(self._senders[queue.name])

    def changed(self, changes: Sequence[Change]) -> None:
        for change in changes:
            for queue in self._queues:
                if change.kind in ("tripped", "stop_ignored"):
                    queue.put(change.key, _details(change, self._session_id))
                elif change.kind == "resumed":
                    # A late stop must not end a run that has been resumed.
                    queue.withdraw(change.key)

    def health(self) -> dict[str, int]:
        return {name: count for queue in self._queues for name, count in queue.health().items()}

    async def shutdown(self, timeout: float) -> None:
        await asyncio.gather(*(queue.shutdown(timeout) for queue in self._queues))


class _Webhook(Sender[Details]):
    def __init__(self, url: str) -> None:
        self._url = url

    async def send(self, batch: list[Details]) -> Outcome:
        # Every command imports the settings above, and most have no use for an HTTP client.
        from exporters.delivery.webhook import post_json

        return await post_json(self._url, batch[0])


class _Command(Sender[Details]):
    """Never retried, since a command may not be safe to repeat. Its output could hold secrets, and is dropped."""

    def __init__(self, argv: tuple[str, ...], timeout: float) -> None:
        self._argv = argv
        self._timeout = timeout

    async def send(self, batch: list[Details]) -> Outcome:
        [details] = batch
        variables = {f"STOP_{name.upper()}": printable(str(details[name] or "")) for name in VARIABLES}
        try:
            process = await asyncio.create_subprocess_exec(
                *self._argv,
                stdin=PIPE,
                stdout=DEVNULL,
                stderr=DEVNULL,
                env=os.environ | variables,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            return Rejected(f"could not be started: {getattr(error, 'strerror', None) or error}")
        try:
            assert process.stdin
            # A quick command may have ended already, and then uvloop refuses the write.
            with suppress(RuntimeError):
                process.stdin.write(f"{json.dumps(details)}\n".encode())
            process.stdin.close()
            status = await asyncio.wait_for(process.wait(), self._timeout)
        except TimeoutError:
            return Rejected(f"killed after {self._timeout:g} s")
        finally:
            if process.returncode is None:
                _kill(process)
                await process.wait()
        return Rejected(f"exited with status {status}") if status else Delivered()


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


def _kill(process: asyncio.subprocess.Process) -> None:
    with suppress(ProcessLookupError):
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL)
