"""The settings that could answer each kind of alert, and how much each would blind the detector."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec import Struct

from engine.content.problems import OTHER
from engine.findings import Finding
from engine.inputs import Configuration
from engine.rules import DIMENSION_BUDGETS
from engine.steps import Delegation, ToolCall
from engine.trail import Taken
from exporters.entries import Entry
from loopsight.tune.edits import Scope
from loopsight.tune.stored import StoredIncident

SERVICE_COST = 3
MAIN_TOOL_COST = 12
"""To allow the tool that does an agent's work, such as its shell, hides every loop that it could have."""
MAIN_TOOL_CALLS = 5

_OF_EDGES = ("cyclic_delegation", "repetitive_delegation", "resource_exhaustion")
_OF_CALLS = ("redundant_work", "cascade_failure", "tool_chain")


class Alarm(Struct, frozen=True):
    """What a stored alert and a replayed one both tell."""

    failure_class: str
    trigger: str
    agents: tuple[str, ...]
    tools: tuple[str, ...]
    count: float
    score: float
    problem: str = ""
    tangle: frozenset[str] = frozenset()

    @classmethod
    def of_finding(cls, finding: Finding) -> "Alarm":
        what = finding.trigger.failure_class, finding.trigger.name, finding.agents, finding.tools
        return cls(*what, finding.count, finding.score, finding.problem, finding.tangle or frozenset())

    @classmethod
    def of_entry(cls, entry: Entry) -> "Alarm":
        what = entry.failure_class, entry.evidence.trigger, tuple(entry.topology.agents_involved)
        count = entry.thresholds.current_value if entry.thresholds else 0
        return cls(*what, entry.evidence.repeating_steps, count, entry.evidence.score)


class Threshold(Struct, frozen=True):
    setting: str
    misses: str
    """What passes under a {value}."""
    beside: tuple[str, ...] = ()
    """Settings that alert too if they are lower."""
    for_agents: bool = True
    cost: int = 4
    catches_loops: bool = False
    """Raised for a whole service, it lets its other loops run on too."""


class Remedy(Struct, frozen=True):
    cost: int
    scope: Scope
    names: tuple[str, ...]
    setting: str
    items: tuple[str | frozenset[str], ...] = ()
    """To add to a list."""
    shown: str = ""
    """Those items, for a person."""
    threshold: Threshold | None = None
    entry: str = ""
    """Where the threshold is one amount in a list, what that is for, as DIMENSION:VALUE."""


def _budget(setting: str, misses: str, *, for_agents: bool = False) -> dict[str, Threshold]:
    return {
        "usd": Threshold(f"{setting}_usd", misses.format("${value}"), for_agents=for_agents),
        "tokens": Threshold(f"{setting}_tokens", misses.format("{value} tokens"), for_agents=for_agents),
    }


