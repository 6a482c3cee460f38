"""Keeps the delegations that spans state, so that the target's turn does not report one again, nor the reverse."""

from bisect import bisect, insort
from collections.abc import Iterable

from msgspec import Struct

from otel_receiver.counts import Counts
from otel_receiver.dialects.model import TOOL
from otel_receiver.dialects.tool_names import agent_key
from otel_receiver.spans.records import SpanRecord, Target
from otel_receiver.spans.tree import OVERLAP_SECONDS, Tree

MAX_STATEMENTS = 16_384
_LOOK_BACK = 8


class Statement(Struct, frozen=True, order=True, gc=False):
    start: float
    key: str = ""
    """`agent_key` of the target."""
    target: str = ""
    span: str = ""


class StatementList(Struct, gc=False):
    """Stated delegations whose target's turn has not been seen, in the order in which they began."""

    _statements: list[Statement] = []

    def add(self, statement: Statement) -> None:
        insort(self._statements, statement)

    def take(self, agent: str, time: float) -> Statement | None:
        """Remove and return the last delegation to an agent that began by `time`."""
        if statements := self._statements:
            after, key = bisect(statements, Statement(time + OVERLAP_SECONDS)), agent_key(agent)
            for index in reversed(range(max(after - _LOOK_BACK, 0), after)):
                if statements[index].key == key:
                    return statements.pop(index)
        return None

    def last_target(self, time: float) -> str:
        after = bisect(self._statements, Statement(time))
        return self._statements[after - 1].target if after else ""

    def keep_last(self, most: int) -> int:
        """Says how many it dropped."""
        excess = max(len(self._statements) - most, 0)
        del self._statements[:excess]
        return excess


class Statements(Struct, gc=False):
    _tree: Tree
    _counts: Counts
    handoffs: StatementList
    _calls: StatementList
    _withdrawn: dict[str, None] = {}
    """Spans whose target does not hold."""
    _late: dict[str, None] = {}
    _inferred: tuple[float, str] = (0.0, "")
    """The time and the target's `agent_key` of the latest inferred delegation."""

    def add(self, spans: Iterable[SpanRecord]) -> None:
        for span in spans:
            if span.target is not None:
                self._state(span, span.target)
            if span.is_turn and span.start < span.end <= self._inferred[0] + OVERLAP_SECONDS:
                self._counts.late += 1

    def target_of(self, span: SpanRecord) -> Target | None:
        return None if span.id in self._withdrawn else span.target

    def note_inferred(self, turn: SpanRecord) -> None:
        self._inferred = max(self._inferred, (turn.start, agent_key(turn.agent)))

    def is_late(self, span: SpanRecord) -> bool:
        """Whether the order of turns had told of its handoff already."""
        return span.id in self._late

    def withdraw(self, span: SpanRecord, target: Target) -> None:
        """For a tool that only sounded like a handoff."""
        self._withdrawn[span.id] = None
        self.handoffs.take(target.name, span.start)

    def answers_call(self, turn: SpanRecord, above: SpanRecord | None) -> bool:
        """Whether a turn is that of a stated call's callee. Its span may lie beside the call's, and even after it."""
        statement = self._calls.take(turn.agent, turn.start)
        call = statement and self._tree.spans.get(statement.span)
        return bool(call and (turn.start <= call.end or self._tree.place(call)[1] is above))

    def trim(self) -> None:
        self._withdrawn, self._late = self._tree.kept(self._withdrawn), self._tree.kept(self._late)

    def close(self) -> None:
        """Keep only what the conversation's next run can answer."""
        self.handoffs.keep_last(_LOOK_BACK)

    def _state(self, span: SpanRecord, target: Target) -> None:
        holds_agent = span.role == TOOL and span.id in self._tree.turns
        key = agent_key(target.name)
        if holds_agent and not target.explicit:  # The agent inside says better than the tool's name whom it reached.
            self._withdrawn[span.id] = None
        elif not target.call and self._inferred[0] >= span.start and self._inferred[1] == key:
            self._late[span.id] = None
            self._counts.late += 1
        elif not holds_agent:
            stated = self._calls if target.call else self.handoffs
            stated.add(Statement(span.start, key, target.name, span.id))
            self._counts.evicted += stated.keep_last(MAX_STATEMENTS)
