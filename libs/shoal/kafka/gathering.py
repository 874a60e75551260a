"""When to let a write to the broker fill. One costs as much as dozens of messages."""

import time

GATHER_SECONDS = 0.006
CROWD = 2
BUSY_SHARE = 0.5
GAUGE_SECONDS = 0.05


class Gathering:
    def __init__(self) -> None:
        self._gauged_at, self._cpu_seconds, self._is_busy = time.monotonic(), time.process_time(), False

    def seconds_after(self, callers: int) -> float:
        """The wait after a write that so many shared. A crowd at a busy process queues anyway, so it loses nothing."""
        if (seconds := time.monotonic() - self._gauged_at) > GAUGE_SECONDS:
            cpu_seconds = time.process_time()
            self._is_busy = cpu_seconds - self._cpu_seconds > BUSY_SHARE * seconds
            self._gauged_at, self._cpu_seconds = self._gauged_at + seconds, cpu_seconds
        return GATHER_SECONDS if self._is_busy and callers >= CROWD else 0
