"""The second stage: puts each record into the tree of its trace, once, within bounded memory."""

from collections import defaultdict

from msgspec import Struct
from msgspec.structs import replace

from engine.bounded_map import BoundedMap
from otel_receiver.counts import Counts
from otel_receiver.dialects.model import WRAPPER
from otel_receiver.spans.records import PlainSpans, SpanBatch, SpanRecord
from otel_receiver.spans.tiered_map import FINISHED, TieredMap, tier_of
from otel_receiver.spans.tree import Outline, Tree

MAX_SPANS = 130_000
"""In all trees together. A tree itself, with its rules, weighs as much as `TREE_WEIGHT` spans."""
TREE_WEIGHT = 10
MAX_PLAIN_SPANS = 50_000
MAX_FORGOTTEN_IDS = 250_000
RESEND_SECONDS = 600.0
"""Senders give up before then, so to forget the id of an older span is no loss."""
_IDS_PER_SPAN = 8
"""So many ids take the room of one span, or of one entry in a map."""


class Growth(Struct, gc=False):
    """What one batch added to one tree."""

    tree: Tree
    weight: int
    spans: list[SpanRecord] = []
    active: list[SpanRecord] = []
    """Those of them that may give steps."""
    trimmed: bool = False


class Forest:
    """Counts every span as a duplicate or as ignored, unless it may give steps."""

    def __init__(self, counts: Counts) -> None:
        self._counts = counts
        self._now = 0.0
        self._trees: TieredMap[Tree] = TieredMap(MAX_SPANS, self._evict_tree)
        self._plain: BoundedMap[str, tuple[str, PlainSpans]] = BoundedMap(MAX_PLAIN_SPANS, self._evict_plain)
        """The service and spans of traces that have nothing about agents so far."""
        self._forgotten: BoundedMap[str, tuple[float, str]] = BoundedMap(MAX_FORGOTTEN_IDS, self._evict_ids)
        """For a trace whose tree is gone, since when, and its spans' ids as one text, which takes the least room."""
        self._closed: list[Tree] = []

    def add(self, batch: SpanBatch, now: float) -> list[Growth]:
        self._now = now
        grown: dict[str, Growth] = {}
        by_trace: dict[str, list[SpanRecord]] = defaultdict(list)
        for span in batch.spans:
            by_trace[span.trace].append(span)
        for trace, records in by_trace.items():
            self._grow(self._open(trace, grown), records)
        for service, traces in batch.plain.items():
            for trace, spans in traces.items():
                if trace in grown or self._trees.get(trace) is not None or trace in self._forgotten:
                    self._grow(grown.get(trace) or self._open(trace, grown), _as_records(trace, service, spans))
                else:
                    self._set_aside(trace, service, spans)
        for growth in grown.values():
            self._put_back(growth)
        return list(grown.values())

    def has_idle(self, now: float) -> bool:
        return self._trees.has_idle(now)

    def close_idle(self, now: float) -> None:
        self._now = now
        for tree in self._trees.take_idle(now):
            self._close(tree)

    def close_all(self) -> None:
        for tree in self._trees.take_all():
            self._close(tree)

    def take_closed(self) -> list[Tree]:
        """The trees that have left the forest since the last call."""
        closed, self._closed = self._closed, []
        return closed

    def _open(self, trace: str, grown: dict[str, Growth]) -> Growth:
        """A tree is out of the map while it grows, so that nothing can evict it meanwhile."""
        tree = self._trees.take(trace)
        if tree is not None:
            growth = grown[trace] = Growth(tree, -len(tree.spans))
            return growth
        _, ids = self._forgotten.discard(trace) or (0.0, "")
        tree = Tree(trace, dict.fromkeys(ids.split()), Outline())
        growth = grown[trace] = Growth(tree, TREE_WEIGHT)
        if earlier := self._plain.discard(trace):
            growth.spans, _ = tree.add(_as_records(trace, *earlier))
        return growth

    def _grow(self, growth: Growth, spans: list[SpanRecord]) -> None:
        new, active = growth.tree.add(spans)
        growth.spans += new
        growth.active += active
        self._counts.duplicate += len(spans) - len(new)
        self._counts.ignored += len(new) - len(active)

    def _put_back(self, growth: Growth) -> None:
        tree = growth.tree
        growth.weight += len(tree.spans)
        if lost := tree.trim():
            growth.trimmed = True
            self._counts.evicted += lost
        tier = FINISHED if tree.finished else tier_of(tree.activity)
        weight = TREE_WEIGHT + len(tree.spans) + len(tree.forgotten) // _IDS_PER_SPAN
        self._trees.put(tree.id, tree, tier, weight, self._now)

    def _set_aside(self, trace: str, service: str, spans: PlainSpans) -> None:
        service, held = self._plain.get(trace) or (service, {})
        if len(held) >= MAX_PLAIN_SPANS:
            self._evict_plain(trace, (service, held))
            held = {}
        before = len(held)
        held.update(spans)
        self._counts.ignored += len(held) - before
        self._counts.duplicate += len(spans) + before - len(held)
        self._plain.put(trace, (service, held), len(held) + 1)

    def _close(self, tree: Tree) -> None:
        tree.closed = True
        self._closed.append(tree)
        ids = tree.arrived_ids()
        self._forgotten.put(tree.id, (self._now, " ".join(ids)), len(ids) + _IDS_PER_SPAN)

    def _evict_tree(self, tree: Tree) -> None:
        self._counts.evicted += not tree.finished
        self._close(tree)

    def _evict_plain(self, _: str, held: tuple[str, PlainSpans]) -> None:
        """It is a loss only if agents may yet turn up, which is unlikely once the root has come."""
        for span in reversed(held[1].values()):
            if not span.parent.strip("0"):
                return
        self._counts.evicted += 1

    def _evict_ids(self, _: str, forgotten: tuple[float, str]) -> None:
        self._counts.evicted += self._now - forgotten[0] < RESEND_SECONDS


def _as_records(trace: str, service: str, spans: PlainSpans) -> list[SpanRecord]:
    records = [
        SpanRecord(trace, id, span.parent if span.parent.strip("0") else "", WRAPPER, service, span.end, span.end)
        for id, span in spans.items()
    ]
    return [replace(record, stated=stated) if (stated := spans[record.id].stated) else record for record in records]
