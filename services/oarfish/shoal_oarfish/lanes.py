"""Sharing a replica's connections among receivers, so that those who hang cannot take them all."""

from collections import deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

Item = TypeVar("Item")

CROWDED_SHARE = 8
"""Once half of all slots are taken, a receiver gets another only while it holds under 1/8 of those still spare."""


@dataclass(slots=True)
class _Lane(Generic[Item]):
    queue: deque[Item] = field(default_factory=deque)
    running: int = 0


class Lanes(Generic[Item]):
    def __init__(self, per_receiver: int, in_total: int, start: Callable[[Hashable, Item], None]) -> None:
        """Each item that is started must be followed, later, by one `finished`."""
        self._per_receiver, self._in_total, self._start = per_receiver, in_total, start
        self._lanes: dict[Hashable, _Lane[Item]] = {}
        self._starved: deque[Hashable] = deque()
        """Receivers that hold no slot and found none free. The others move on when a POST of their own ends."""
        self.running = 0

    @property
    def queued(self) -> int:
        return sum(len(lane.queue) for lane in list(self._lanes.values()))  # a scrape asks from its own thread

    def add(self, receiver: Hashable, item: Item) -> None:
        lane = self._lanes.get(receiver)
        is_starved = lane is not None and not lane.running
        if lane is None:
            lane = self._lanes[receiver] = _Lane()
        lane.queue.append(item)
        if not is_starved:
            self._advance(receiver)

    def finished(self, receiver: Hashable) -> None:
        self._lanes[receiver].running -= 1
        self.running -= 1
        while self._starved and self.running < self._in_total:
            self._advance(self._starved.popleft())
        self._advance(receiver)

    def discard(self, is_unwanted: Callable[[Item], bool]) -> None:
        """Forget items that have not started."""
        for lane in self._lanes.values():
            lane.queue = deque(item for item in lane.queue if not is_unwanted(item))

    def _advance(self, receiver: Hashable) -> None:
        lane = self._lanes[receiver]
        while lane.queue and self._has_room(lane):
            lane.running += 1
            self.running += 1
            self._start(receiver, lane.queue.popleft())
        if not lane.running:
            if lane.queue:
                self._starved.append(receiver)
            else:
                del self._lanes[receiver]

    def _has_room(self, lane: _Lane[Item]) -> bool:
        if not lane.running:
            return self.running < self._in_total
        spare = self._in_total * 3 // 4 - self.running  # the last quarter is kept for receivers that hold no slot
        is_crowded = 2 * self.running >= self._in_total
        return lane.running < self._per_receiver and (not is_crowded or lane.running * CROWDED_SHARE < spare)
