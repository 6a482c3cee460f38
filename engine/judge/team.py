"""What all agents of a conversation have seen between them.

A subagent that starts afresh finds everything new, and words its answer anew. Only this shows that its caller has sent
it over old ground.
"""

from msgspec import Struct, field

from engine.bounded_map import make_room
from engine.content import digest_name
from engine.judge.comparison import MUCH_THE_SAME, Comparison
from engine.judge.memory import EXCHANGE, OUTCOME, VARIETY, Memory
from engine.steps import SUBSTANTIAL_BYTES, Content

REMEMBERED_AGENTS = 256


class Team(Struct, gc=False):
    memory: Memory = field(default_factory=Memory)
    tallies: dict[str, tuple[int, int]] = {}
    """For each agent, its calls since it last answered, and how many of them brought nothing new to the team."""

    def add(self, agent: str, call: Comparison, content: Content, number: int) -> None:
        self.memory.call = number
        is_old = self.memory.last_seen(digest_name(call.callee) ^ content.arguments ^ content.result_shape << OUTCOME)
        # A substantial result is old however it was asked for, unless it is a receipt.
        if content.gist and content.result_size >= SUBSTANTIAL_BYTES and not call.is_receipt:
            is_old |= self.memory.share_seen(content.gist, "result") > MUCH_THE_SAME
        calls, old = self.tallies.pop(agent, (0, 0))
        make_room(self.tallies, REMEMBERED_AGENTS)
        self.tallies[agent] = calls + 1, old + (is_old > 0 or not call.is_work)

    def add_call(self, caller: str, callee: str) -> None:
        self.memory.last_seen(_edge(caller, callee))

    def is_bounced(self, caller: str, callee: str, content: Content) -> bool:
        """Two agents that call each other, and get one answer to every task, pass the work back and forth."""
        same_answer = self.memory.last_seen(digest_name(callee) ^ content.result << VARIETY) > 0
        return same_answer and _edge(callee, caller) in self.memory.seen

    def take_share_seen(self, agent: str) -> float | None:
        """Of the work behind its answer. None if it made no calls."""
        calls, old = self.tallies.pop(agent, (0, 0))
        return old / calls if calls else None

    def estimate_size(self) -> int:
        return self.memory.estimate_size() + 250 * len(self.tallies)


def _edge(caller: str, callee: str) -> int:
    return digest_name(caller) ^ digest_name(callee) << EXCHANGE
