"""Inputs that Shoal was not tuned to, each beside plain work from the same run.

Plain work is 10-operation chains that add 1. Each case runs just after a plain twin with about as many operations ready
at once, and its gap is how many times slower it is. The time includes the read model catching up.
"""

import argparse
import contextlib
import itertools
import random
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec

from shoal.kafka.host import CHECKPOINT_MS
from tests.bench.database import server_pid
from tests.bench.figures import WARM_UP_SECONDS, report, sized
from tests.bench.processes import ADD_ONE
from tests.bench.shoal_engine import CUSTOMER, ShoalEngine, running_shoal
from tests.bench.usage import Usage
from tests.bench.wide_agendas import Sample, chain, heavy_chain, like_pops, random_graph
from tests.bench.wide_functions import CHATTER, CHATTY_LINES
from tests.bench.workloads import MANY, check, crowd
from tests.support.postgres import own_postgres
from tests.support.workers import running_worker

CASES = ("postgres", "payloads", "graphs", "pop", "loose_limit", "tight_limit", "worker_logs", "process_logs", "slots")
"""PostgreSQL is first, so that the two systems that it compares are equally warm."""
ROUNDS = sized(2, 1)
SECONDS = sized(CHECKPOINT_MS / 1000, 0.2)
READY = sized(MANY, 8)
PAYLOAD_BYTES = 100_000
WORKERS, SLOTS_EACH, NAP_SECONDS, NAPS_FOR_EACH_SLOT = sized((4, 250, 1.0, 7), (2, 25, 0.2, 5))

WORKER = "tests.bench.wide_functions:worker"
CHAT = f'i=0; while [ $i -lt {CHATTY_LINES} ]; do echo "step $i {CHATTER}"; i=$((i + 1)); done; '
HANDLERS = {"process": {"command": ADD_ONE}, "chatty-process": {"command": [*ADD_ONE[:-1], CHAT + ADD_ONE[-1]]}}
LINES = [f"step {step} {CHATTER}" for step in range(CHATTY_LINES)]


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=CASES, action="append", help="one case; may be repeated")
    parser.add_argument("--quick", action="store_true", help="a tiny run")
    chosen = parser.parse_args().only or CASES
    async with running_shoal(WORKER, {"handlers": HANDLERS}) as shoal:
        await crowd(shoal.chain, READY, WARM_UP_SECONDS)
        cases = Cases(shoal)
        gaps = {name: await getattr(cases, name)() for name in CASES if name in chosen}
    print("gaps, the worst first")
    for name in sorted(gaps, key=gaps.get, reverse=True):
        report(name, gaps[name], "times")


class Load(NamedTuple):
    shoal: ShoalEngine
    samples: Sequence[Sample]
    ready: int = READY

    @property
    def in_flight(self) -> int:
        return max(1, round(self.ready / statistics.mean(sample.width for sample in self.samples)))


