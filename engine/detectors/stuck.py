"""redundant_work and cascade_failure: the judge's score says that an agent is stuck, and its signs say how."""

from collections import Counter

from msgspec.structs import replace

from engine.content.problems import EMPTY, OTHER
from engine.detectors.base import Detector
from engine.findings import CRITICAL, WARNING, Finding, Trigger, grade
from engine.judge.judge import Judgement
from engine.judge.score import MIDDLE, Graded, shares_of
from engine.judge.signs import SIGNS, Sign
from engine.rules import Rules
from engine.state.conversation import Conversation

ERROR_LIMIT = Trigger(
    "cascade_failure",
    "error_limit",
    "{agent} got the same error {count} times from {tools}",
    outlasts_progress=True,
    advice="Fix what the tool depends on, and limit how often the agent may try again.",
    thresholds=("same_error_limit",),
)

SHOWN_SHARE = 0.1
"""Of the score. A sign with less is left out of the evidence."""
PATIENCE_BESIDE_WORK = 10
"""A stop would end the others' work too, and the agent may be waiting for them."""


class Stuck(Detector):
    def on_judgement(self, judgement: Judgement, conversation: Conversation, rules: Rules) -> Finding | None:
        agent = judgement.instance.agent
        if judgement.stuck:
            return _by_score(agent, judgement, rules)
        call, limit = judgement.call, rules.same_error_limit
        if call.errors < limit:
            return None
        trigger = replace(ERROR_LIMIT, summary=ERROR_LIMIT.summary + _named(call.problem))
        severity = grade(call.errors, limit, 2 * limit)
        return Finding(
            trigger, ("cascade_failure",), severity, (agent,), call.errors, limit, 2 * limit, tools=(call.callee,)
        )


def _by_score(agent: str, judgement: Judgement, rules: Rules) -> Finding:
    instance = judgement.instance
    recent, score, count = instance.recent[-MIDDLE:], instance.score, instance.stale_calls
    shares = shares_of(instance.recent)
    showing = {
        sign.name: [call for call in recent if call.signs.get(sign.name, 0) >= 0.5]
        for sign in SIGNS
        if sign.name in shares
    }
    signs = [sign for sign in SIGNS if showing.get(sign.name)] or [sign for sign in SIGNS if sign.name in shares]
    most = max(len(showing[sign.name]) for sign in signs)
    lead = next(sign for sign in signs if 2 * len(showing[sign.name]) >= most)
    others = sorted(
        (sign for sign in signs if sign is not lead and shares[sign.name] >= SHOWN_SHARE * score),
        key=lambda sign: -shares[sign.name],
    )
    evidence = tuple(_sentence(sign, showing[sign.name], len(recent)) for sign in (lead, *others))
    tools = tuple(call.callee for call in showing[lead.name] if call.callee)
    trigger = Trigger(
        lead.failure_class,
        lead.name,
        "{agent}: " + evidence[0] + (" ({tools})" if tools else ""),
        advice=lead.advice,
    )
    firm = score - sum(shares[sign.name] for sign in SIGNS if sign.by_size and sign.name in shares)
    critical_at = rules.critical_threshold * (PATIENCE_BESIDE_WORK if judgement.others_work else 1)
    is_sure = firm >= rules.stop_score and not judgement.others_work
    severity = CRITICAL if is_sure or (firm >= rules.stuck_score and count >= critical_at) else WARNING
    return Finding(
        trigger,
        (lead.failure_class,),
        severity,
        (agent,),
        count,
        min(count, MIDDLE),
        critical_at,
        tools=tools,
        evidence=evidence,
        score=round(score, 2),
    )


def _sentence(sign: Sign, showing: list[Graded], calls: int) -> str:
    problems = Counter(call.problem for call in showing if sign.failure_class == "cascade_failure")
    problem, times = problems.most_common(1)[0] if problems else ("", 0)
    return f"{len(showing)} of the last {calls} calls {sign.says}{_named(problem) if times == len(showing) else ''}"


def _named(problem: str) -> str:
    return "" if problem in ("", OTHER, EMPTY) else f": {problem}"
