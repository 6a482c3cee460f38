"""Lines up the runs of each conversation. A run is what remains of a trace once its spans are forgotten."""

from bisect import bisect, insort
from collections.abc import Iterable
from operator import attrgetter

from msgspec import Struct

from engine.conversation_ids import is_plainly_unique
from otel_receiver.counts import Counts
from otel_receiver.spans.infer.pauses import Clocks, idle_time
from otel_receiver.spans.infer.statements import StatementList
from otel_receiver.spans.records import Prompt
from otel_receiver.spans.tiered_map import TieredMap, tier_of
from otel_receiver.spans.tree import OVERLAP_SECONDS, Outline

MAX_RUNS = 20_000
HUMAN_PAUSE_SECONDS = 1.0
"""Nobody reads an answer and types the next prompt in less."""

_COMPARED_RUNS = 8
_KEPT_RUNS = 64
_LISTED_RUNS = 5000

Key = tuple[str, str]
"""A service and a conversation id. The service is empty for an id that means the same in all."""


class Exchange(Struct, gc=False):
    """What a run was asked, and what it answered."""

    prompt: Prompt = Prompt()
    answer: bytes = b""
    by_person: bool = False
    """A person began the run, so no agent handed over to it."""
    opener: str = ""
    """The first agent that is named."""
    is_whole: bool = False
    """It has an agent's turn or a workflow, and is not just a call that lost its trace."""
    has_text: bool = False


class Run(Struct, frozen=True, gc=False, eq=False):
    """What the next run needs to know of this one. Each part has one writer, which is named."""

    outline: Outline
    """The tree."""
    handoffs: StatementList
    """`Statements`."""
    exchange: Exchange
    """`UserTurns`."""
    tools: dict[str, None]
    """`ImpliedTools`: the tools that had spans."""


class _Listed(Struct, frozen=True, gc=False):
    place: float
    run: Run


_place = attrgetter("place")


class _Line(Struct, gc=False):
    runs: list[_Listed]
    clocks: Clocks


class Conversations:
    def __init__(self, counts: Counts) -> None:
        self._counts = counts
        self._runs: TieredMap[_Line] = TieredMap(MAX_RUNS, self._count_eviction)

    def add(self, key: Key, run: Run, place: float, now: float) -> None:
        line = self._runs.take(key) or _Line([], Clocks())
        line.clocks.note(place)
        runs = line.runs
        insort(runs, _Listed(place, run), key=_place)
        if len(runs) > _LISTED_RUNS:
            self._count_eviction(runs.pop(0))
        self._runs.put(key, line, tier_of(len(runs)), len(runs), now)

    def has_several(self, keys: Iterable[Key]) -> bool:
        for key in keys:
            line = self._runs.get(key)
            if line is not None and len(line.runs) > 1:
                return True
        return False

    def may_have_paused(self, key: Key, run: Run) -> bool:
        """False if the runs' clocks differ, or if another run was still going when this one began."""
        line = self._runs.get(key)
        if line is None:
            return True
        start = run.outline.start
        after = bisect(line.runs, start + OVERLAP_SECONDS, key=_place)
        unfinished = line.runs[after : after + _COMPARED_RUNS]
        return not line.clocks.differ and all(listed.run.outline.start >= start for listed in unfinished)

    def before(self, keys: Iterable[Key], run: Run) -> list[Run]:
        """The last few runs before this one, latest first. Much older ones are forgotten."""
        found: list[_Listed] = []
        for line in filter(None, map(self._runs.get, keys)):
            runs = line.runs
            after = bisect(runs, run.outline.start + OVERLAP_SECONDS, key=_place)
            found += runs[max(after - _COMPARED_RUNS, 0) : after]
            if after > _KEPT_RUNS:
                del runs[: after - _KEPT_RUNS // 2]
        found.sort(key=_place)
        return list({listed.run: None for listed in reversed(found) if listed.run is not run})

    def has_idle(self, now: float) -> bool:
        return self._runs.has_idle(now)

    def forget_idle(self, now: float) -> None:
        self._runs.take_idle(now)

    def _count_eviction(self, _: object) -> None:
        self._counts.evicted += 1


class History(Struct, gc=False):
    """One run's place in its conversation."""

    _conversations: Conversations
    run: Run
    conversation: str = ""
    """Empty until it has joined one."""
    _services: tuple[str, ...] = ()
    _keys: tuple[Key, ...] = ()
    _place: float = 0.0

    def join(self, conversation: str, services: tuple[str, ...], now: float) -> None:
        """List the run for each service that gave this id in its trace."""
        if conversation == self.conversation and services == self._services:
            return
        # Runs that follow one another do not overlap, so any moment of a run gives its place.
        self._place = self._place or self.run.outline.end
        keys = tuple((service, conversation) for service in (("",) if is_plainly_unique(conversation) else services))
        for key in keys:
            if key not in self._keys:
                self._conversations.add(key, self.run, self._place, now)
        self.conversation, self._services, self._keys = conversation, services, keys

    def earlier(self) -> list[Run]:
        """Latest first."""
        return self._conversations.before(self._keys, self.run)

    def pause_after(self, earlier: list[Run]) -> float:
        """How long the conversation was idle before this run, leaving out what clocks that differ can explain."""
        if not earlier or not all(self._conversations.may_have_paused(key, self.run) for key in self._keys):
            return 0.0
        return idle_time(self.run.outline, [other.outline for other in earlier])

    def has_other_runs(self) -> bool:
        return self._conversations.has_several(self._keys)
