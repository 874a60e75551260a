"""What a service that owns state writes: a deterministic function of one inbox partition.

A core reads no clock, random number, set order or local setting. It keeps what must last in the tables of its
`Context`, and whatever else it holds (indexes, timers) must follow from those rows alone: after a crash another core
is built from them, and has to decide exactly as this one would have.
"""

from shoal.core.context import Context, Core
from shoal.core.tables import Archive, Table, View
from shoal.core.timers import Timer, Timers

__all__ = ["Archive", "Context", "Core", "Table", "Timer", "Timers", "View"]
