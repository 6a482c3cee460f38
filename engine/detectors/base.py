"""What a detector can look at. It only says what it sees: the life cycle fires, escalates and resolves."""

from engine.findings import Finding, Key
from engine.judge.judge import Judgement
from engine.rules import RuleBook, Rules
from engine.state.conversation import Conversation
from engine.state.graph import Edge, Graph
from engine.state.ledger import Ledger
from engine.state.timers import Timers
from engine.steps import Delegation, ModelCall, Return, RunEnd, ToolCall, UserTurn


class Detector:
    """Override the hooks that you need; the others cost nothing. Memory goes in a `DetectorState` on a scope."""

    def __init__(self, timers: Timers, ledger: Ledger, rules: RuleBook) -> None:
        self.wake_at = timers.wake_at
        """Takes a conversation's key and a time, and has `on_timer` and `on_graph_timer` called then or sooner."""
        self.count_eviction = ledger.count_eviction
        self.budgets = ledger.budgets
        self.rules_of = rules.of
        """Takes a service and an agent. A timer comes with the service's rules, since it has no agent."""

    def on_model_call(self, step: ModelCall, conversation: Conversation, rules: Rules) -> Finding | None:
        """The call is in the conversation's account."""

    def on_tool_call(self, step: ToolCall, conversation: Conversation, rules: Rules) -> Finding | None:
        """The call has been judged for progress."""

    def on_delegation(self, step: Delegation | Return, conversation: Conversation, rules: Rules) -> Finding | None:
        """Any handoff, call or return, but only while the conversation has a state that it could bring up to date."""

    def on_agent_call(self, step: Delegation | Return, conversation: Conversation, rules: Rules) -> Finding | None:
        """A call to another agent has begun or returned."""

    def on_judgement(self, judgement: Judgement, conversation: Conversation, rules: Rules) -> Finding | None:
        """The judge has found that a call shows its agent to be stuck, or that it drew an error."""

    def on_boundary(self, step: UserTurn | RunEnd, conversation: Conversation, rules: Rules) -> Finding | None:
        """A person has spoken, or a run has ended."""

    def on_edge(self, edge: Edge, graph: Graph, conversation: Conversation, rules: Rules) -> Finding | None:
        """The edge has been used once more, in the graph of the stretch or in that of the turn."""

    def on_timer(self, now: float, conversation: Conversation, rules: Rules) -> Finding | None:
        """Any detector may have asked for this, so it has to check whether its own time has come."""

    def on_graph_timer(self, graph: Graph, conversation: Conversation, rules: Rules) -> list[Finding]:
        """The same for each of the conversation's graphs. It also comes when the input ends."""
        return []

    def on_resolved(self, key: Key, conversation: Conversation, rules: Rules) -> Finding | None:
        """An alert, of any detector, has gone quiet."""
