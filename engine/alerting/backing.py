"""How far changed settings still back a finding that was made under the old ones."""

from engine.findings import CRITICAL, NOTICE, WARNING, Finding, grade
from engine.judge.signs import nothing_found, old_result
from engine.judge.tools import is_listed, is_normal_error
from engine.rules import Rules


def most_backed(finding: Finding, old: Rules, new: Rules) -> int:
    """The highest severity that it may keep. What this cannot tell, the detector's next finding settles."""
    if _is_excused(finding, new) and not _is_excused(finding, old):
        return NOTICE
    if finding.score:
        return _backed_by_score(finding, old, new)
    names = finding.trigger.thresholds
    if all(old.threshold(name) == new.threshold(name) for name in names):
        return CRITICAL
    warning_at = new.threshold(names[0])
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
    meant = (_is_meant(callee, finding, rules) or rules.allows_loop((*agents, callee)) for callee in finding.tools)
    return finding.trigger.stuck and bool(finding.tools) and all(meant)


def _is_meant(tool: str, finding: Finding, rules: Rules) -> bool:
    if finding.problem and is_normal_error(tool, finding.problem, rules.normal_errors):
        return True
    if finding.trigger.name in (old_result.__name__, nothing_found.__name__) and is_listed(tool, rules.write_tools):
        return True
    return finding.trigger.failure_class != "cascade_failure" and is_listed(tool, rules.allow_tools)


def _backed_by_score(finding: Finding, old: Rules, new: Rules) -> int:
    if new.stuck_score > max(old.stuck_score, finding.score):
        return NOTICE
    raised = new.stop_score > old.stop_score or new.critical_threshold > old.critical_threshold
    return WARNING if raised and finding.score < new.stop_score and finding.count < new.critical_threshold else CRITICAL
