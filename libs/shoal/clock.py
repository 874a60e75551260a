"""The wall clock, for shells. A core is told the time by its context."""

import time


def now_ms() -> int:
    return time.time_ns() // 1_000_000
