"""A `shoal worker` beside a running system."""

from contextlib import contextmanager

from tests.support.names import fresh
from tests.support.processes import Process
from tests.support.system import SHOAL
from tests.support.tools import ROOT
from tests.support.waiting import eventually


@contextmanager
def running_worker(system, target, *options, environment=None, wait=True):
    """`target` is MODULE:WORKER, from the project's root. It is connected when the block begins, unless not `wait`."""
    log = system.folder / f"{fresh('worker')}.log"
    command = [*SHOAL, "worker", target, *map(str, options)]
    worker = Process(command, log, system.cli_environment | (environment or {}), ROOT).start()
    try:
        if wait:
            eventually(lambda: worker.insist_running() or "serving" in worker.logs())
        yield worker
    finally:
        worker.stop(5)
