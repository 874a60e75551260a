"""Deadlines by name."""

from heapq import heapify, heappop, heappush
from typing import Any

Timer = tuple[Any, ...]
"""A kind, then whatever names the subject. Timers that are due together fire in the order of these tuples."""


class Timers:
    """Not stored: a core sets its timers again from its rows when it is built."""

    def __init__(self) -> None:
        self._due_ms: dict[Timer, int] = {}
        self._heap: list[tuple[int, Timer]] = []

    def __contains__(self, timer: Timer) -> bool:
        return timer in self._due_ms

    def set(self, timer: Timer, due_ms: int) -> None:
        self._due_ms[timer] = due_ms
        heappush(self._heap, (due_ms, timer))
        if len(self._heap) > 2 * len(self._due_ms) + 1000:
            self._heap = [(due, live) for live, due in self._due_ms.items()]
            heapify(self._heap)

    def cancel(self, timer: Timer) -> None:
        self._due_ms.pop(timer, None)

    def next_due_ms(self) -> int | None:
        while self._heap:
            due_ms, timer = self._heap[0]
            if self._due_ms.get(timer) == due_ms:
                return due_ms
            heappop(self._heap)
        return None

    def due(self, now_ms: int, at_most: int) -> list[tuple[int, Timer]]:
        """Those to fire now. Each must be claimed first, since firing one may move or cancel another."""
        found: dict[Timer, int] = {}
        while len(found) < at_most and (due_ms := self.next_due_ms()) is not None and due_ms <= now_ms:
            found[heappop(self._heap)[1]] = due_ms
        return [(due_ms, timer) for timer, due_ms in found.items()]

    def claim(self, due_ms: int, timer: Timer) -> bool:
        if self._due_ms.get(timer) != due_ms:
            return False
        del self._due_ms[timer]
        return True
