"""Bounds on what one replica has under way, so that its memory stays flat under overload."""

from collections import Counter

from shoal.domain.access import Caller
from shoal.domain.settings import MIB
from shoal_agenda_api.caps import TooMuch

BODY_BYTES = 128 * MIB
FREE_BYTES = 16 << 10
"""So much of each body is not counted, so that large requests cannot shut out small ones."""


class Room:
    def __init__(self, maximum_requests: int) -> None:
        self._maximum = maximum_requests
        self._by_caller, self._bytes_by_caller = Counter[Caller](), Counter[Caller]()
        self.requests = self._bytes = 0

    def enter(self, caller: Caller) -> None:
        if self.requests >= self._maximum:
            raise TooMuch(503, f"this replica has {self._maximum} requests under way (api.maximum_requests)")
        if not caller.is_operator and self._by_caller[caller] >= self._maximum // 2:
            raise TooMuch(429, f"this token has {self._maximum // 2} requests under way (half of api.maximum_requests)")
        self.requests += 1
        self._by_caller[caller] += 1

    def reserve(self, caller: Caller, size: int) -> None:
        if self._bytes + size > BODY_BYTES:
            raise TooMuch(503, f"this replica is holding too many large requests (over {BODY_BYTES // MIB} MiB)")
        if not caller.is_operator and self._bytes_by_caller[caller] + size > BODY_BYTES // 2:
            raise TooMuch(429, f"this token has too many large requests under way (over {BODY_BYTES // 2 // MIB} MiB)")
        self._bytes += size
        self._bytes_by_caller[caller] += size

    def leave(self, caller: Caller, reserved_bytes: int) -> None:
        self.requests -= 1
        self._by_caller[caller] -= 1
        if reserved_bytes:
            self._bytes -= reserved_bytes
            self._bytes_by_caller[caller] -= reserved_bytes
        if not self._by_caller[caller]:
            del self._by_caller[caller], self._bytes_by_caller[caller]
