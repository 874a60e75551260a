"""Operations as local processes, beside a bare subprocess loop; and the cost of one as an agenda grows."""

import asyncio
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.bench import workloads
from tests.bench.figures import WARM_UP_SECONDS, report, sized
from tests.bench.shoal_engine import running_shoal
from tests.bench.usage import Usage
from tests.bench.workloads import check, crowd, seconds_for

ADD_ONE = [
    "/bin/sh",
    "-c",
    'read -r payload < "$SHOAL_PAYLOAD_FILE"; n=${payload#*:}; echo "shoal:result {\\"n\\":$((${n%\\}} + 1))}"',
]
BARE_THREADS = 4
SECONDS, ROUNDS = sized(2.5, 0.3), sized(3, 1)
SMALL, LARGE = sized((1000, 10_000), (20, 200))


def bare_rate(payload_file: Path) -> float:
    """Processes a second, with nothing around them."""
    environment, began = {"PATH": os.defpath, "SHOAL_PAYLOAD_FILE": str(payload_file)}, time.perf_counter()

    def loop(_: int) -> int:
        count = 0
        while time.perf_counter() < began + SECONDS:
            check(subprocess.run(ADD_ONE, env=environment, stdout=subprocess.PIPE).stdout, b'shoal:result {"n":42}\n')
            count += 1
        return count

    with ThreadPoolExecutor(BARE_THREADS) as threads:
        return sum(threads.map(loop, range(BARE_THREADS))) / (time.perf_counter() - began)


async def main() -> None:
    async with running_shoal(config={"handlers": {"inc": {"command": ADD_ONE}}}) as shoal:
        (payload_file := shoal.system.folder / "payload.json").write_text('{"n":41}')
        await crowd(shoal.chain, sized(workloads.MANY, 4), WARM_UP_SECONDS)

        for title, in_flight in (("many", sized(workloads.MANY, 4)), ("flood", sized(workloads.FLOOD, 16))):
            bare, ours, operations, usage = [], [], 0, Usage(shoal.pids)
            for _ in range(ROUNDS):
                bare.append(await asyncio.to_thread(bare_rate, payload_file))
                with usage:
                    done, seconds = await crowd(shoal.chain, in_flight, SECONDS)
                ours.append(done / seconds)
                operations += done
            print(title)
            report(f"bare subprocess loop, {BARE_THREADS} threads", bare, "ops/s")
            report("Shoal", ours, "ops/s")
            usage.report(operations)
            report("Shoal over the bare loop", [a / b for a, b in zip(ours, bare, strict=True)], "times", at_least=0.6)

        print("chain")
        length = sized(workloads.LONG_CHAIN, 10)
        report("Shoal", [await seconds_for(shoal.chain(length)) * 1000 / length for _ in range(ROUNDS)], "ms/op")

        print("fan")
        small = [await seconds_for(shoal.fan(SMALL)) * 1000 / SMALL for _ in range(ROUNDS)]
        small_cost = report(f"an agenda of {SMALL:,} operations", small, "ms/op")
        large = await seconds_for(shoal.fan(LARGE)) * 1000 / LARGE
        report(f"an agenda of {LARGE:,} operations", large, "ms/op")
        report("the large agenda's cost for each over the small one's", large / small_cost, "times", at_most=1.5)
