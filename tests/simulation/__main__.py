"""Runs many seeds of every simulation: python -m tests.simulation [--seeds N] [--first N] [names]"""

import argparse
import logging
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor
from itertools import repeat

from tests.simulation.scenarios import SCENARIOS


def failure(name, seed):
    logging.disable()  # the throws that a scenario plants would drown the report
    try:
        SCENARIOS[name](seed).run()
    except Exception:
        return f"{name}, seed {seed}:\n{traceback.format_exc()}"
    return None


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(SCENARIOS))
    parser.add_argument("--seeds", type=int, default=2500)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--processes", type=int)
    options = parser.parse_args()
    seeds, failed = range(options.first, options.first + options.seeds), 0
    with ProcessPoolExecutor(options.processes) as pool:
        for name in options.names:
            for report in filter(None, pool.map(failure, repeat(name), seeds, chunksize=20)):
                print(report, flush=True)
                failed += 1
    print(f"{len(seeds) * len(options.names) - failed} passed, {failed} failed")
    sys.exit(bool(failed))
