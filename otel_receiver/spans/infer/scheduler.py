"""Holds everything that waits, and takes it up again when its wait is over. The reasons are in `waits`."""

from collections import deque
from collections.abc import Callable, Iterable
from operator import attrgetter

from msgspec import Struct

from otel_receiver.counts import Counts
from otel_receiver.spans.errors import log_error
from otel_receiver.spans.infer.waits import Delay, UntilBatchEnds, UntilSpanArrives, Wait
from otel_receiver.spans.records import SpanRecord
from otel_receiver.spans.tree import Tree

DELAY_SECONDS = 1.75
"""With a tick every quarter of a second, no delay is longer than two seconds."""
MAX_WAITING_SPANS = 35_000
"""A delay is no longer than it takes this many more spans to arrive. In a file, that is all that it is."""
MAX_JOBS_FOR_ONE_SPAN = 512
_RELEASED_TOGETHER = 2_000

Action = Callable[[SpanRecord], None]


class _Job(Struct, gc=False):
    reason: Wait
    action: Action
    span: SpanRecord
    time: float
    """Event time. Jobs that are released together run in this order."""
    due: float = 0.0
    position: int = 0


class Scheduler:
    def __init__(self, counts: Counts, *, live: bool) -> None:
        self._counts = counts
        self._live = live
        self._now = 0.0
        self._position = 0
        self._after_batch: list[_Job] = []
        self._delayed: deque[_Job] = deque()
        self._awaiting: dict[Tree, dict[str, list[_Job]]] = {}

    def move_on(self, now: float, spans: int = 0) -> None:
        """Both clocks: the time, and the number of spans that have arrived."""
        self._now = now
        self._position += spans

    def run_now(self, action: Action, span: SpanRecord) -> bool:
        """False if it raised an exception, which must not take down the other spans."""
        try:
            action(span)
        except Exception:  # noqa: BLE001
            self._counts.errors += 1
            log_error(span.dialect, self._counts.errors)
            return False
        return True

    def wait(self, reason: Delay | UntilBatchEnds, action: Action, span: SpanRecord, time: float) -> None:
        job = _Job(reason, action, span, time)
        self._counts.waiting += reason.holds_span
        if type(reason) is Delay:
            self._delay(job)
        elif self._live:
            self._after_batch.append(job)

    def wait_longer(self, reason: Delay, action: Action, span: SpanRecord) -> None:
        """From the job that held the span, which is about to count it as mapped."""
        self._counts.mapped -= reason.holds_span
        self.wait(reason, action, span, span.start)

    def wait_for_span(
        self, reason: UntilSpanArrives, action: Action, span: SpanRecord, tree: Tree, awaited: str
    ) -> bool:
        """False if the awaited span can no longer come."""
        if tree.closed:
            return False
        jobs = self._awaiting.setdefault(tree, {}).setdefault(awaited, [])
        if len(jobs) < MAX_JOBS_FOR_ONE_SPAN:
            jobs.append(_Job(reason, action, span, span.start))
        else:
            self._counts.evicted += 1
        return True

    def spans_arrived(self, tree: Tree, spans: Iterable[SpanRecord]) -> None:
        if awaiting := self._awaiting.get(tree):
            for span in spans:
                for job in awaiting.pop(span.id, ()):
                    self._delay(job)

    def give_up_on_span(self, tree: Tree, awaited: str) -> None:
        self._run(self._awaiting.get(tree, {}).pop(awaited, ()))

    def give_up_on_tree(self, tree: Tree) -> None:
        for jobs in self._awaiting.pop(tree, {}).values():
            self._run(jobs)

    def trim(self, tree: Tree) -> None:
        """Drop the jobs that await spans for which the tree no longer has a place."""
        if awaiting := self._awaiting.get(tree):
            self._counts.evicted += sum(len(jobs) for id, jobs in awaiting.items() if id not in tree.spans)
            self._awaiting[tree] = tree.kept(awaiting)

    def is_due(self, now: float) -> bool:
        return self._live and bool(self._delayed) and self._delayed[0].due <= now

    def release(self) -> None:
        """Run the jobs whose wait is over."""
        after_batch, self._after_batch = self._after_batch, []
        self._run(sorted(after_batch, key=_by_time))
        delayed, now, due = self._delayed, self._now, []
        oldest = self._position - MAX_WAITING_SPANS
        if not self._live and delayed and delayed[0].position < oldest:
            oldest += _RELEASED_TOGETHER
        while delayed and (delayed[0].position < oldest or (self._live and delayed[0].due <= now)):
            due.append(delayed.popleft())
        if self._live:
            self._counts.hurried += sum(job.reason.holds_span for job in due if job.due > now)
        self._run(sorted(due, key=_by_time))

    def release_all(self) -> None:
        """End every delay, and those that this leads to."""
        while self._delayed:
            due, self._delayed = self._delayed, deque()
            self._run(sorted(due, key=_by_time))

    def _delay(self, job: _Job) -> None:
        job.due, job.position = self._now + DELAY_SECONDS, self._position
        self._delayed.append(job)

    def _run(self, jobs: Iterable[_Job]) -> None:
        counts = self._counts
        for job in jobs:
            done = self.run_now(job.action, job.span)
            if job.reason.holds_span:
                counts.waiting -= 1
                if done:
                    counts.mapped += 1
                else:
                    counts.dropped += 1


_by_time = attrgetter("time")
