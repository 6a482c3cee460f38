"""Finds the least blinding set of edits under which an incident's steps raise no alert, by replaying them."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from heapq import heappop, heappush
from itertools import count
from time import thread_time

from msgspec import Struct

from engine.findings import NOTICE
from engine.inputs import Configuration, Input, Steps, Tick
from engine.rules import Rules
from engine.views import Change
from loopsight.runtime.faults import Faults
from loopsight.tune.edits import Edit, edited, rules_of
from loopsight.tune.evidence import Evidence
from loopsight.tune.remedies import Alarm, Remedies, Remedy, thresholds_of
from loopsight.tune.replayer import SETTLED_SECONDS, Replayer, as_inputs

CPU_SECONDS = 1.0
MAX_REMEDIES = 6
MAX_BRANCHES = 12
"""Of the plans that raise the same thresholds. Lists alone never catch up with agents that are named anew each time."""
MAX_STEPS_AT_ONCE = 64
CALLS_PER_SCORE = 10

_ROUND_AMOUNTS = [float(f"{digits}e{power}") for power in range(-5, 12) for digits in range(10, 100)]
_ROUND_COUNTS = [int(amount) for amount in _ROUND_AMOUNTS if amount.is_integer()]
_SILENCES = [SETTLED_SECONDS * 1.1**power for power in range(100)]
"""Up to three days. A run that is still silent stalls sooner or later under any setting."""


class OutOfTime(Exception):
    pass


class Applied(Struct, frozen=True):
    remedy: Remedy
    edits: tuple[Edit, ...]
    value: float
    """Of a threshold."""


Plan = tuple[Applied, ...]
Heard = tuple[float, Alarm]
"""An alarm, and when it came."""


def edits_of(plan: Plan) -> list[Edit]:
    """A later edit of the same setting holds what the earlier one added."""
    return list({(edit.scope, edit.name, edit.setting): edit for each in plan for edit in each.edits}.values())


class Search:
    def __init__(self, evidence: Evidence, configuration: Configuration) -> None:
        self._evidence = evidence
        self._configuration = configuration
        self._service = evidence.incident.service
        self._remedies = Remedies(evidence.incident, evidence.steps, configuration)
        self._stored = list(map(Alarm.of_entry, evidence.alerts))
        self._inputs: list[Input] = [
            Steps(input.now, input.steps[at : at + MAX_STEPS_AT_ONCE])
            for input in as_inputs(evidence.steps)
            for at in range(0, len(input.steps), MAX_STEPS_AT_ONCE)
        ]
        last = evidence.steps[-1].arrived if evidence.steps else 0.0
        is_stall = any(alarm.failure_class == "agent_stall" for alarm in self._stored)
        self._inputs += [Tick(last + seconds) for seconds in (_SILENCES if is_stall else (SETTLED_SECONDS,))]
        self._faults = Faults()
        self._deadline = thread_time() + CPU_SECONDS

    def narrowest(self) -> Plan | None:
        """Empty if the present settings raise no alert, and None if no edits would do. Raises OutOfTime.

        One setting often only uncovers the next alert, so each that changes the first alarm is built upon.
        """
        first = next(self._alarms(()), None)
        if first is None:
            return ()
        order, tried, branches = count(), set[frozenset[Edit]](), Counter[object]()
        waiting: list[tuple[int, int, Plan, Heard, Remedy]] = []

        def build_on(plan: Plan, heard: Heard) -> None:
            branches[raised := frozenset(each.remedy.threshold for each in plan) - {None}] += 1
            if len(plan) < MAX_REMEDIES and branches[raised] <= MAX_BRANCHES:
                for remedy in self._remedies.of(heard[1]):
                    cost = remedy.cost + sum(each.remedy.cost for each in plan)
                    heappush(waiting, (cost, next(order), plan, heard, remedy))

        build_on((), first)
        while waiting:
            _, _, plan, before, remedy = heappop(waiting)
            longer = self._raised(plan, remedy) if remedy.threshold else self._with(plan, remedy)
            if longer and (edits := frozenset(edits_of(longer))) not in tried:
                tried.add(edits)
                if (heard := next(self._alarms(longer), None)) is None:
                    return longer
                if heard != before:
                    build_on(longer, heard)
        return None

    def unproven(self) -> Plan | None:
        """From the counts of the stored alert alone."""
        for alarm in self._stored[:1]:
            for remedy in sorted(self._remedies.of(alarm), key=lambda remedy: remedy.cost):
                if remedy.setting == "allow_loops" and not self._evidence.is_whole:
                    return self._with((), remedy)
                if remedy.threshold and alarm.count and (values := self._values((), remedy, proving=False)):
                    return self._with((), remedy, values[0])
        return None

    def _alarms(self, plan: Plan) -> Iterator[Heard]:
        """As they are announced, and then each as it last stood."""
        incident, since, heard = self._evidence.incident, self._evidence.since, list[Heard]()

        def note(changes: Sequence[Change]) -> None:
            for change in changes:
                alert = change.state and change.state.alert
                is_own = change.conversation_id == incident.conversation_id
                if is_own and alert and alert.level > NOTICE and alert.detected >= since:
                    heard.append((change.time, Alarm.of_finding(alert.finding)))

        replayer = Replayer(edited(self._configuration, edits_of(plan)), self._faults, note)
        for input in self._inputs:
            replayer.apply(input)
            if heard:
                yield from heard
                heard.clear()
            if thread_time() > self._deadline:
                raise OutOfTime
        for head in replayer.views.incidents():
            view = replayer.views.incident(head, replayer.now)
            if view and view.conversation.id == incident.conversation_id:
                alerts = (state.alert for state in view.alerts if state.alert.detected >= since)
                yield from ((alert.detected, Alarm.of_finding(alert.finding)) for alert in alerts)

    def _raised(self, plan: Plan, remedy: Remedy) -> Plan | None:
        """With the least round value at which the remedy's threshold no longer alerts."""

        def alarms(plan: Plan) -> Iterator[Alarm]:
            return (alarm for _, alarm in self._alarms(plan) if _answers(remedy, alarm))

        values = self._values(plan, remedy)
        guess = min(bisect_right(values, max(map(_height, alarms(plan)), default=0)), len(values) - 1)
        at = _least(len(values), guess, lambda at: not any(alarms(self._with(plan, remedy, values[at]))))
        return None if at is None else self._with(plan, remedy, values[at])

    def _values(self, plan: Plan, remedy: Remedy, *, proving: bool = True) -> Sequence[float]:
        """Those worth trying, lowest first. Where steps are missing, the stored count is the least."""
        name = f"{remedy.setting}:{remedy.entry}" if remedy.entry else remedy.setting
        present = min(rules.threshold(name) or 0 for _, rules in self._rules(plan, remedy))
        # A stall that takes as long as it does to be forgotten is never told.
        most = {"context_share": 1.0, "stall_after": rules_of(self._configuration).forget_after / 2}
        stored = (alarm for alarm in self._stored if remedy.threshold in thresholds_of(alarm))
        counts_in_its_unit = remedy.setting != "context_share"
        least = (
            present
            if (self._evidence.is_whole and proving) or not counts_in_its_unit
            else max([present, *map(_height, stored)])
        )
        values: Sequence[float] = _ROUND_COUNTS if isinstance(present, int) else _ROUND_AMOUNTS
        return values[bisect_right(values, least) : bisect_right(values, most.get(remedy.setting, values[-1]))]

    def _with(self, plan: Plan, remedy: Remedy, value: float = 0) -> Plan:
        edits = []
        for name, rules in self._rules(plan, remedy):
            if remedy.entry:
                others = (each for each in getattr(rules, remedy.setting) if each.rpartition("=")[0] != remedy.entry)
                edits.append(Edit(remedy.setting, (*others, f"{remedy.entry}={value:.15g}"), remedy.scope, name))
            elif remedy.threshold:
                settings = (remedy.setting, *remedy.threshold.beside)
                lower = (setting for setting in settings if (getattr(rules, setting) or value) < value)
                edits += [Edit(setting, value, remedy.scope, name) for setting in lower]
            else:
                items = tuple(dict.fromkeys((*getattr(rules, remedy.setting), *remedy.items)))
                edits.append(Edit(remedy.setting, items, remedy.scope, name))
        return (*plan, Applied(remedy, tuple(edits), value))

    def _rules(self, plan: Plan, remedy: Remedy) -> list[tuple[str, Rules]]:
        """Those in force for each name of the remedy's scope."""
        configuration, is_agent = edited(self._configuration, edits_of(plan)), remedy.scope == "agent"
        return [(name, rules_of(configuration, self._service, name if is_agent else "")) for name in remedy.names]


def _answers(remedy: Remedy, alarm: Alarm) -> bool:
    in_scope = remedy.scope != "agent" or set(remedy.names).issuperset(alarm.tangle or alarm.agents[:1])
    return in_scope and remedy.threshold in thresholds_of(alarm)


def _height(alarm: Alarm) -> float:
    """About what its threshold has to exceed."""
    return max(alarm.score, alarm.count / CALLS_PER_SCORE) if alarm.score else alarm.count


def _least(size: int, guess: int, is_enough: Callable[[int], bool]) -> int | None:
    """The first index that is enough. It strides out from the guess, so a good one takes two tries."""
    low, high, at, stride = -1, size, guess, 1
    while high - low > 1:
        if is_enough(at):
            high, at = at, at - stride
        else:
            low, at = at, at + stride
        stride *= 2
        if not low < at < high:
            at, stride = (low + high) // 2, size
    return high if high < size else None
