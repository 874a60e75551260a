"""A forEach over 100,000 items: the cost of each, the scheduler's memory, and a small agenda beside it."""

import asyncio
import time

from tests.bench.figures import report, sized
from tests.bench.shoal_engine import WAIT_SECONDS, ShoalEngine, check_for_each, for_each_agenda, running_shoal
from tests.bench.usage import Usage
from tests.bench.workloads import MANY, crowd, seconds_for

SMALL, LARGE = sized((1000, 100_000), (50, 2000))
BYSTANDER_PAUSE_SECONDS = 0.1


async def bystanders(shoal: ShoalEngine, busy: asyncio.Task[bytes]) -> list[float]:
    """The milliseconds that each one-operation agenda took, of the same customer and type as the large one."""
    taken = []
    while not taken or not busy.done():
        await asyncio.wait([busy], timeout=BYSTANDER_PAUSE_SECONDS)
        taken.append(await seconds_for(shoal.chain(1)) * 1000)
    return taken


async def main() -> None:
    async with running_shoal("tests.bench.adders:worker") as shoal:
        await crowd(shoal.chain, MANY, sized(5, 0.3))
        await shoal.for_each(SMALL)
        small = [await seconds_for(shoal.for_each(SMALL)) * 1e6 / SMALL for _ in range(sized(7, 1))]
        small_cost = report(f"forEach over {SMALL:,} items", small, "µs/item")

        agenda = for_each_agenda(LARGE)
        with Usage(shoal.pids) as usage:
            began = time.perf_counter()
            # The reply is parsed only once the last bystander is back, or this client would be what delayed it.
            submitted = asyncio.create_task(shoal.call("POST", f"/agenda?wait={WAIT_SECONDS}", agenda))
            beside = await bystanders(shoal, submitted)
            check_for_each(await shoal.outputs_from(submitted.result()), LARGE)
            large_cost = (time.perf_counter() - began) * 1e6 / LARGE
        report(f"forEach over {LARGE:,} items", large_cost, "µs/item")
        usage.report(LARGE, "item")
        report("the large one's cost for each item over the small one's", large_cost / small_cost, "times", at_most=1.5)
        report("the scheduler's peak memory", usage.peak_megabytes["scheduler"], "MB", at_most=500)
        report("a one-operation agenda beside it", beside, "ms")
        report("the slowest of those", max(beside), "ms", at_most=250)
