"""Trees of subagents, as transcripts and as spans, in which a subagent's own span comes only when it ends."""

import itertools
import json
import random
from dataclasses import dataclass, field

import pytest

from engine.inputs import Configuration
from engine.steps import ModelCall
from loopsight.runtime.analysis import Analysis
from loopsight.runtime.prices import Pricer
from tests.inputs import builders
from tests.story import Story

EXPLOSION = "subagent_explosion"
WORDS = "amber birch cedar delta ember fjord grove heron ivory jasper kelp lotus maple north otter pearl".split()
USD_PER_CALL = 0.06


@dataclass
class Agent:
    """It makes `calls` searches, starts its children, `at_once` at a time, and answers if it `ends`."""

    name: str
    children: list["Agent"] = field(default_factory=list)
    calls: int = 0
    ends: bool = True
    at_once: int = 1000
    tool_seconds: float = 0.5


class Recording:
    """Plays a tree, and keeps what each kind of telemetry would hold, with the time at which it is written."""

    def __init__(self, root, *, content=True, background=False, seed=0):
        self.content, self.background, self.chance = content, background, random.Random(seed)
        self.spans, self.entries, self._ids = [], [], itertools.count(1)
        self._play(root, 0.0, 0, self._text())

    def _text(self):
        return " ".join(self.chance.choices(WORDS, k=12))

    def _span(self, number, parent, start, end, values, content):
        values = {"conversation.id": "s1"} | values | (content if self.content else {})
        values = {f"gen_ai.{key}": value for key, value in values.items()}
        self.spans.append((end, builders.span("span", number, start, end, values, parent)))

    def _model(self, agent, turn, at, where, calls):
        """Each call is an id, a tool and its input. Without any, the model answers."""
        end, reply = at + self.chance.uniform(2, 6), next(self._ids)
        parts = [{"type": "tool_call", "id": str(id), "name": tool, "arguments": input} for id, tool, input in calls]
        answer = [{"role": "assistant", "parts": parts or [{"type": "text", "content": "done"}]}]
        usage = {"usage.input_tokens": 20_000 + reply, "usage.output_tokens": 50, "request.model": "m"}
        values = {"operation.name": "chat", "agent.name": agent.name, **usage}
        self._span(reply, turn, at, end, values, {"output.messages": json.dumps(answer)})
        blocks = [builders.tool_use(str(id), tool, **input) for id, tool, input in calls]
        for block in blocks or [{"type": "text", "text": "done"}]:
            stop = "tool_use" if calls else "end_turn"
            self.entries.append((end, builders.claude_reply(end, str(reply), block, stop=stop, **where)))
        return end

    def _tool(self, call, turn, start, end, result):
        id, tool, input = call
        content = {"tool.call.arguments": json.dumps(input), "tool.call.result": result}
        self._span(id, turn, start, end, {"operation.name": "execute_tool", "tool.name": tool}, content)

    def _play(self, agent, start, parent, task):
        """Returns when it ended, or None."""
        turn, at = next(self._ids), start
        where = {"isSidechain": True, "agentId": f"a{parent}"} if parent else {}
        self.entries.append((at, builders.claude_user(at, task, **where)))
        for _ in range(agent.calls):
            call, result = (next(self._ids), "search", {"query": self._text()}), self._text()
            asked = self._model(agent, turn, at, where, [call])
            at = asked + agent.tool_seconds
            self._tool(call, turn, asked, at, result)
            self.entries.append((at, builders.claude_result(at, str(call[0]), result, **where)))
        for first in range(0, len(agent.children), agent.at_once):
            at = self._delegate(agent, agent.children[first : first + agent.at_once], turn, at, where)
            if at is None:
                return None
        if not agent.ends:
            return None
        end = self._model(agent, turn, at, where, [])
        self._span(turn, parent, start, end, {"operation.name": "invoke_agent", "agent.name": agent.name}, {})
        return end

    def _delegate(self, agent, children, turn, at, where):
        calls = [(next(self._ids), "Agent", {"subagent_type": one.name, "prompt": self._text()}) for one in children]
        asked, ends = self._model(agent, turn, at, where, calls), []
        for call, child in zip(calls, children, strict=True):
            ends.append(end := self._play(child, asked + 0.2, call[0], call[2]["prompt"]))
            if end:
                self._tool(call, turn, asked, end + 0.01, "done")
            if self.background or end:
                receipt = f"Async agent launched\nagentId: a{call[0]}"
                when, result = (asked + 0.1, receipt) if self.background else (end + 0.01, "done")
                self.entries.append((when, builders.claude_result(when, str(call[0]), result, **where)))
        return max(ends) + 0.02 if all(ends) else None


