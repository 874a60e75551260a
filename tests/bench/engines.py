"""Operations on a warm worker, beside Restate: many, flood, chain, latency and fan.

many: 10-operation chains, 64 in flight. flood: the same, 512 in flight. chain: one of 100 operations. latency:
one-operation runs at 200 a second. fan: 2,000 operations at once. The engines take turns in each round, so that a
ratio compares runs that were close in time.
"""

import argparse
import asyncio
import contextlib
import statistics
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any

import uvloop

from shoal.local.jars import class_path
from tests.bench import workloads
from tests.bench.chart import chart
from tests.bench.figures import WARM_UP_SECONDS, percentile, report, sized
from tests.bench.peers import keep_to_loopback
from tests.bench.restate_engine import Programs, install_restate, running_restate
from tests.bench.shoal_engine import running_shoal
from tests.bench.usage import Usage
from tests.bench.workloads import crowd, seconds_for, singles

WORKLOADS = ("many", "flood", "chain", "latency", "fan")
"""The fan is last, because it can leave Restate's worker with a broken connection."""
STALL_SECONDS = 10
CHAINS_IN_A_ROUND = 5

Figures = dict[str, float]
Measure = Callable[[Any], Awaitable[tuple[int, Figures]]]
"""Runs a workload once on an engine. Gives the operations done, and figures by unit."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=WORKLOADS, action="append", help="one workload; may be repeated")
    parser.add_argument("--alone", action="store_true", help="Shoal without the peer, for profiling")
    parser.add_argument("--async", action="store_true", dest="is_async", help="an async function, not a plain one")
    parser.add_argument("--warm-up", type=float, default=WARM_UP_SECONDS, help="seconds, for each engine")
    parser.add_argument("--seconds", type=float, default=sized(4, 0.5), help="of one timed run")
    parser.add_argument("--rounds", type=int, default=sized(3, 1))
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the ratios, as SVG")
    parser.add_argument("--quick", action="store_true", help="a tiny run")
    options = parser.parse_args()
    peer = None if options.alone else install_restate()
    if peer:
        class_path()  # fetches the broker, while there is a network
        keep_to_loopback()
    uvloop.run(compare(options, peer))


async def compare(options: argparse.Namespace, peer: Programs | None) -> None:
    async with contextlib.AsyncExitStack() as stack:
        worker = f"tests.bench.adders:{'worker' if options.is_async else 'plain_worker'}"
        shoal = await stack.enter_async_context(running_shoal(worker))
        peers = await stack.enter_async_context(running_restate(peer)) if peer else ()
        if not peer:
            print("  processes:", ", ".join(f"{name} {pid}" for name, pid in shoal.pids.items()))
        for engine in (shoal, *peers):
            await crowd(engine.chain, workloads.MANY, options.warm_up)
        race = Race(options, shoal, peers)
        for workload in WORKLOADS:
            if workload in (options.only or WORKLOADS):
                await getattr(race, workload)()
    if options.chart:
        options.chart.write_text(chart(race.advantages))


class Race:
    def __init__(self, options: argparse.Namespace, shoal: Any, peers: Sequence[Any]) -> None:
        """The first peer is the like-for-like one."""
        self._seconds, self._rounds, self._shoal, self._peers = options.seconds, options.rounds, shoal, peers
        self._samples: dict[tuple[str, str], list[float]] = {}
        self.advantages: dict[str, tuple[float, float]] = {}
        """By workload: how many times as fast Shoal is, and should be."""

    async def many(self) -> None:
        await self._run("many", self._crowd(sized(workloads.MANY, 8)), self._peers)
        self._ratio("Many", "ops/s", self._peers[:1], at_least=4)

    async def flood(self) -> None:
        await self._run("flood", self._crowd(sized(workloads.FLOOD, 32)), self._peers)
        self._ratio("Flood", "ops/s", self._peers, at_least=2)

    async def chain(self) -> None:
        async def measure(engine: Any) -> tuple[int, Figures]:
            length = sized(workloads.LONG_CHAIN, 10)
            taken = [await seconds_for(engine.chain(length)) for _ in range(CHAINS_IN_A_ROUND)]
            return length * len(taken), {"ms/op": statistics.median(taken) * 1000 / length}

        await self._run("chain", measure, self._peers)
        self._ratio("Chain of 100", "ms/op", self._peers[:1], at_most=0.5)

    async def latency(self) -> None:
        async def measure(engine: Any) -> tuple[int, Figures]:
            taken = await singles(engine.chain, self._seconds)
            return len(taken), {"ms p50": percentile(taken, 50), "ms p99": percentile(taken, 99)}

        await self._run("latency", measure, self._peers[:1])
        self._ratio("One operation, p50", "ms p50", self._peers[:1], at_most=0.5)
        self._ratio("One operation, p99", "ms p99", self._peers[:1], at_most=1)

    async def fan(self) -> None:
        width = sized(workloads.FAN_WIDTH, 100)

        async def measure(engine: Any) -> tuple[int, Figures]:
            if engine is self._shoal:
                listed, for_each = await seconds_for(engine.fan(width)), await seconds_for(engine.for_each(width))
                return 2 * width, {"s": listed, "s, as forEach": for_each}
            for _ in range(3):  # its stalls are not held against it
                with contextlib.suppress(TimeoutError):
                    return width, {"s": await asyncio.wait_for(seconds_for(engine.fan(width)), STALL_SECONDS)}
                print(f"    {engine.name} stalled; that try is left out")
            return width, {}

        await self._run(f"fan of {width:,}", measure, self._peers[:1])
        self._ratio("Fan of 2,000", "s", self._peers[:1], at_most=0.25)

    def _crowd(self, in_flight: int) -> Measure:
        async def measure(engine: Any) -> tuple[int, Figures]:
            operations, seconds = await crowd(engine.chain, in_flight, self._seconds)
            return operations, {"ops/s": operations / seconds}

        return measure

    async def _run(self, title: str, measure: Measure, peers: Sequence[Any]) -> None:
        print(title, flush=True)
        engines = (self._shoal, *peers)
        self._samples, operations = defaultdict(list), defaultdict(int)
        usages = {engine.name: Usage(engine.pids) for engine in engines}
        for _ in range(self._rounds):
            for engine in engines:
                with usages[engine.name]:
                    done, figures = await measure(engine)
                operations[engine.name] += done
                for unit, figure in figures.items():
                    self._samples[engine.name, unit].append(figure)
        for engine in engines:
            for (name, unit), samples in self._samples.items():
                if name == engine.name:
                    report(name, samples, unit)
            usages[engine.name].report(operations[engine.name])

    def _ratio(self, label: str, unit: str, peers: Sequence[Any], **target: float) -> None:
        """Shoal's figure over that of the peer with the highest median, round by round."""
        measured = {peer.name: samples for peer in peers if (samples := self._samples.get((peer.name, unit)))}
        if measured:
            best = max(measured, key=lambda name: statistics.median(measured[name]))
            pairs = zip(self._samples[self._shoal.name, unit], measured[best], strict=False)
            ratio = report(f"Shoal over {best}, {unit}", [ours / theirs for ours, theirs in pairs], "times", **target)
            self.advantages[label] = (
                (ratio, target["at_least"]) if "at_least" in target else (1 / ratio, 1 / target["at_most"])
            )
