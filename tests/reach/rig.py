"""A real engine, and a server on loopback that stands for the other end."""

import asyncio
import time
from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.test_utils import TestServer

from engine.core import Engine
from engine.inputs import Configuration, Steps, Stop, Tick
from engine.rules import Rules
from engine.steps import Delegation, ModelCall, ToolCall
from exporters.triage import Triage
from tests.service import PATIENCE

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"


async def until(condition):
    async with asyncio.timeout(PATIENCE):
        while not condition():
            await asyncio.sleep(0.005)


class Inbox:
    def __init__(self):
        self.url = ""
        self.taken = []
        self.attempts = []
        """When each request came."""
        self.answers = []
        """Given first, in place of taking a request. A function is called when the request comes."""
        self.down = False

    async def handle(self, request):
        body = await request.json()
        self.attempts.append(time.monotonic())
        if self.answers:
            answer = self.answers.pop(0)
            return answer() if callable(answer) else answer
        if self.down:
            return web.Response(status=503)
        self.taken.append((request.path, body))
        return web.Response(text="ok")

    @property
    def bodies(self):
        return [body for _, body in self.taken]

    @property
    def events(self):
        return [body["event"] for body in self.bodies]


@asynccontextmanager
async def listening():
    inbox, app = Inbox(), web.Application()
    app.router.add_post("/{path:.*}", inbox.handle)
    async with TestServer(app) as server:
        inbox.url = f"http://127.0.0.1:{server.port}"
        yield inbox


class Fleet:
    """Drives the engine as the service does, and hands the changes to one exporter."""

    def __init__(self, **rules):
        self.engine = Engine(Configuration(Rules(**rules)))
        self.triage = Triage()
        self.exporter = None

    def laps(self, count, conversation="c1", agents=("writer", "reviewer"), service="docs"):
        for _ in range(count):
            for source, target in zip(agents, agents[1:] + agents[:1], strict=True):
                self.observe(Delegation(time.time(), service, conversation, source, TRACE, target=target))

    def spend(self, conversation="c1", tokens=1000, usd=1.25, service="docs"):
        self.observe(ModelCall(time.time(), service, conversation, "writer", TRACE, input_tokens=tokens, usd=usd))

    def call_one_tool(self, count, conversation="c1"):
        for _ in range(count):
            self.observe(ToolCall(time.time(), "docs", conversation, "writer", TRACE, tool="search"))

    def observe(self, step):
        self.engine.apply(Steps(time.time(), [step]))
        self.publish()

    def go_quiet(self):
        self.engine.apply(Tick(time.time() + 4 * 3600))
        self.publish()

    def stop(self, id="c1"):
        self.engine.apply(Stop(time.time(), id, True))
        self.publish()

    def resume(self, id="c1"):
        self.engine.apply(Stop(time.time(), id, False))
        self.publish()

    def pause(self, paused):
        self.engine.apply(Stop(time.time(), None, paused))
        self.publish()

    def publish(self):
        if (changes := self.engine.take_changes()) and self.exporter:
            self.exporter.changed(changes)