def caught_at(root, form, tmp_path, seed=0):
    """What the run had spent at its first alert of this class, and that class's worst severity."""
    recording = Recording(root, content=form != "bare spans", background=form == "background", seed=seed)
    requests = [(end, builders.traces([span])) for end, span in recording.spans]
    lines = sorted(requests if "spans" in form else recording.entries, key=lambda timed: timed[0])
    if "live" in form:
        sink = builders.Sink()
        for end, request in lines:
            sink.send(request, builders.T0 + end)
    else:
        (tmp_path / "s1.jsonl").write_text(builders.jsonl(line for _, line in lines))
        sink = builders.analyze(tmp_path / "s1.jsonl")
    analysis, spent, first, worst = Analysis(Configuration(), Pricer({}), None), 0.0, None, 0
    for step in sink.steps:
        if type(step) is ModelCall:
            step.usd, step.estimated = USD_PER_CALL * step.calls or 1e-9, False
            spent += step.usd
        analysis.consume([step])
        for incident in analysis.replay.engine.store.incidents.values():
            if alert := incident.alerts.get((EXPLOSION,)):
                first, worst = first or spent, max(worst, alert.severity)
    return first, worst


def tree(*widths, names=("worker",) * 9, **leaf):
    """Each agent of a level starts so many."""

    def level(depth):
        return [
            Agent(names[depth], level(depth + 1)) if depth + 1 < len(widths) else Agent(names[depth], **leaf)
            for _ in range(widths[depth])
        ]

    return Agent("main", level(0))


def workers(count, at_once=1000, **leaf):
    return Agent("main", [Agent("worker", **leaf) for _ in range(count)], at_once=at_once)


FORMS = ["transcript", "background", "spans", "live spans", "bare spans"]
TEAM = ("lead", "researcher")
RUNAWAYS = {
    "three become 24": tree(3, 7, calls=25, ends=False),
    "leads start researchers": tree(3, 7, names=TEAM, calls=25, ends=False),
    "each starts two": tree(2, 2, 2, 2, 2, calls=12, ends=False),
    "they answer only in the end": tree(4, 5, names=TEAM, calls=30),
}
HEALTHY = {
    "a wide map": workers(100, calls=4),
    "a few that work for long": workers(14, calls=35),
    "slow tools": workers(20, calls=12, tool_seconds=200),
    "one after another": workers(100, at_once=1, calls=3),
    "in waves": workers(96, at_once=16, calls=4),
    "through a coordinator": tree(1, 30, names=TEAM, calls=10),
    "two levels that answer": tree(3, 7, calls=4),
    "many with a helper each": tree(20, 1, calls=6),
    "two levels, wave after wave": Agent("main", tree(12, 5, names=TEAM, calls=5).children, at_once=3),
    "a few of many have helpers": Agent("main", tree(2, 2, calls=12).children + workers(16, calls=12).children),
}


# Without content, a child cannot be told from a waiting parent of the same name.
UNSEEN = {("three become 24", "bare spans"), ("each starts two", "bare spans")}


@pytest.mark.parametrize(("name", "form"), sorted(set(itertools.product(RUNAWAYS, FORMS)) - UNSEEN))
def test_a_tree_that_multiplies_warns_early(name, form, tmp_path):
    spent, severity = caught_at(RUNAWAYS[name], form, tmp_path)
    assert (spent, severity) == (pytest.approx(10, abs=1), 2)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", HEALTHY)
def test_healthy_delegation_stays_clean(name, form, tmp_path):
    assert caught_at(HEALTHY[name], form, tmp_path) == (None, 0)


@pytest.mark.parametrize("form", ["background", "spans"])
def test_only_a_huge_tree_that_multiplies_is_critical(form, tmp_path):
    assert caught_at(tree(8, 8, names=TEAM, calls=14, ends=False), form, tmp_path)[1] == 3
    assert caught_at(workers(64, calls=14, ends=False), form, tmp_path) == (pytest.approx(50, abs=1), 2)


def test_the_alert_says_how_many_have_spent_what():
    story = Story()
    story.model(agent="main")
    for lead in range(3):
        story.model(agent="lead", instance=str(lead), announced=("Agent",))
        for _ in range(4):
            story.handoff("lead", "worker", call=True, running=True, instance=str(lead))
    for worker in range(12):
        story.model(usd=0.9, agent="worker", instance=str(worker), announced=("search",))
    assert story.entry(EXPLOSION).summary == "15 subagents have spent $10.80, and none of them answered"
