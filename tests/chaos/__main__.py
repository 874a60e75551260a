"""Breaks a whole installation under checked load, and says whether anything was lost: make chaos ARGS="--minutes 2" """

import argparse
import asyncio
import random
import resource
import sys
import tempfile
import threading
from pathlib import Path

import uvloop

from tests.chaos.faults import Faults
from tests.chaos.installation import SECRET, installed
from tests.chaos.traffic import Traffic

GUARANTEES = ("lost", "stuck", "wrong result", "missing webhook", "over the limit", "bad reply", "secret shown")
PATIENCE_SECONDS = 120
"""After the last fault, with nothing moving."""


async def storm(installation, options):
    faults = Faults(installation, options.seed, stop := threading.Event())
    async with Traffic(installation, options.seed) as traffic:
        series = asyncio.gather(*map(asyncio.to_thread, (faults.against_services, faults.against_storage)))
        try:
            await traffic.submit(options.rate, options.minutes * 60)
        finally:
            stop.set()
            await series
        await traffic.settle(PATIENCE_SECONDS)
    return faults, traffic


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument(
        "--seed", type=int, default=random.randrange(10**6), help="chooses the faults, not their timing"
    )
    parser.add_argument("--rate", type=float, default=50, help="agendas a second")
    parser.add_argument("--logs", type=Path, help="a folder for every process's log; a failed run always keeps them")
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    print(f"seed {options.seed}", flush=True)
    with installed() as installation:
        has_failed = True
        try:
            faults, traffic = uvloop.run(storm(installation, options))
            broken = traffic.broken
            broken["secret shown"] += [name for name, each in installation.processes.items() if SECRET in each.logs()]
            has_failed = any(broken.values())
        finally:
            if logs := options.logs or (has_failed and Path(tempfile.mkdtemp(prefix="shoal-chaos-logs-"))):
                installation.save_logs(logs)
                print(f"the logs are in {logs}")
        print(f"{faults.counts.total():,} faults: {', '.join(f'{n} {kind}' for kind, n in faults.counts.items())}")
        print(f"{traffic.submitted:,} agendas and {traffic.operations:,} operations", end="; ")
        print("the slowest took {:.0f} s ({})".format(*traffic.slowest))
        print("{:,} webhooks, and {:,} repeats".format(*traffic.webhooks))
        print(f"processes that exited by themselves: {dict(installation.own_deaths) or 'none'}")
        for guarantee in GUARANTEES:
            print(f"{guarantee}: {len(broken[guarantee]) or 'none'}", *broken[guarantee][:3], sep="\n  ")
        print("FAILED" if has_failed else "PASSED", flush=True)
    return has_failed


if __name__ == "__main__":
    sys.exit(main())
