"""New ids."""

import random

from shoal.clock import now_ms


def new_id() -> str:
    """A version 7 UUID. It starts with the time, so an index of them grows at one end. It is no secret."""
    time_ms, rest = f"{now_ms():012x}", random.randbytes(10).hex()
    return f"{time_ms[:8]}-{time_ms[8:]}-7{rest[:3]}-{'89ab'[int(rest[3], 16) & 3]}{rest[4:7]}-{rest[7:19]}"