class Cases:
    """Each gives its gap."""

    def __init__(self, shoal: ShoalEngine) -> None:
        self._shoal, self._plain = shoal, Load(shoal, [chain("inc")])

    async def postgres(self) -> float:
        with own_postgres() as url:
            async with running_shoal(WORKER, {"api": {"database": url}}) as other:
                other.pids["postgres"] = server_pid(url)
                await crowd(other.chain, READY, WARM_UP_SECONDS)
                return await compare("PostgreSQL as the read model", self._plain._replace(shoal=other), self._plain)

    async def payloads(self) -> float:
        samples = [heavy_chain(seed, PAYLOAD_BYTES) for seed in range(4)]
        return await self._beside_plain(f"payloads and outputs of {PAYLOAD_BYTES // 1000} kB", samples)

    async def graphs(self) -> float:
        return await self._beside_plain("random graphs", [random_graph(seed) for seed in range(200)])

    async def pop(self) -> float:
        return await self._beside_plain("agendas like POP's of 65 operations", [like_pops(seed) for seed in range(50)])

    async def loose_limit(self) -> float:
        return await self._limited("a type's limit that is never reached", "inc-under-loose-limit", 10 * READY)

    async def tight_limit(self) -> float:
        return await self._limited("a type's limit that most operations wait for", "inc-under-tight-limit", READY // 4)

    async def worker_logs(self) -> float:
        return await self._beside_plain(f"{CHATTY_LINES} log lines from each function", [chain("inc-and-chat", LINES)])

    async def process_logs(self) -> float:
        chatty, quiet = Load(self._shoal, [chain("chatty-process", LINES)]), Load(self._shoal, [chain("process")])
        return await compare(f"{CHATTY_LINES} log lines from each process, beside silent processes", chatty, quiet)

    async def slots(self) -> float:
        """Its twin is the ideal: no slot is idle while work waits."""
        slots, chance, system = WORKERS * SLOTS_EACH, random.Random(1), self._shoal.system
        print(f"{slots:,} slots on {WORKERS} workers, with operations of about {NAP_SECONDS} s")
        wanted = [NAP_SECONDS * chance.uniform(0.5, 1.5) for _ in range(slots * NAPS_FOR_EACH_SLOT)]
        naps = {"name": "naps", "type": "nap", "params": {"forEach": wanted}, "payload": "@<item>"}
        with contextlib.ExitStack() as stack:
            arguments = ("tests.bench.wide_functions:slow_worker", "--concurrency", SLOTS_EACH)
            workers = [stack.enter_context(running_worker(system, *arguments)) for _ in range(WORKERS)]
            with Usage(self._shoal.pids | {f"slow-{n}": each.pid for n, each in enumerate(workers)}) as usage:
                submitted = time.monotonic()
                outputs = await self._shoal.outputs(msgspec.json.encode({"customerId": CUSTOMER, "operations": [naps]}))
        asked, starts, ends = zip(*msgspec.json.decode(outputs["naps"]), strict=True)
        check(list(asked), wanted)
        first, last = sorted(starts)[slots - 1], max(starts)
        held = sum(max(0, min(end, last) - max(start, first)) for start, end in zip(starts, ends, strict=True))
        utilisation = held / (slots * (last - first))
        report(f"from submission until {slots:,} operations have begun", first - submitted, "s")
        report("rate from then until the last has begun", (len(wanted) - slots) / (last - first), "ops/s")
        report("slots in use meanwhile", 100 * utilisation, "%")
        usage.report(len(wanted))
        return 1 / utilisation

    async def _limited(self, title: str, type: str, slots: int) -> float:
        await self._shoal.call("PUT", f"/limit/{type}", {"maximumRunning": slots})
        return await compare(title, Load(self._shoal, [chain(type)]), self._plain._replace(ready=min(slots, READY)))

    async def _beside_plain(self, title: str, samples: Sequence[Sample]) -> float:
        return await compare(title, Load(self._shoal, samples), self._plain)


async def compare(title: str, case: Load, plain: Load) -> float:
    print(title, flush=True)
    return report("gap", await measure("plain", plain) / await measure("this", case), "times")


async def measure(name: str, load: Load) -> float:
    """Gives operations a second."""
    samples, usage = itertools.cycle(load.samples), Usage(load.shoal.pids)
    await run_round(load, samples, Usage({}))  # untimed, since the checkpoint of what ran before falls in it
    rounds = [await run_round(load, samples, usage) for _ in range(ROUNDS)]
    rate = report(f"{name}, {load.in_flight} in flight", [done / seconds for done, seconds in rounds], "ops/s")
    usage.report(sum(done for done, _ in rounds))
    return rate


async def run_round(load: Load, samples: Iterator[Sample], usage: Usage) -> tuple[int, float]:
    """Gives the operations done, and the seconds that they took."""
    shoal, done = load.shoal, dict[str, Sample]()

    async def run_one(_: int) -> None:
        sample = next(samples)
        progress = await shoal.run(sample.agenda)
        check(progress.outputs, sample.outputs)
        done[progress.id] = sample

    with usage:
        began = time.perf_counter()
        await crowd(run_one, load.in_flight, SECONDS)
        await shoal.catch_up()
        await read_logs(shoal, next(reversed(done)))  # they have a topic of their own to catch up with
        seconds = time.perf_counter() - began
    for progress_id, sample in done.items():
        if sample.logs:
            check(await read_logs(shoal, progress_id), sample.logs)
    return sum(len(sample.outputs) for sample in done.values()), seconds


async def read_logs(shoal: ShoalEngine, progress_id: str) -> dict[str, list[str]]:
    logs, cursor = defaultdict(list), ""
    while True:
        page = msgspec.json.decode(await shoal.call("GET", f"/progress/agenda/{progress_id}/logs?limit=1000{cursor}"))
        for line in page["all"]:
            logs[line["operation"]].append(line["text"])
        if page.get("ended"):
            return dict(logs)
        cursor = f"&cursor={page['next']}"
