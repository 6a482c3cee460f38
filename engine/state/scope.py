"""Where detectors keep what they remember."""

from collections.abc import Sequence
from typing import Any, ClassVar, TypeVar

from msgspec import Struct

Ends = tuple[str, str]
"""An edge's source and target."""


class DetectorState(Struct, gc=False):
    """One detector's own memory. Only the module that declares it writes it."""

    kept_when_idle: ClassVar[bool] = False
    """It is small, and stays with an incident's conversation after that has been forgotten."""

    def names(self) -> int:
        """How many names it holds, for the estimate of memory."""
        return 0

    def suspects_loop(self) -> bool:
        """Whether its conversation should be kept longer when memory is short."""
        return False

    def forget_edges(self, edges: Sequence[Ends]) -> None:
        """For a state on a graph: these have been removed."""


S = TypeVar("S", bound=DetectorState)


class Scope(Struct, kw_only=True, gc=False):
    """A conversation, a turn, a stretch or a graph. A state ends with its scope, so no detector has to reset one."""

    states: dict[type[DetectorState], Any] = {}

    def state(self, kind: type[S]) -> S:
        """Made when it is first asked for. `states.get` asks without making it."""
        state: S | None = self.states.get(kind)
        if state is None:
            state = self.states[kind] = kind()
        return state
