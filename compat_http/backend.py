"""What the routes need of the service behind them."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from engine.steps import Step
from engine.views import Views


class Backend(Protocol):
    @property
    def views(self) -> Views: ...

    def consume(self, steps: Sequence[Step]) -> None: ...

    def change_rules(self, values: Mapping[str, Any]) -> None:
        """Raises msgspec.ValidationError, and then changes nothing."""
