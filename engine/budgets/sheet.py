"""The counts of one conversation id, or of one service or one value of a dimension on one day.

Sheets are written to the timeline, the checkpoint and the database as they are, so their fields are part of the format.
"""

from collections.abc import Iterable

from msgspec import Struct

from engine.conversation_ids import is_plainly_unique
from engine.spend import weight
from engine.steps import ModelCall

CONVERSATION = "conversation"
SERVICE = "service"
MAX_NAMES = 20_000
"""Of the services and agents on one sheet."""

SheetKey = tuple[int, str, str]
"""The day, or 0 for a conversation; `CONVERSATION`, `SERVICE` or the name of a dimension; and its id, name or value."""
Count = tuple[float, int]
"""Dollars as the detectors weigh them, and tokens."""

NOTHING: Count = (0.0, 0)


def count_of(call: ModelCall) -> Count:
    return weight(call), call.input_tokens + call.output_tokens


def plus(one: Count, other: Count) -> Count:
    return one[0] + other[0], one[1] + other[1]


class Tally(Struct, array_like=True, gc=False):
    """What one conversation has spent since its last resume."""

    count: Count = NOTHING
    agents: dict[str, Count] = {}


class Sheet(Struct, array_like=True, gc=False):
    key: SheetKey
    updated: float = 0.0
    count: Count = NOTHING
    """Of a day, since its last resume."""
    cleared: Count = NOTHING
    """Of a day, before that."""
    tallies: dict[str, Tally] = {}
    """By service, since several may each have a conversation with this id."""
    joined: dict[str, str] = {}
    """For a service that takes part in another's conversation, that other."""
    names: int = 0

    @property
    def usd(self) -> float:
        return self.count[0] + sum(tally.count[0] for tally in self.tallies.values())

    def tally(self, service: str, others: Iterable[str] = (), trace: str = "") -> Tally | None:
        """Of a conversation that `others` take part in too. None if there is no room for it."""
        owner = self.joined.get(service, service)
        if owner not in self.tallies:
            if self.names >= MAX_NAMES:
                return None
            self.names += 1
            # As in the store, such an id means one conversation in every service.
            if self.tallies and (self.key[2] == trace or is_plainly_unique(self.key[2])):
                owner = self.joined[service] = next(iter(self.tallies))
            else:
                self.tallies[owner] = Tally()
        for other in others:
            if (its_owner := self.joined.get(other, other)) != owner:
                self._join(its_owner, owner)
        return self.tallies[owner]

    def charge(self, tally: Tally, call: ModelCall) -> Count | None:
        """Returns the agent's count, unless there is no room for that."""
        spent, before = count_of(call), tally.agents.get(call.agent)
        tally.count = plus(tally.count, spent)
        if before is None:
            if self.names >= MAX_NAMES:
                return None
            self.names += 1
        after = tally.agents[call.agent] = plus(before or NOTHING, spent)
        return after

    def take_over(self, tally: Tally, spent: Tally) -> int:
        """Adds another sheet's tally to one of its own. Returns for how many agents there was no room."""
        tally.count, left_out = plus(tally.count, spent.count), 0
        for agent, count in spent.agents.items():
            if agent in tally.agents or self.names < MAX_NAMES:
                self.names += agent not in tally.agents
                tally.agents[agent] = plus(tally.agents.get(agent, NOTHING), count)
            else:
                left_out += 1
        return left_out

    def clear(self, tally: Tally) -> None:
        self.names -= len(tally.agents)
        tally.count, tally.agents = NOTHING, {}

    def _join(self, service: str, owner: str) -> None:
        tally, taken = self.tallies[owner], self.tallies.pop(service, None)
        self.joined = {each: owner if to == service else to for each, to in self.joined.items()} | {service: owner}
        if taken is None:
            self.names += 1
            return
        tally.count = plus(tally.count, taken.count)
        for agent, count in taken.agents.items():
            self.names -= agent in tally.agents
            tally.agents[agent] = plus(tally.agents.get(agent, NOTHING), count)
