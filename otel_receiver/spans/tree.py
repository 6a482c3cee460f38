"""One trace as far as it has arrived: which span lies in which, and in what order the agents took turns."""

from bisect import bisect, insort
from collections.abc import Iterable, Iterator
from itertools import islice
from math import inf
from typing import Final, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from otel_receiver.dialects.model import AGENT, TOOL, WRAPPER
from otel_receiver.spans.records import SpanRecord

V = TypeVar("V")

MISSING: Final = "missing"
"""The role of a span that is known only as the parent of others. Usually it is still running."""

OVERLAP_SECONDS = 0.002
MAX_DEPTH = 64
KEPT_SPANS = 35_000
"""A trace that reaches three times as many is cut back to these and their parents."""

_BOUNDARIES = (AGENT, TOOL, MISSING)


class Turn(Struct, frozen=True, order=True, gc=False):
    end: float
    start: float = -inf
    span: str = ""
    agent: str = ""


class Outline(Struct, gc=False):
    """When a trace's work began and ended, and with whom. It outlives the spans."""

    start: float = inf
    end: float = 0.0
    first: Turn | None = None
    last: Turn | None = None


class Tree(Struct, gc=False, eq=False):
    """Only the forest changes it. Spans refer to each other by id, so there are no cycles to collect."""

    id: str
    forgotten: dict[str, None]
    """Ids of spans that it had and no longer holds, oldest first."""
    outline: Outline
    spans: dict[str, SpanRecord] = {}
    turns: dict[str, list[Turn]] = {}
    """By span, the turns beneath it with no agent or tool between, in order of their ends."""
    activity: int = 0
    closed: bool = False
    """No more of it will be seen."""
    _root_end: float = 0.0

    @property
    def finished(self) -> bool:
        """Its root has ended, and no work has gone on after that."""
        return self._root_end + OVERLAP_SECONDS >= self.outline.end

    def add(self, arrived: Iterable[SpanRecord]) -> tuple[list[SpanRecord], list[SpanRecord]]:
        """Gives the spans that have not come before, and those of them that may give steps."""
        spans, outline, forgotten = self.spans, self.outline, self.forgotten
        new, active = [], []
        for span in arrived:
            id, parent = span.id, span.parent
            was_missing = id in spans
            if (was_missing and spans[id].role != MISSING) or id in forgotten:
                continue
            new.append(span)
            # Lists are needed only on arrival, and would make a span's size anyone's choice.
            has_lists = len(span.announced) > 1 or span.implied or span.follows
            spans[id] = replace(span, announced=(), implied=(), follows=()) if has_lists else span
            if not parent:
                self._root_end = span.end
            elif parent not in spans:
                spans[parent] = SpanRecord(self.id, parent, "", MISSING)
            if span.end > outline.end:
                outline.end = span.end
            if may_give_steps := span.role != WRAPPER or span.usage is not None or span.follows:
                active.append(span)
            if span.start < outline.start and (may_give_steps or span.prompt is not None):
                outline.start = span.start
            if was_missing and span.role not in _BOUNDARIES and id in self.turns:
                self._pass_up(span, self.turns[id][:])
            if span.is_turn:
                self._add_turn(span)
        self.activity += len(active)
        return new, active

    def ancestors(self, span: SpanRecord) -> Iterator[SpanRecord]:
        """Nearest first, up to the root or the first that is missing."""
        spans, depth = self.spans, 0
        while depth < MAX_DEPTH and span.parent in spans:
            span, depth = spans[span.parent], depth + 1
            yield span

    def place(self, span: SpanRecord) -> tuple[Turn | None, SpanRecord | None]:
        """The turn before `span` if there is one, and the nearest agent, tool or missing span above it."""
        before = None
        for ancestor in self.ancestors(span):
            if before is None and ancestor.id in self.turns:
                before = _turn_before(span, self.turns[ancestor.id])
            if ancestor.role in _BOUNDARIES:
                return before, ancestor
        return before, None

    def arrived_ids(self) -> list[str]:
        return [*self.forgotten, *[id for id, span in self.spans.items() if span.role != MISSING]][-3 * KEPT_SPANS :]

    def trim(self) -> int:
        """Forget the oldest spans of a very long trace, and say how many."""
        spans = self.spans
        if len(spans) < 3 * KEPT_SPANS:
            return 0
        arrived = self.arrived_ids()
        newest = dict(islice(spans.items(), len(spans) - KEPT_SPANS, None))
        self.spans = {span.parent: spans[span.parent] for span in newest.values() if span.parent in spans} | newest
        self.forgotten = dict.fromkeys(id for id in arrived if id not in self.spans)
        self.turns = {id: turns[-KEPT_SPANS:] for id, turns in self.kept(self.turns).items()}
        return len(spans) - len(self.spans)

    def kept(self, by_span: dict[str, V]) -> dict[str, V]:
        """What is left of a table once the spans that were trimmed are taken out."""
        return {id: value for id, value in by_span.items() if id in self.spans}

    def _add_turn(self, span: SpanRecord) -> None:
        outline, turn = self.outline, Turn(span.end, span.start, span.id, span.agent)
        self._pass_up(span, [turn])
        if outline.first is None or span.start < outline.first.start:
            outline.first = turn
        if outline.last is None or span.end >= outline.last.end:
            outline.last = turn

    def _pass_up(self, span: SpanRecord, turns: list[Turn]) -> None:
        """Make turns at or beneath `span` known to its ancestors, up to the nearest agent or tool."""
        for ancestor in self.ancestors(span):
            known = self.turns.setdefault(ancestor.id, [])
            for turn in turns:
                insort(known, turn)
            if ancestor.role in _BOUNDARIES:
                return


def _turn_before(span: SpanRecord, turns: list[Turn]) -> Turn | None:
    after = bisect(turns, Turn(span.start + OVERLAP_SECONDS))
    for turn in reversed(turns[max(after - MAX_DEPTH, 0) : after]):
        if turn.start < span.start:
            return turn
    return None
