"""What became of the spans or log records that came in."""

from msgspec import Struct

from engine.steps import Step


class Counts(Struct):
    """`received` always equals `mapped + ignored + duplicate + waiting + dropped`."""

    received: int = 0
    mapped: int = 0
    ignored: int = 0
    """Not about agents."""
    duplicate: int = 0
    waiting: int = 0
    """Held for a moment, for spans that may be out of order."""
    dropped: int = 0
    """Unusable, as when it has no id or reading it failed."""
    late: int = 0
    """Came after a delegation had been inferred without it."""
    hurried: int = 0
    """Mapped before its wait was over, because too many were waiting."""
    errors: int = 0
    """Exceptions, each of which was logged."""
    evicted: int = 0
    """Pieces of state that a cap pushed out before they expired."""

    def reset(self) -> None:
        """After a replay, so that a process counts only what it has received, and what it found waiting."""
        waiting = self.waiting
        for field in self.__struct_fields__:
            setattr(self, field, 0)
        self.received = self.waiting = waiting

    def count_eviction(self, _key: object, _value: object) -> None:
        """For a `BoundedMap`."""
        self.evicted += 1

    def count_outcome(self, steps: list[Step]) -> list[Step]:
        """Counts the record that gave these steps, and passes them on."""
        if steps:
            self.mapped += 1
        else:
            self.ignored += 1
        return steps
