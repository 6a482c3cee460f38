"""budget_exceeded: a conversation, or an agent in it, passed what the user allows it."""

from engine.budgets.sheet import CONVERSATION, Count, Tally
from engine.detectors.base import Detector
from engine.findings import CRITICAL, Finding, Trigger
from engine.rules import Rules
from engine.state.conversation import Conversation
from engine.steps import ModelCall, RunEnd

Triggers = tuple[Trigger, Trigger]
"""For dollars and for tokens."""


def triggers_for(scope: str, subject: str, setting: str, of: str = "") -> Triggers:
    """`of` follows the name of the setting, as `Rules.threshold` takes it."""
    usd, tokens = (
        Trigger("budget_exceeded", f"{scope}_{unit}", subject + words, False, thresholds=(f"{setting}_{unit}{of}",))
        for unit, words in (
            ("usd", " spent ${count} (budget ${limit})"),
            ("tokens", " used {count} tokens (budget {limit})"),
        )
    )
    return usd, tokens


OF_CONVERSATION = triggers_for("conversation", "The conversation", "budget")
OF_AGENT = triggers_for("agent", "{agent}", "agent_budget")


class Budget(Detector):
    def on_model_call(self, step: ModelCall, conversation: Conversation, rules: Rules) -> Finding | None:
        book = self.budgets
        if book.scopes is None or not book.scopes.conversations:
            return None
        sheet = book.sheet((0, CONVERSATION, conversation.id))
        tally = sheet.tally(conversation.service, conversation.other_services, conversation.trace)
        of_agent = sheet.charge(tally, step) if tally else None
        book.save(sheet, conversation.heard)
        if of_agent is None:
            self.count_eviction("budgets")
        return _judge(tally, of_agent, step, rules) if tally else None

    def take_over_run(self, step: RunEnd, conversation: Conversation) -> list[tuple[Finding, Rules]]:
        """Moves what a run spent before it was named, so that it counts once. Each agent is judged by its own rules."""
        book = self.budgets
        if book.scopes is None or not book.scopes.conversations:
            return []
        earlier = book.sheet((0, CONVERSATION, step.earlier_id))
        if not earlier.tallies:
            return []
        sheet = book.sheet((0, CONVERSATION, conversation.id))
        tally = sheet.tally(conversation.service, conversation.other_services, conversation.trace)
        agents: list[str] = []
        for spent in earlier.tallies.values():
            agents += spent.agents
            self.count_eviction("budgets", sheet.take_over(tally, spent) if tally else 1)
            earlier.clear(spent)
        book.save(earlier, conversation.heard)
        book.save(sheet, conversation.heard)
        found = []
        for agent in agents:
            call, rules = ModelCall(step.time, step.service, conversation.id, agent), self.rules_of(step.service, agent)
            if tally and (finding := _judge(tally, tally.agents.get(agent), call, rules)):
                found.append((finding, rules))
        return found


def _judge(tally: Tally, of_agent: Count | None, step: ModelCall, rules: Rules) -> Finding | None:
    if over := excess(tally.count, rules.budget_usd, rules.budget_tokens):
        return finding_of(over, OF_CONVERSATION, step)
    if of_agent and (over := excess(of_agent, rules.agent_budget_usd, rules.agent_budget_tokens)):
        return finding_of(over, OF_AGENT, step, step.agent)
    return None


def excess(count: Count, usd: float | None, tokens: float | None) -> tuple[int, float, float] | None:
    """The index of the unit whose budget has been passed, the count in it, and that budget."""
    if usd and count[0] > usd:
        return 0, count[0], usd
    return (1, count[1], tokens) if tokens and count[1] > tokens else None


def finding_of(over: tuple[int, float, float], triggers: Triggers, step: ModelCall, *names: str) -> Finding:
    unit, count, budget = over
    return Finding(triggers[unit], ("budget_exceeded", *names), CRITICAL, (step.agent,), count, budget, budget)
