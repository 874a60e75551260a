"""How soon `shoal up` is ready, and what it uses while idle."""

import time

import psutil

from shoal.local.training import train_once
from tests.bench.figures import report, sized
from tests.bench.usage import Usage
from tests.support import load
from tests.support.system import Up


def seconds_to_start(up):
    began = time.monotonic()
    up.start_all()
    return time.monotonic() - began


def main():
    train_once()
    fresh, again = [], []
    for _ in range(sized(3, 1)):
        up = Up(None, load.CONFIG, load.FILES)
        began = time.monotonic()
        with up:
            fresh.append(time.monotonic() - began)
            load.submit(up, ["proof"])
            load.checked_outputs(up, "proof")
            if len(fresh) == 1:
                measure_idling(up)
            up.stop_all()
            again.append(seconds_to_start(up))
            load.checked_outputs(up, "proof")
    report("ready, in a new folder", fresh, "s", at_most=6)
    report("ready, after a stop", again, "s", at_most=6)


def measure_idling(up):
    time.sleep(sized(30, 1))  # until then the JVM is still compiling
    seconds, supervisor = sized(15, 3), psutil.Process(up.supervisor.pid)
    with Usage({"supervisor": supervisor.pid, **up.connection["pids"]}) as usage:
        time.sleep(seconds)
    percent = {name: 100 * spent / seconds for name, spent in usage.cpu_seconds.items()}
    for title, shares, unit, bound in [
        ("CPU", percent, "% core", 5),
        ("resident memory", usage.peak_megabytes, "MB", 900),
    ]:
        report(f"idle {title}, in all", sum(shares.values()), unit, at_most=bound)
        print("    " + ", ".join(f"{name} {share:.1f}" for name, share in shares.items()))
