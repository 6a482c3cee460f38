"""Names Claude Code's subagents in the records that do not say which one they mean."""

from engine.bounded_map import BoundedMap
from engine.steps import Delegation, Step
from otel_receiver.claude_code import UNNAMED_SUBAGENT
from otel_receiver.counts import Counts
from otel_receiver.observations.model import ClaudeRecord

MAX_SUBAGENTS = 20_000


class Subagents:
    def __init__(self, counts: Counts) -> None:
        self._types: BoundedMap[str, str] = BoundedMap(MAX_SUBAGENTS, counts.count_eviction)
        self._last_finished: BoundedMap[str, str] = BoundedMap(MAX_SUBAGENTS, counts.count_eviction)

    def named_steps(self, record: ClaudeRecord) -> list[Step]:
        if record.finished_subagent is not None:
            self._last_finished.put(record.session, record.finished_subagent)
        for step in record.steps:
            # Only model calls name a subagent's type. Its tool calls carry its id.
            if not step.agent:
                step.agent = self._types.get(record.subagent, UNNAMED_SUBAGENT)
            elif record.subagent:
                self._types.put(record.subagent, step.agent)
            if type(step) is Delegation:
                finished = self._last_finished.discard(record.session)
                step.target = step.target or finished or UNNAMED_SUBAGENT
        return record.steps
