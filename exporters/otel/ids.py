"""The trace and span that an alert points to."""

from engine.views import Alert


def ids_of(alert: Alert) -> tuple[int, int]:
    """Zero where unknown. Cut to OTLP's sizes, since one odd id would cost a whole batch or scrape."""
    return int(alert.trace[-32:] or "0", 16), int(alert.span[-16:] or "0", 16)
