"""Sizing a run, and printing what it measured."""

import math
import statistics
import sys
from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")

QUICK = "--quick" in sys.argv
"""A tiny run, which shows only that the benchmark works."""


def sized(full: T, quick: T) -> T:
    return quick if QUICK else full


def report(
    name: str,
    measured: float | Sequence[float],
    unit: str = "",
    *,
    at_least: float | None = None,
    at_most: float | None = None,
) -> float:
    """Print a figure, or the median and range of several, beside its target. Returns what it printed."""
    samples = measured if isinstance(measured, Sequence) else [measured]
    value = statistics.median(samples)
    line = f"  {name:<58} {number(value):>9} {unit:<7}"
    if len(samples) > 1:
        line += f" ({number(min(samples))} to {number(max(samples))}, {len(samples)} runs)"
    bounds = [f"{sign} {number(bound)}" for sign, bound in ((">=", at_least), ("<=", at_most)) if bound is not None]
    if bounds:
        is_met = (at_least is None or value >= at_least) and (at_most is None or value <= at_most)
        verdict = "not judged in a quick run" if QUICK else "met" if is_met else "MISSED"
        line += f" target {' and '.join(bounds)}: {verdict}"
    print(line.rstrip(), flush=True)
    return value


def percentile(samples: Sequence[float], percent: float) -> float:
    """By nearest rank, so it is always a value that was seen."""
    return sorted(samples)[max(0, math.ceil(len(samples) * percent / 100) - 1)]


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


WARM_UP_SECONDS = sized(30, 0.5)
"""A new broker spends about this long compiling itself."""
