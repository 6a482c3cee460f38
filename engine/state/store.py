"""Finds conversations, holds them within a memory budget, and keeps those that have an incident."""

from collections.abc import Callable

from engine.alerting.incident import WHOLE_INCIDENTS, Incident
from engine.bounded_map import BoundedMap
from engine.conversation_ids import is_plainly_unique
from engine.state.conversation import BASE_BYTES, Conversation, Group, Subject
from engine.state.ledger import Ledger
from engine.state.timers import Timers
from engine.steps import DEFAULT_CONVERSATION

TRACES_PER_CONVERSATION = 64
MAX_OTHER_SERVICES = 64
MAX_PASSED_OVER = 30
"""How often a conversation that may be starting to loop is spared when room is needed."""


class Store:
    def __init__(self, ledger: Ledger) -> None:
        self.subjects: dict[str, Subject] = {}
        """By key: those that are open, and those that have an incident."""
        self.open: BoundedMap[str, Subject] = BoundedMap(0, self._evicted, spare=self._spare)
        """Least recently heard from first, and weighed in bytes."""
        self.incidents: dict[tuple[str, int], Incident] = {}
        """By subject and number, oldest first."""
        self.timers = Timers()
        self.before_change: Callable[[Subject], None] | None = None
        """Set while a checkpoint is written, so that it can show the moment at which it began."""
        self._conversations: dict[str, dict[str, Conversation]] = {}
        """By id and service."""
        self._groups: dict[str, Group] = {}
        self._by_trace: dict[str, Conversation] = {}
        self._newest: Conversation | None = None
        """The last in `open`, if it is a conversation. Most steps are of the same one as the step before."""
        self._ledger = ledger

    def set_capacity(self, size: int) -> None:
        self.open.capacity, self._newest = size, None

    def find(self, id: str, service: str | None = None) -> list[Subject]:
        """All that go by this id, or by this trace id. The service tells apart those that share an id by chance."""
        by_service = self._conversations.get(id, {})
        found: list[Subject] = list({each.key: each for each in by_service.values()}.values())
        if service is not None and not is_plainly_unique(id):
            found = [each for each in found if each is by_service.get(service) or not each.service]
        if group := self._groups.get(id):
            found.append(group)
        return found or ([self._by_trace[id]] if id in self._by_trace else [])

    def conversation(self, id: str, service: str) -> Conversation | None:
        by_service = self._conversations.get(id)
        return by_service.get(service) if by_service else None

    def edit(self, subject: Subject) -> None:
        """Call before any change to a subject that did not come from `enter` or `enter_group`."""
        if self.before_change:
            self.before_change(subject)

    def enter(self, id: str, service: str, trace: str, time: float, now: float) -> Conversation:
        """The conversation for a step, new if need be."""
        conversation = self._newest
        if (
            conversation is None
            or conversation.id != id
            or conversation.service != service
            or conversation.trace != trace != ""
        ):
            conversation = self._lookup(id, service, trace) or self._start(id, service, time, now)
            key = conversation.key
            self.open.put(key, conversation, None if key in self.open else BASE_BYTES)
            self._newest = conversation
        if self.before_change:
            self.before_change(conversation)
        conversation.heard, conversation.passed_over = now, 0
        if trace and trace != conversation.trace:
            self._add_trace(conversation, trace)
        return conversation

    def enter_group(self, id: str, service: str, now: float) -> Group:
        group = self._groups.get(id)
        if group is None:
            self.add(group := Group(self._new_key(id, service), id, service, now, now, now))
        self.edit(group)
        group.heard, group.time, group.passed_over = now, now, 0
        self.open.put(group.key, group, BASE_BYTES)
        self._newest = None
        return group

    def add(self, subject: Subject) -> None:
        self.subjects[subject.key] = subject
        if isinstance(subject, Group):
            self._groups[subject.id] = subject
        elif isinstance(subject, Conversation):
            by_service = self._conversations.setdefault(subject.id, {})
            for service in (subject.service, *subject.other_services):
                by_service[service] = subject
            for trace in subject.traces:
                self._by_trace[trace] = subject

    def resize(self, subject: Conversation) -> None:
        if subject.work.judge.forgotten:
            self._ledger.count_eviction("agents", subject.work.judge.forgotten)
            subject.work.judge.forgotten = 0
        if subject.key in self.open:
            self.open.put(subject.key, subject, subject.estimate_size())
            self._newest = subject

    def expire(self, heard_before: float, most: int) -> bool:
        """Returns whether any conversation had been idle for that long."""
        idle = self.open.discard_oldest(lambda subject: subject.heard < heard_before, most)
        for subject in idle:
            self._close(subject)
        return bool(idle)

    def remove_incident(self, incident: Incident) -> None:
        subject = self.subjects[incident.subject]
        self.edit(subject)
        del self.incidents[incident.subject, incident.number]
        subject.incidents.remove(incident)
        if not subject.incidents and subject.key not in self.open:
            self._drop(subject)

    def _lookup(self, id: str, service: str, trace: str) -> Conversation | None:
        """The service's own conversation with this id, or another service's if the two plainly mean the same one."""
        by_service = self._conversations.get(id)
        if by_service is None:
            return None
        own = by_service.get(service)
        if own and own.trace == trace:
            return own
        of_trace = self._by_trace.get(trace)
        if of_trace and of_trace.id == id:
            return of_trace if own else self._join(of_trace, service)
        if own:
            return own
        first = next(iter(by_service.values()))
        # One that was stopped before its first step has no service yet.
        return self._join(first, service) if not first.service or id == trace or is_plainly_unique(id) else None

    def _join(self, conversation: Conversation, service: str) -> Conversation:
        by_service = self._conversations[conversation.id]
        self.edit(conversation)
        if not conversation.service:
            by_service.pop("")
            conversation.service, by_service[service] = service, conversation
        elif len(conversation.other_services) < MAX_OTHER_SERVICES:
            conversation.other_services += (service,)
            by_service[service] = conversation
        return conversation

    def _start(self, id: str, service: str, time: float, now: float) -> Conversation:
        self.add(conversation := Conversation(self._new_key(id, service), id, service, time, time, now))
        return conversation

    def _new_key(self, id: str, service: str) -> str:
        key = id
        while key in self.subjects:
            key += f"@{service}"
        return key

    def _add_trace(self, conversation: Conversation, trace: str) -> None:
        conversation.trace = trace
        holder = self._by_trace.get(trace)
        if trace == conversation.id or holder is conversation:
            return
        if holder:
            self.edit(holder)
            holder.traces.remove(trace)
        conversation.traces.append(trace)
        self._by_trace[trace] = conversation
        if len(conversation.traces) > TRACES_PER_CONVERSATION:
            del self._by_trace[conversation.traces.pop(0)]

    def _spare(self, subject: Subject) -> bool:
        if subject.passed_over >= MAX_PASSED_OVER or not (
            subject.id == DEFAULT_CONVERSATION or subject.may_be_looping()
        ):
            return False
        self.edit(subject)
        subject.passed_over += 1
        return True

    def _evicted(self, _: str, subject: Subject) -> None:
        self._ledger.count_eviction("conversations")
        self._close(subject)

    def _close(self, subject: Subject) -> None:
        self.edit(subject)
        self._newest = None
        if subject.incidents:
            subject.forget()
            for incident in subject.incidents[-WHOLE_INCIDENTS:]:
                self._ledger.count_eviction("alerts", incident.keep_worst_alerts())
        else:
            self._drop(subject)

    def _drop(self, subject: Subject) -> None:
        del self.subjects[subject.key]
        self.timers.cancel(subject.key)
        if isinstance(subject, Conversation):
            by_service = self._conversations[subject.id]
            for service in (subject.service, *subject.other_services):
                del by_service[service]
            if not by_service:
                del self._conversations[subject.id]
            for trace in subject.traces:
                del self._by_trace[trace]
        else:
            del self._groups[subject.id]
