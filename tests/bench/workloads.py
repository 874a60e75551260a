"""The workloads that engines are timed on. An engine runs a chain or a fan of operations, and checks the results."""

import asyncio
import time
from collections.abc import Awaitable, Callable

CHAIN_IN_A_CROWD = 10
LONG_CHAIN = 100
MANY, FLOOD = 64, 512
"""Chains in flight."""
FAN_WIDTH = 2000
SINGLES_A_SECOND = 200

Run = Callable[[int], Awaitable[None]]


class WrongResult(Exception):
    pass


def check(found: object, expected: object) -> None:
    if found != expected:
        raise WrongResult(f"expected {str(expected)[:200]}, but got {str(found)[:200]}")


async def seconds_for(work: Awaitable[object]) -> float:
    began = time.perf_counter()
    await work
    return time.perf_counter() - began


async def crowd(chain: Run, in_flight: int, seconds: float) -> tuple[int, float]:
    """Keep that many short chains in flight. Gives the operations done, and the seconds until the last had ended."""
    began = time.perf_counter()

    async def one_after_another() -> int:
        chains = 0
        while time.perf_counter() < began + seconds:
            await chain(CHAIN_IN_A_CROWD)
            chains += 1
        return chains

    chains = await asyncio.gather(*(one_after_another() for _ in range(in_flight)))
    return sum(chains) * CHAIN_IN_A_CROWD, time.perf_counter() - began


async def singles(chain: Run, seconds: float) -> list[float]:
    """The milliseconds that each one-operation run took. They start by the clock, however slow the others are."""
    began, runs = time.perf_counter(), []
    for number in range(round(seconds * SINGLES_A_SECOND)):
        await asyncio.sleep(began + number / SINGLES_A_SECOND - time.perf_counter())
        runs.append(asyncio.create_task(seconds_for(chain(1))))
    return [taken * 1000 for taken in await asyncio.gather(*runs)]
