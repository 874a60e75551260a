"""How much of a limit a customer has had."""

from math import ldexp

from msgspec import Struct

_LN_2 = 0.6931471805599453


class Use(Struct):
    limit: str
    customer_id: str
    as_of_ms: int
    slot_ms: float = 0.0
    """Time held, with old use fading."""
    typical_ms: float = 0.0
    """How long it tends to keep a slot."""
    turn: int = 0
    """When it was last granted one."""

    def slot_ms_at(self, now_ms: int, holding: int, half_life_ms: float) -> float:
        kept = _halved((now_ms - self.as_of_ms) / half_life_ms)
        return self.slot_ms * kept + holding * (1 - kept) * half_life_ms / _LN_2


def _halved(times: float) -> float:
    """2 ** -times, by arithmetic that gives the same bits on every machine, as `pow` need not."""
    whole = int(min(times, 1000))
    x = min(times - whole, 1) * _LN_2
    return ldexp(1 / (1 + x * (1 + x / 2 * (1 + x / 3 * (1 + x / 4 * (1 + x / 5))))), -whole)
