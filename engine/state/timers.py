"""When each subject is next to be looked at, to the second."""

from math import inf


class Timers:
    def __init__(self) -> None:
        self.due: dict[str, int] = {}
        """By the subject's key."""
        self.next = inf
        self._keys: dict[int, set[str]] = {}

    def wake_at(self, key: str, time: float) -> None:
        """Unless it is to be woken sooner."""
        second = int(time) + 1
        if second < self.due.get(key, inf):
            self.cancel(key)
            self.due[key] = second
            self._keys.setdefault(second, set()).add(key)
            self.next = min(self.next, second)

    def cancel(self, key: str) -> None:
        if (second := self.due.pop(key, None)) is not None:
            self._keys[second].remove(key)
            if not self._keys[second]:
                del self._keys[second]
                if second == self.next:
                    self.next = min(self._keys, default=inf)

    def take_due(self, now: float, most: int) -> list[str]:
        taken: list[str] = []
        while self.next <= now and len(taken) < most:
            for key in sorted(self._keys[int(self.next)])[: most - len(taken)]:
                self.cancel(key)
                taken.append(key)
        return taken
