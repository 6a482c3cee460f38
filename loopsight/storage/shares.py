"""How --max-disk-mb is divided among a run's files and the history."""

from msgspec import Struct

from loopsight.storage.intake_journal import MAX_JOURNAL_BYTES

MAX_STOPS_RESERVE = 1 << 20


class Shares(Struct, frozen=True):
    """In bytes."""

    timeline: int
    alert_log: int
    """For alerts.log, and as much for the one before it."""
    journal: int
    stops_reserve: int
    history: int


def shares_of(max_disk_mb: int, *, resumable: bool) -> Shares:
    cap = max_disk_mb << 20
    timeline, alert_log = cap // 4, cap // 32
    journal, reserve = (min(MAX_JOURNAL_BYTES, cap // 8), min(MAX_STOPS_RESERVE, cap // 32)) if resumable else (0, 0)
    return Shares(timeline, alert_log, journal, reserve, cap - timeline - 2 * alert_log - journal - reserve)
