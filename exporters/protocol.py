"""What the service asks of anything that sends data out."""

from collections.abc import Sequence

from engine.steps import Step
from engine.views import Change


class Exporter:
    """Every method runs on the event loop. `stepped` and `changed` are on the intake path and must not wait."""

    async def start(self) -> None:
        """Called once, after a restarted service has its state back and before any input."""

    def stepped(self, steps: Sequence[Step]) -> None:
        """Steps that were just accepted."""

    def changed(self, changes: Sequence[Change]) -> None:
        """What the steps, a tick or a person changed, notices included."""

    def health(self) -> dict[str, int]:
        """Counts of what was sent, lost and is waiting."""
        return {}

    async def shutdown(self, timeout: float) -> None:
        """Deliver what can be delivered in `timeout` seconds. Safe before `start`, and twice."""