_SCORE = Threshold(
    "stuck_score",
    "any loop whose score stays below {value}, until it has gone on for ten times so many calls",
    cost=8,
    catches_loops=True,
)
_LAPS = Threshold(
    "warning_threshold",
    "a cycle or a repeated delegation of fewer than {value} laps",
    ("critical_threshold", "prevent_max_rotations"),
    cost=6,
    catches_loops=True,
)
_MORE_LAPS = Threshold(
    "critical_threshold",
    "an exchange of fewer than {value} laps that looks like work or spans conversations. Loops turn critical later",
    cost=6,
    catches_loops=True,
)
_BUDGETS = {
    "conversation": _budget("budget", "a conversation that spends up to {}"),
    "agent": _budget("agent_budget", "an agent that spends up to {} in a conversation", for_agents=True),
    "dimension": _budget("dimension_budget", "a day on which that value of the dimension spends up to {}"),
    "service": _budget("service_budget", "a day on which the service spends up to {}"),
}
_THRESHOLDS: dict[tuple[str, str], tuple[Threshold, ...]] = {
    ("cyclic_delegation", "cycle"): (_LAPS,),
    ("cyclic_delegation", "across_conversations"): (_MORE_LAPS,),
    ("cyclic_delegation", "thin_progress"): (_MORE_LAPS,),
    ("cyclic_delegation", "long_exchange"): (_MORE_LAPS, _LAPS),
    ("cyclic_delegation", "ceiling"): (Threshold("ceiling_laps", "fewer than {value} laps that make progress"),),
    ("repetitive_delegation", "hard_limit"): (_LAPS,),
    ("repetitive_delegation", "z_score"): (
        Threshold("z_score_threshold", "an edge that is up to {value} deviations busier than the others"),
        _LAPS,
    ),
    ("resource_exhaustion", "rate_limit_exceeded"): (
        Threshold("per_edge_limit", "up to {value} delegations on one edge in a window"),
    ),
    ("resource_exhaustion", "global_rate_exceeded"): (
        Threshold("global_limit", "up to {value} delegations in a window", for_agents=False),
    ),
    ("token_velocity", "threshold"): (Threshold("token_velocity_threshold", "fewer than {value} tokens in a window"),),
    ("cost_velocity", "threshold"): (Threshold("cost_velocity_threshold", "less than ${value} a minute"),),
    ("cost_velocity", "unproven"): (
        Threshold("unproven_usd", "less than ${value} spent with no evidence of progress", ("unproven_usd_critical",)),
    ),
    ("cost_velocity", "ceiling"): (
        Threshold("ceiling_usd", "a task that makes progress and costs less than ${value}"),
    ),
    ("tool_chain", "threshold"): (Threshold("tool_chain_threshold", "a chain of fewer than {value} tool calls"),),
    ("tool_chain", "same_tool"): (
        Threshold("same_tool_limit", "fewer than {value} calls in a row of which nothing is known", catches_loops=True),
    ),
    ("tool_chain", "unproven"): (Threshold("unproven_calls", "fewer than {value} calls of which nothing is known"),),
    ("tool_chain", "ceiling"): (Threshold("ceiling_calls", "a task that makes progress in fewer than {value} calls"),),
    ("cascade_failure", "error_limit"): (
        Threshold("same_error_limit", "an error that comes fewer than {value} times amid other work"),
    ),
    ("subagent_explosion", "depth"): (Threshold("subagent_depth", "subagents nested less than {value} deep"),),
    ("subagent_explosion", "fan_out"): (
        Threshold("subagent_fan_out", "one task given to fewer than {value} subagents"),
    ),
    ("subagent_explosion", "spend"): (Threshold("subagent_usd", "a tree of subagents that spends less than ${value}"),),
    ("conversation_storm", "same_run"): (
        Threshold("storm_usd", "a run that is started again and again for less than ${value} in six hours"),
    ),
    ("agent_stall", "silent"): (Threshold("stall_after", "a tool that hangs, for its first {value} seconds"),),
    ("context_cliff", "window"): (Threshold("context_share", "a prompt of less than {value} of its model's window"),),
    **{
        ("budget_exceeded", f"{scope}_{unit}"): (threshold,)
        for scope, by_unit in _BUDGETS.items()
        for unit, threshold in by_unit.items()
    },
}
LIST_MISSES = {
    "normal_errors": "different calls that keep meeting {value}. The very same call again is still caught",
    "write_tools": "different calls to {value} that draw the same answer. The very same call again is still caught",
    "allow_tools": "repeats of {value}, however many. Errors, and spending without progress, still count",
    "allow_loops": "a loop among {value}, however long. What it spends without progress still counts",
}


def thresholds_of(alarm: Alarm) -> tuple[Threshold, ...]:
    return (_SCORE,) if alarm.score else _THRESHOLDS.get((alarm.failure_class, alarm.trigger), ())


