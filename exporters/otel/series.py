"""One metric's values, under a cap on the number of series."""

from itertools import product

from msgspec import Struct

from engine.steps import clip
from engine.views import OTHER
from exporters.otel.catalogue import MAX_SERIES, SERIES_IDLE_SECONDS, Metric
from exporters.text import printable

Labels = tuple[str, ...]


class Exemplar(Struct, frozen=True, gc=False):
    trace_id: int
    span_id: int
    time: float
    value: float


class Point(Struct, gc=False):
    began: float
    changed: float
    value: float = 0
    exemplar: Exemplar | None = None


class Series:
    """Past the cap, names from outside become "(other)". Fixed labels keep their values, so rules still match."""

    def __init__(self, metric: Metric, now: float) -> None:
        self.metric = metric
        fixed = product(*(label.values or (OTHER,) for label in metric.labels))
        self.points: dict[Labels, Point] = {labels: Point(now, now) for labels in fixed}
        self.evicted = 0
        self._fixed = len(self.points)

    def add(self, labels: Labels, amount: float, now: float) -> Point:
        point = self.points.get(labels) or self._admit(labels, now)
        point.value += amount
        point.changed = now
        return point

    def make_room(self, now: float) -> None:
        if len(self.points) - self._fixed >= MAX_SERIES:
            for labels, point in list(self.points.items())[self._fixed :]:
                if now - point.changed > SERIES_IDLE_SECONDS:
                    del self.points[labels]
                    self.evicted += 1

    def zero(self) -> None:
        for point in self.points.values():
            point.value = 0

    def _admit(self, labels: Labels, now: float) -> Point:
        labels = tuple(clip(printable(value)) for value in labels)
        if labels not in self.points and len(self.points) - self._fixed >= MAX_SERIES:
            pairs = zip(self.metric.labels, labels, strict=True)
            labels = tuple(value if label.values else OTHER for label, value in pairs)
        return self.points.setdefault(labels, Point(now, now))
