"""budget_exceeded: a conversation, an agent in it, or a service passed what the user allows it."""

from engine.detectors.base import Detector
from engine.findings import CRITICAL, Finding, Trigger
from engine.rules import Rules
from engine.spend import weight
from engine.state.conversation import Conversation, Group
from engine.state.ledger import MAX_AGENTS_PER_CONVERSATION
from engine.state.scope import DetectorState
from engine.steps import ModelCall

SECONDS_PER_DAY = 86_400


def _triggers(scope: str, subject: str) -> tuple[Trigger, Trigger]:
    budget = "budget" if scope == "conversation" else f"{scope}_budget"
    return (
        Trigger(
            "budget_exceeded",
            f"{scope}_usd",
            subject + " spent ${count} (budget ${limit})",
            stuck=False,
            thresholds=(f"{budget}_usd",),
        ),
        Trigger(
            "budget_exceeded",
            f"{scope}_tokens",
            subject + " used {count} tokens (budget {limit})",
            stuck=False,
            thresholds=(f"{budget}_tokens",),
        ),
    )


CONVERSATION = _triggers("conversation", "The conversation")
AGENT = _triggers("agent", "{agent}")
SERVICE = _triggers("service", "Today the service")


class BudgetUse(DetectorState):
    """What has been spent of a budget since the last resume."""

    kept_when_idle = True

    usd: float = 0.0
    tokens: int = 0
    day: int = 0
    """For a budget that lasts a day."""


class AgentBudgets(DetectorState):
    used: dict[str, BudgetUse] = {}

    def names(self) -> int:
        return len(self.used)


class Budget(Detector):
    def on_model_call(self, step: ModelCall, conversation: Conversation, rules: Rules) -> Finding | None:
        own = of_agent = None
        if rules.budget_usd or rules.budget_tokens:
            own = _charge(conversation.state(BudgetUse), step, CONVERSATION, (), rules.budget_usd, rules.budget_tokens)
        if rules.agent_budget_usd or rules.agent_budget_tokens:
            used = conversation.state(AgentBudgets).used
            if step.agent in used or len(used) < MAX_AGENTS_PER_CONVERSATION:
                use = used.setdefault(step.agent, BudgetUse())
                of_agent = _charge(use, step, AGENT, (step.agent,), rules.agent_budget_usd, rules.agent_budget_tokens)
        return own or of_agent


def charge_service(step: ModelCall, service: Group, rules: Rules) -> Finding | None:
    day = int(service.heard // SECONDS_PER_DAY)
    if service.state(BudgetUse).day != day:
        service.states[BudgetUse] = BudgetUse(day=day)
    return _charge(service.state(BudgetUse), step, SERVICE, (), rules.service_budget_usd, rules.service_budget_tokens)


def _charge(
    use: BudgetUse,
    step: ModelCall,
    triggers: tuple[Trigger, Trigger],
    names: tuple[str, ...],
    usd: float | None,
    tokens: int | None,
) -> Finding | None:
    use.usd += weight(step)
    use.tokens += step.input_tokens + step.output_tokens
    for trigger, amount, budget in zip(triggers, (use.usd, use.tokens), (usd, tokens), strict=True):
        if budget and amount > budget:
            return Finding(trigger, ("budget_exceeded", *names), CRITICAL, (step.agent,), amount, budget, budget)
    return None
