"""Puts steps into a folder's history through a real run, on a clock of the test's own, and reads it back."""

import time

from engine.content import Digester
from engine.steps import ModelCall, ToolCall
from loopsight.history.reading import conversations, incidents, spend
from loopsight.history.reading.query import Query
from tests.inputs.restarts import Restartable
from tests.secret import SECRET

DAY = 86_400
_DIGESTER = Digester(SECRET)


def model(at, id, usd=0.01, service="shop", agent="clerk", name="m", tokens=100, trace="", **dimensions):
    labels = tuple(sorted(dimensions.items()))
    return ModelCall(at, service, id, agent, trace, model=name, input_tokens=tokens, usd=usd, dimensions=labels)


def tool(at, id, name="status", arguments=None, result=None, service="shop", agent="clerk", failed=False):
    content = _DIGESTER.tool(arguments, result, failed=failed)
    return ToolCall(at, service, id, agent, tool=name, content=content, failed=failed)


def loop(at, id, laps=12, name="status", service="shop", **more):
    lap = model(at, id, service=service, **more), tool(at, id, name, "order 7", "still packing", service)
    return [*lap] * laps


class Past(Restartable):
    def __init__(self, folder, days_ago=1, **flags):
        super().__init__(folder, time.time() - days_ago * DAY, **flags)

    def take(self, steps):
        self.run.pipeline.consume(steps)
        self.flush()

    def flush(self):
        self.run.recorder.flush(self.now, whole=True)
        self.complete(self.run.recorder.written())

    def read(self, work, *arguments):
        return self.run.database.read_here(lambda connection: work(connection, *arguments))

    def conversations(self):
        return {row["id"]: row for row in self.read(conversations.find, Query("began", 100_000)).rows}

    def incidents(self):
        return self.read(incidents.find, Query("fired", 100_000), [self.run.session_id]).rows

    def spend(self, by="service"):
        return {row["key"]: row for row in self.read(spend.add_up, Query("usd", 100_000), by).rows}

    def bytes(self):
        path = self.run.database.path
        return sum(each.stat().st_size for each in path.parent.glob(f"{path.name}*") if each.is_file())


def answer(service, path):
    reply = service.get(f"/api/{path}")
    assert reply.status == 200, reply.body
    return reply.body


def rows(service, path):
    """Those of every page."""
    found, cursor = [], ""
    while cursor is not None:
        page = answer(service, f"{path}{'&' if '?' in path else '?'}cursor={cursor}")
        found += next(page[key] for key in ("steps", "conversations", "incidents", "causes", "rows") if key in page)
        cursor = page["next"]
    return found


def ids(service, path, key="id"):
    return [row[key] for row in rows(service, path)]
