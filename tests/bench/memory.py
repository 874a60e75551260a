"""Each process's memory over 1,000,000 operations. It takes several minutes."""

import asyncio

import psutil

from tests.bench.figures import report, sized
from tests.bench.shoal_engine import running_shoal

OPERATIONS, ROUNDS = sized((1_000_000, 10), (2400, 4))
CLIENTS, LENGTH = 20, 10


async def main() -> None:
    async with running_shoal("tests.bench.adders:worker") as shoal:
        watched = {name: psutil.Process(pid) for name, pid in shoal.pids.items() if name not in ("client", "kafka")}
        megabytes = {name: [] for name in watched}

        async def client() -> None:
            for number in range(OPERATIONS // ROUNDS // CLIENTS // LENGTH):
                await (shoal.chain, shoal.fan, shoal.for_each)[number % 3](LENGTH)

        for _ in range(ROUNDS):
            await asyncio.gather(*(client() for _ in range(CLIENTS)))
            for name, process in watched.items():
                megabytes[name].append(process.memory_info().rss / 1e6)
    for name, samples in megabytes.items():
        print(
            f"{name}, after each {OPERATIONS // ROUNDS:,} operations: {' '.join(f'{each:.0f}' for each in samples)} MB"
        )
        # The first rounds fill the caches, which have bounds of their own.
        report(
            "at the end, over its most in the first third",
            samples[-1] / max(samples[: ROUNDS // 3]),
            "times",
            at_most=1.1,
        )
