"""Notifications and the stop hook, as the real command wires them."""

import asyncio
import shlex

import pytest
from aiohttp import web

from tests.reach.rig import until
from tests.service import run, running

pytestmark = pytest.mark.anyio


async def test_a_killed_service_carries_on_without_notifying_twice(inbox, tmp_path):
    stopped = tmp_path / "stopped"
    command = shlex.join(["sh", "-c", 'echo "$STOP_CONVERSATION_ID" >> "$0"', str(stopped)])
    flags = ("--webhook-url", f"{inbox.url}/s3cret", "--stop-command", command, "--resolve-after=3600")
    with running("serve", *flags, log_dir=tmp_path) as service:
        service.ring(["a", "b"], 5, sessionId="c1")
        state = service.run_dir / "notifications.json"
        await until(lambda: state.exists() and "cooling" in state.read_text())
    with running("serve", *flags, log_dir=tmp_path) as service:
        service.ring(["a", "b"], 1, sessionId="c1")
        service.post("/api/conversations/c1/stop")
        await until(lambda: service.summary()["health"]["stop_command_sent"] and len(inbox.taken) >= 2)
        assert await asyncio.to_thread(service.stop) == 0
        written = service.output + "".join(p.read_text(errors="replace") for p in tmp_path.rglob("*") if p.is_file())
    assert inbox.events == ["firing", "tripped"]
    assert stopped.read_text() == "c1\n"
    assert "s3cret" not in written


async def test_notify_test_says_how_each_channel_did(inbox):
    inbox.answers.append(web.Response(status=403, text="invalid_token"))
    variables = {"LOOPSIGHT_SLACK_WEBHOOK_URL": f"{inbox.url}/s3cret"}
    refused, taken = [await asyncio.to_thread(run, "notify-test", env=variables) for _ in range(2)]
    assert (bool(refused.returncode), taken.returncode, len(inbox.taken)) == (True, 0, 1)
    assert "invalid_token" in refused.stdout + refused.stderr
    assert "s3cret" not in refused.stdout + refused.stderr