class Remedies:
    def __init__(self, incident: StoredIncident, steps: Sequence[Taken], configuration: Configuration) -> None:
        self._service = incident.service
        self._dimension = "".join(f"{name}:{value}" for name, value in incident.dimensions.items())
        self._configuration = configuration
        self._callees = {taken.step.target for taken in steps if type(taken.step) is Delegation}
        work = Counter(
            (taken.step.agent, taken.step.tool)
            for taken in steps
            if type(taken.step) is ToolCall and taken.judged and taken.judged.verdict == "new"
        )
        totals = Counter(agent for agent, _ in work.elements())
        self._main_tools = {
            (agent, tool) for (agent, tool), calls in work.items() if calls >= max(MAIN_TOOL_CALLS, totals[agent] / 2)
        }

    def of(self, alarm: Alarm) -> Iterator[Remedy]:
        for group in self._loops(alarm):
            cost, shown = len(group) // 4 + 2, _listed(sorted(group))
            yield Remedy(cost, *self._in_service(), "allow_loops", (group,), shown)
            if any("allow_loops" in self._configuration.agents.get(agent, {}) for agent in group):
                yield Remedy(cost + 1, "agent", tuple(sorted(group)), "allow_loops", (group,), shown)
        for cost, setting, items, shown in self._for_tools(alarm):
            if self._may_scope(alarm.agents[:1], setting):
                yield Remedy(cost, "agent", alarm.agents[:1], setting, items, shown)
            yield Remedy(cost + SERVICE_COST, *self._in_service(), setting, items, shown)
        # A cycle is judged under the settings of each of its agents in turn.
        agents = tuple(sorted(alarm.tangle)) or alarm.agents[:1]
        for threshold in thresholds_of(alarm):
            if threshold.for_agents and self._may_scope(agents, threshold.setting):
                yield Remedy(threshold.cost, "agent", agents, threshold.setting, threshold=threshold)
            cost = threshold.cost * 4 if threshold.catches_loops else threshold.cost + SERVICE_COST
            entry = self._dimension if threshold.setting in DIMENSION_BUDGETS else ""
            yield Remedy(cost, *self._in_service(), threshold.setting, threshold=threshold, entry=entry)

    def _in_service(self) -> tuple[Scope, tuple[str, ...]]:
        return "service" if self._service else "all", (self._service,)

    def _may_scope(self, agents: tuple[str, ...], setting: str) -> bool:
        """An agent's setting holds in every service, where it must not undo another service's own."""
        configuration = self._configuration
        if not (agents and all(agents)):
            return False
        elsewhere = any(setting in own for name, own in configuration.services.items() if name != self._service)
        return not elsewhere or any(setting in configuration.agents.get(agent, {}) for agent in agents)

    def _loops(self, alarm: Alarm) -> list[frozenset[str]]:
        if alarm.failure_class in _OF_EDGES:
            return list(dict.fromkeys(filter(None, (frozenset(alarm.agents), alarm.tangle))))
        callees = self._callees.intersection(alarm.tools)
        return [frozenset((*alarm.agents, *callees))] if callees and alarm.failure_class in _OF_CALLS else []

    def _for_tools(self, alarm: Alarm) -> Iterator[tuple[int, str, tuple[str, ...], str]]:
        if alarm.failure_class not in _OF_CALLS or not alarm.tools:
            return
        by_use = [tool for tool, _ in Counter(alarm.tools).most_common()]
        if alarm.problem or alarm.failure_class == "cascade_failure":
            problem = alarm.problem or OTHER
            yield 1, "normal_errors", (f"{_literal(by_use[0])}: {problem}",), f'"{problem}" from {by_use[0]}'
        for tools in dict.fromkeys((tuple(by_use[:1]), tuple(by_use))):
            patterns, shown = tuple(map(_literal, tools)), _listed(tools)
            is_main = any((alarm.agents[0], tool) in self._main_tools for tool in tools if alarm.agents)
            if alarm.trigger in ("old_result", "nothing_found"):
                yield len(tools) + 1, "write_tools", patterns, shown
            yield len(tools) + (MAIN_TOOL_COST if is_main else 1), "allow_tools", patterns, shown


def _literal(tool: str) -> str:
    """A pattern that matches this name alone, with no space at either end for the config reader to strip."""
    return re.sub(r"[*?\[]|\A\s|\s\Z", r"[\g<0>]", tool)


def _listed(names: Sequence[str]) -> str:
    *others, last = (name or "an unnamed one" for name in names)
    return f"{', '.join(others)} and {last}" if others else last
