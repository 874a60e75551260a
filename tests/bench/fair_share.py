"""Sharing a limit: slot-time by weight, a newcomer behind a long queue, and the time to hand a slot on.

The worker runs in this process, so every figure is what the functions themselves saw.
"""

import asyncio
import contextlib
import itertools
import time
from collections.abc import AsyncIterator
from typing import NamedTuple

import msgspec

from shoal import Context, Worker
from tests.bench.figures import percentile, report, sized
from tests.bench.shoal_engine import ShoalEngine, running_shoal
from tests.bench.workloads import WrongResult, check
from tests.support.waiting import eventually_async

SLOTS = 8
SHORT_SECONDS, LONG_SECONDS = sized((0.05, 1.0), (0.01, 0.2))
SETTLE_SECONDS, SHARE_SECONDS = sized((2, 12), (0.3, 1))
BACKLOGS = sized((1000, 100_000), (100, 1000))
HAND_ONS = sized(200, 20)


class Hold(NamedTuple):
    customer_id: str
    began: float
    ended: float


class Bench:
    def __init__(self, shoal: ShoalEngine) -> None:
        self.shoal, self.holds, self.running = shoal, list[Hold](), 0
        self.most_running = 0
        self.may_end = asyncio.Event()

    async def hold(self, payload: dict[str, float], context: Context) -> None:
        began = time.perf_counter()
        self.running += 1
        self.most_running = max(self.most_running, self.running)
        try:
            await self.may_end.wait()
            await asyncio.sleep(payload["seconds"])
        finally:
            self.running -= 1
            self.holds.append(Hold(context.customer_id, began, time.perf_counter()))

    @contextlib.asynccontextmanager
    async def limit(self, slots: int) -> AsyncIterator[None]:
        await self.shoal.call("PUT", "/limit/hold", {"maximumRunning": slots})
        self.holds, self.most_running = [], 0
        yield
        await eventually_async(lambda: not self.running)
        check(self.most_running, slots)

    @contextlib.asynccontextmanager
    async def backlog(self, customer_id: str, size: int, seconds: float) -> AsyncIterator[None]:
        """That many jobs, cancelled on the way out."""
        jobs = {"name": "jobs", "type": "hold", "params": {"forEach": [0] * size}, "payload": {"seconds": seconds}}
        reply = await self.shoal.call("POST", "/agenda", {"customerId": customer_id, "operations": [jobs]})
        progress_id = msgspec.json.decode(reply)["all"][0]["progressId"]
        yield
        if not await self._has_ended(progress_id, 0):
            with contextlib.suppress(WrongResult):  # a slow verdict is a 503; whether it ended is checked below
                await self.shoal.call("POST", f"/agenda/{progress_id}/cancel")
        check(await self._has_ended(progress_id, 60), True)

    async def _has_ended(self, progress_id: str, wait_seconds: int) -> bool:
        reply = await self.shoal.call("GET", f"/progress/agenda/{progress_id}?operations=false&wait={wait_seconds}")
        return msgspec.json.decode(reply)["all"][0]["state"] in ("succeeded", "cancelled")

    async def until_waiting(self, count: int) -> None:
        async def has_them() -> bool:
            (queue,) = msgspec.json.decode(await self.shoal.call("GET", "/queues"))["all"]
            return (queue["holding"], queue["waiting"]) == (1, count)

        await eventually_async(has_them, 120, every=0.1)

    async def share(self, title: str, first: tuple[float, float], second: tuple[float, float], target: int) -> None:
        """Each customer is a weight and the length of its jobs."""
        self.may_end.set()
        names = [f"first-of-{target}", f"second-of-{target}"]
        async with self.limit(SLOTS), contextlib.AsyncExitStack() as stack:
            for name, (weight, seconds) in zip(names, (first, second), strict=True):
                await self.shoal.call("POST", "/customer", {"id": name, "weight": weight})
                enough = round(4 * SLOTS * (SETTLE_SECONDS + SHARE_SECONDS) / seconds)
                await stack.enter_async_context(self.backlog(name, enough, seconds))
            await eventually_async(lambda: len({hold.customer_id for hold in self.holds}) == len(names))
            start = time.perf_counter() + SETTLE_SECONDS
            end = start + SHARE_SECONDS
            await asyncio.sleep(end - time.perf_counter())
        held = dict.fromkeys(names, 0.0)
        for hold in self.holds:
            held[hold.customer_id] += max(0, min(hold.ended, end) - max(hold.began, start))
        report(title, 100 * held[names[0]] / sum(held.values()), "%", at_least=target - 5, at_most=target + 5)

    async def behind(self, size: int) -> None:
        self.may_end.clear()
        veteran, newcomer = f"veteran-of-{size}", f"newcomer-after-{size}"
        async with self.limit(1), self.backlog(veteran, size, 0):
            await self.until_waiting(size - 1)
            async with self.backlog(newcomer, 1, 0):
                await self.until_waiting(size)
                self.may_end.set()
                await eventually_async(lambda: len(self.holds) > min(HAND_ONS, size - 1))
                holds = self.holds.copy()
        order = [hold.customer_id for hold in holds]
        if newcomer not in order:
            raise WrongResult(f"the newcomer got none of the next {len(order)} slots")
        report(f"slots given out before a newcomer's, behind {size:,}", order.index(newcomer) - 1, at_most=0)
        gaps = [(later.began - earlier.ended) * 1000 for earlier, later in itertools.pairwise(holds)]
        report(f"handing on a slot, with {size:,} queued: p50", percentile(gaps, 50), "ms", at_most=20)
        report(f"handing on a slot, with {size:,} queued: p99", percentile(gaps, 99), "ms", at_most=20)


async def main() -> None:
    async with running_shoal() as shoal:
        bench = Bench(shoal)
        worker = Worker(address=shoal.system.connection["hatchery"], token=shoal.system.token)
        worker.operation("hold")(bench.hold)
        async with asyncio.TaskGroup() as group:
            group.create_task(worker.serve())
            long, short = LONG_SECONDS, SHORT_SECONDS
            await bench.share("equal weights: the share of jobs 20 times as long", (1, long), (1, short), 50)
            await bench.share("weights 3:1: the share of the heavier", (3, 4 * short), (1, 4 * short), 75)
            for size in BACKLOGS:
                await bench.behind(size)
            worker.stop()
