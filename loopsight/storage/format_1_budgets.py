"""Format 1 kept a budget's count with its conversation or group. `format_1` hands that on as a detector's state."""

from engine.budgets.sheet import CONVERSATION, SERVICE, Count, Sheet, Tally
from loopsight.storage import records


def sheet_of(record: records.Subject) -> Sheet | None:
    use = record.detectors.get("budget")
    if use is None:
        return None
    if isinstance(record, records.Group):
        return Sheet((use["day"] + 1, SERVICE, record.service), record.heard, _count(use)) if use.get("day") else None
    used = record.detectors.get("agent_budgets", {}).get("used", {})
    tally = Tally(_count(use), {name: _count(each) for name, each in used.items()})
    if not any(map(any, (tally.count, *tally.agents.values()))):
        return None
    return Sheet((0, CONVERSATION, record.id), record.heard, tallies={record.service: tally}, names=1 + len(used))


def _count(use: dict[str, float]) -> Count:
    return use.get("usd", 0.0), int(use.get("tokens", 0))
