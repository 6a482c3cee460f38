"""Tells the engine a story, step by step, on a clock of its own."""

import asyncio

from engine.content import Digester
from engine.core import Engine
from engine.inputs import Configuration, Steps, Tick
from engine.rules import Limits, Rules
from engine.steps import Delegation, ModelCall, Return, RunEnd, ToolCall, UserTurn
from exporters.summary import summarize
from loopsight.storage import snapshot
from tests.secret import SECRET

START = 1_800_000_000.0


def restored(frames, configuration):
    """The engine that a checkpoint's frames stand for."""
    engine = Engine(configuration)
    snapshot.restore(engine, *snapshot.decode(iter(frames)))
    return engine


class Story:
    def __init__(self, limits=None, services=None, agents=None, **rules):
        self.configuration = Configuration(Rules().changed(rules), Limits(**limits or {}), services or {}, agents or {})
        self.engine = Engine(self.configuration)
        self.now = START
        self.changes = []
        self.conversation, self.service = "c", "svc"
        self._digester = Digester(SECRET)

    def step(self, kind, agent="agent", after=1.0, conversation=None, at=None, **fields):
        self.now += after
        step = kind(at or self.now, self.service, conversation or self.conversation, agent, **fields)
        self.engine.apply(Steps(self.now, [step]))
        self.changes += self.engine.take_changes()

    def wait(self, seconds, every=None):
        end = self.now + seconds
        while self.now < end:
            self.now = min(self.now + (every or seconds), end)
            self.engine.apply(Tick(self.now))
        self.changes += self.engine.take_changes()

    def handoff(self, source, target, **more):
        self.step(Delegation, source, target=target, **more)

    def ring(self, agents, laps, **more):
        for _ in range(laps):
            for source, target in zip(agents, [*agents[1:], agents[0]], strict=True):
                self.handoff(source, target, **more)

    def call(self, source, target, task=None, answer=None, **more):
        self.handoff(source, target, call=True, content=self._digester.call(task, answer), **more)

    def returned(self, source, target, task=None, answer=None):
        self.step(Return, source, target=target, content=self._digester.call(task, answer))

    def tool(self, name, arguments=None, result=None, failed=False, **more):
        content = self._digester.tool(arguments, result, failed=failed)
        self.step(ToolCall, tool=name, content=content, failed=failed, **more)

    def model(self, tokens=100, usd=0.001, **more):
        self.step(ModelCall, **{"model": "m", "input_tokens": tokens, "usd": usd} | more)

    def user(self, text, **more):
        self.step(UserTurn, text=self._digester.prompt(text), **more)

    def end(self):
        self.step(RunEnd)

    def summary(self):
        return asyncio.run(summarize(self.engine.views, self.now, "session"))

    def alerts(self):
        """Severity by failure class."""
        return {entry.failure_class: entry.severity for entry in self.summary().alerts}

    def notices(self):
        return {entry.failure_class for entry in self.summary().notices}

    def entry(self, failure_class):
        (entry,) = [entry for entry in self.summary().alerts if entry.failure_class == failure_class]
        return entry

    def life(self, failure_class):
        """The changes of one class's alerts, notices aside."""
        states = [(change.kind, change.state.alert) for change in self.changes if change.state]
        return [k for k, alert in states if alert.severity > 1 and alert.finding.trigger.failure_class == failure_class]

    def verdict(self, id=None):
        return self.engine.views.verdict(id or self.conversation)
