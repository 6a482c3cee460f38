"""The engine in process, one delegation at a time, beside AgentSonar's own Python API."""

import json
import random
import subprocess
import tempfile
import time
from collections.abc import Iterator

from benchmarks.harness import ORIGINAL_PYTHON, QUIET, Row, compared, confirm, least_cpu
from engine.core import Engine
from engine.inputs import Configuration, Steps, Tick
from engine.steps import Delegation

EVENTS = 400_000
ORIGINAL_EVENTS = {10: 20_000, 1000: 10_000}
TICK_EVERY = 5000
_ORIGINAL = """
import json, sys, time
from agentsonar import monitor_orchestrator
edges, sonar, started = json.load(sys.stdin), monitor_orchestrator(), time.process_time()
for source, target in edges:
    sonar.delegation(source=source, target=target)
print(len(edges) / (time.process_time() - started))
"""


def edges(shape: str, agents: int, events: int) -> list[tuple[str, str]]:
    names, chance = [f"agent-{n}" for n in range(agents)], random.Random(agents)
    if shape == "one ring":
        return [(names[n % agents], names[(n + 1) % agents]) for n in range(events)]
    if shape == "dense and cyclic":
        pairs = [(name, other) for name in names for other in chance.sample(names, 4)]
    else:
        pairs = [(names[n], names[chance.randrange(n + 1, agents)]) for n in range(agents - 1) for _ in range(4)]
    return chance.choices(pairs, k=events)


def ours(pairs: list[tuple[str, str]]) -> float:
    def work() -> None:
        engine = Engine(Configuration())
        for number, (source, target) in enumerate(pairs):
            now = time.time()
            engine.apply(Steps(now, (Delegation(now, "bench", "default", source, target=target),)))
            engine.take_changes()
            if not number % TICK_EVERY:
                engine.apply(Tick(now))
        confirm("delegations", sum(route.count for route in engine.views.routes.values()), len(pairs))

    return len(pairs) / least_cpu(work, 2)


def original(pairs: list[tuple[str, str]]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        argv = [str(ORIGINAL_PYTHON), "-c", _ORIGINAL]
        done = subprocess.run(
            argv, input=json.dumps(pairs), cwd=folder, env=QUIET, capture_output=True, text=True, check=True
        )
    return float(done.stdout.split()[-1])


def run() -> Iterator[Row]:
    for shape in ("one ring", "dense and cyclic", "no cycle"):
        rates = {agents: ours(edges(shape, agents, EVENTS)) for agents in (10, 1000, 10_000)}
        for agents, events in ORIGINAL_EVENTS.items():
            yield compared(
                f"Engine, {shape}, {agents:,} agents", rates[agents], original(edges(shape, agents, events)), "/CPU s"
            )
        yield compared(f"Engine, {shape}, 10,000 agents beside our own 10", rates[10_000], rates[10], "/CPU s")
