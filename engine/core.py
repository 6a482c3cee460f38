"""The engine: steps and ticks go in, changes come out. The same inputs always give the same state."""

from collections.abc import Sequence

from engine.alerts import Alerts, Change
from engine.breaker import Breaker, trips
from engine.conversation import Conversation
from engine.detectors import stall
from engine.findings import NOTICE, Finding
from engine.inputs import Configure, Finish, Input, Steps, Stop, Tick
from engine.judge import Judge, OnFault
from engine.ledger import Bookkeeper, Ledger
from engine.rules import Limits, RuleBook, Rules
from engine.shared_incidents import SharedIncidents
from engine.steps import DEFAULT_CONVERSATION, Step
from engine.store import Store

RESIZE_EVERY = 16
FIRST_RESIZES = (2, 5, 10)


def _reraise(part: str, error: Exception) -> None:
    raise error


class Engine:
    def __init__(
        self, rules: RuleBook, limits: Limits, on_fault: OnFault = _reraise, ledger: Ledger | None = None
    ) -> None:
        self.rules = rules
        self.ledger = ledger or Ledger()
        self.books = Bookkeeper(self.ledger, limits)
        self.store = Store(self.ledger, limits)
        self._alerts = Alerts(self.store, self.books)
        self.breaker = Breaker(self.store, self._alerts, self.ledger)
        self._shared = SharedIncidents(self.store, self.books, rules, self._report)
        self._judge = Judge(self.store, self.books, self._shared, self.breaker, self._report, on_fault)
        self._on_fault = on_fault

    def apply(self, input: Input) -> bool:
        """Returns whether anything may have changed, which is when a replay needs this input."""
        match input:
            case Steps():
                self.observe(input.steps, input.now)
            case Tick():
                return self.advance(input.now, expire=input.expire)
            case Stop(id=str(id)):
                (self.stop if input.stopped else self.resume)(id, input.now)
            case Stop():
                self.breaker.pause(input.stopped, input.now)
            case Configure():
                self.configure(input.configuration.rule_book(), input.configuration.limits)
            case Finish():
                self.observe(input.steps, input.now)
                self.finish(input.now)
        return True

    def configure(self, rules: RuleBook, limits: Limits) -> None:
        self.rules = self._shared.rules = rules
        self.books.limits = self.store.limits = limits

    def observe(self, steps: Sequence[Step], now: float) -> None:
        store, book, breaker, handlers = self.store, self.rules, self.breaker, self._judge.handlers
        self.ledger.steps += len(steps)
        for step in steps:
            conversation = store.enter(step.conversation, step.service, step.time, now)
            rules = book.general if book.uniform else book.of(step.service, step.agent)
            conversation.heard, conversation.reprieves, conversation.ended = now, 0, False
            if step.trace:
                conversation.span = step.span
                if step.trace != conversation.trace:
                    store.add_trace(conversation, step.trace)
            # A clock that runs ahead must not make every later step look old.
            if conversation.time < step.time or conversation.time > now:
                conversation.time = step.time if step.time < now else now
            try:
                handlers[type(step)](step, conversation, now, rules)
            except Exception as error:  # noqa: BLE001 - one step must not cost the others
                self._on_fault("engine", error)
            if conversation.trip or conversation.stopped_by or breaker.paused:
                breaker.heard_from(conversation, step, now, rules)
            conversation.steps = count = conversation.steps + 1
            if not count % RESIZE_EVERY or (count < RESIZE_EVERY and count in FIRST_RESIZES):
                store.resize(conversation)

    def advance(self, now: float, *, expire: bool = True) -> bool:
        """Let time pass. Returns whether anything may have changed, which is when a replay needs this tick."""
        due = self.store.take_due(now)
        for conversation in due:
            rules = self.rules.of(conversation.service, conversation.awaited_by)
            self._judge.sweep(conversation, now, rules)
            if finding := stall.detect(conversation, now, rules):
                self._report(conversation, finding, now, rules)
                self.store.wake_at(conversation, now + rules.resolve_after / 2)
            elif conversation.awaited:
                self.store.wake_at(conversation, conversation.heard + rules.stall_after)
            self._alerts.resolve_quiet(conversation, now, rules)
        expired = expire and self.store.expire(now - self.rules.general.forget_after)
        return self._shared.advance(now) or expired or bool(due)

    def finish(self, now: float) -> None:
        """Do the searches that were put off, since no more input will come."""
        for conversation in list(self.store.open.values()):
            self._judge.sweep(conversation, now, self.rules.of(conversation.service))
        while self.ledger.lockstep.unchecked:
            self._shared.advance(now)

    def stop(self, id: str, now: float) -> None:
        if id == DEFAULT_CONVERSATION:
            self.store.enter(id, "", now, now)
        if conversation := self.store.edit(id):
            self.breaker.trip(conversation, None, now, self.rules.of(conversation.service))

    def resume(self, id: str, now: float) -> None:
        if conversation := self.store.edit(id):
            self.breaker.resume(conversation, now, self.rules.of(conversation.service))

    def take_changes(self) -> Sequence[Change]:
        changes = self._alerts.changes
        if not changes:
            return ()
        self._alerts.changes = []
        return changes

    def _report(self, conversation: Conversation, finding: Finding, now: float, rules: Rules) -> None:
        alert = self._alerts.report(conversation, finding, now, rules)
        may_trip = rules.prevent_cyclic_delegation or rules.prevent
        if may_trip and alert and finding.severity > NOTICE and not conversation.trip and trips(finding, rules):
            self.breaker.trip(conversation, alert, now, rules)
