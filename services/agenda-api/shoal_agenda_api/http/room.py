"""Bounds on what one replica has under way, so that its memory stays flat under overload."""

from collections import Counter

from shoal.domain.access import Caller
from shoal_agenda_api.caps import TooMuch

BODY_BYTES = 128 << 20


class Room:
    def __init__(self, maximum_requests: int) -> None:
        self._maximum = maximum_requests
        self._by_caller = Counter[Caller]()
        self.requests = self._bytes = 0

    def enter(self, caller: Caller) -> None:
        if self.requests >= self._maximum:
            raise TooMuch(503, f"this replica has {self._maximum} requests under way (api.maximum_requests)")
        if not caller.is_operator and self._by_caller[caller] >= self._maximum // 2:
            raise TooMuch(429, f"this token has {self._maximum // 2} requests under way (half of api.maximum_requests)")
        self.requests += 1
        self._by_caller[caller] += 1

    def reserve(self, size: int) -> None:
        if size > 0 and self._bytes + size > BODY_BYTES:
            raise TooMuch(503, "this replica is holding too many large requests")
        self._bytes += size

    def leave(self, caller: Caller, reserved_bytes: int) -> None:
        self.requests -= 1
        self._bytes -= reserved_bytes
        self._by_caller[caller] -= 1
        if not self._by_caller[caller]:
            del self._by_caller[caller]
