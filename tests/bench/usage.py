"""What a set of processes spends while a workload runs."""

import contextlib
import os
import threading
from collections.abc import Mapping

import psutil

from tests.bench.figures import number

SAMPLE_SECONDS = 0.25


class Usage:
    """`with Usage({"scheduler": pid}) as usage:` leaves CPU seconds and peak resident megabytes, by name.

    A process's descendants count as its own, except those that are named themselves, and those of this process.
    Several blocks add up.
    """

    def __init__(self, pids: Mapping[str, int]) -> None:
        self._roots = {name: psutil.Process(pid) for name, pid in pids.items()}
        self.cpu_seconds = dict.fromkeys(pids, 0.0)
        self.peak_megabytes = dict.fromkeys(pids, 0.0)

    def __enter__(self) -> "Usage":
        self._families = {name: self._family(root) for name, root in self._roots.items()}
        self._before = self._cpu_seconds()
        self._done = threading.Event()
        self._sampler = threading.Thread(target=self._sample, daemon=True)
        self._sampler.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._sampler.join()
        for name, spent in self._cpu_seconds().items():
            self.cpu_seconds[name] += spent - self._before[name]

    def report(self, operations: int, what: str = "operation") -> None:
        microseconds = {name: seconds * 1e6 / operations for name, seconds in self.cpu_seconds.items()}
        for title, shares in ((f"CPU for each {what}, µs", microseconds), ("peak memory, MB", self.peak_megabytes)):
            parts = ", ".join(f"{name} {number(share)}" for name, share in shares.items())
            print(f"    {title}: {number(sum(shares.values()))} ({parts})", flush=True)

    def _family(self, process: psutil.Process) -> list[psutil.Process]:
        family = [process]
        with contextlib.suppress(psutil.NoSuchProcess):
            for child in process.children() if process.pid != os.getpid() else ():
                if child not in self._roots.values():
                    family += self._family(child)
        return family

    def _cpu_seconds(self) -> dict[str, float]:
        spent = dict.fromkeys(self._families, 0.0)
        for name, family in self._families.items():
            for process in family:
                with contextlib.suppress(psutil.NoSuchProcess):
                    spent[name] += sum(process.cpu_times()[:4])  # its own, and that of the children it has reaped
        return spent

    def _sample(self) -> None:
        while True:
            is_last = self._done.wait(SAMPLE_SECONDS)
            for name, family in self._families.items():
                with contextlib.suppress(psutil.NoSuchProcess):
                    resident = sum(process.memory_info().rss for process in family if process.is_running())
                    self.peak_megabytes[name] = max(self.peak_megabytes[name], resident / 1e6)
            if is_last:
                return
