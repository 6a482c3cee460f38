"""How far changed settings still back a finding that was made under the old ones."""

from engine.findings import CRITICAL, NOTICE, Finding, grade
from engine.judge.tools import is_listed
from engine.rules import Rules


def most_backed(finding: Finding, old: Rules, new: Rules) -> int:
    """The highest severity that it may keep. What this cannot tell, the detector's next finding settles."""
    if _is_excused(finding, new) and not _is_excused(finding, old):
        return NOTICE
    if finding.score and (old.stuck_score, old.stop_score) != (new.stuck_score, new.stop_score):
        return grade(finding.score, new.stuck_score, new.stop_score)
    names = finding.trigger.thresholds
    if all(getattr(old, name, None) == getattr(new, name, None) for name in names):
        return CRITICAL
    warning_at = getattr(new, names[0], None)
    if warning_at is None:
        return NOTICE
    in_proportion = warning_at * finding.critical_at / finding.warning_at
    return grade(finding.count, warning_at, getattr(new, names[1], in_proportion) if names[1:] else in_proportion)


def _is_excused(finding: Finding, rules: Rules) -> bool:
    name, agents = finding.trigger.failure_class, finding.agents
    if not getattr(rules, f"{name}_enabled", True) or (finding.enforced and not getattr(rules, f"{name}_enforce", 0)):
        return True
    if finding.tangle or finding.failure_class.per_edge:
        return rules.allows_loop(agents)
    patterns = (*rules.allow_tools, *rules.write_tools, *(each.partition(": ")[0] for each in rules.normal_errors))
    meant = (is_listed(callee, patterns) or rules.allows_loop((*agents, callee)) for callee in finding.tools)
    return finding.trigger.stuck and bool(finding.tools) and all(meant)
