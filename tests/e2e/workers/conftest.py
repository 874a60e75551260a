import itertools
from contextlib import ExitStack

import pytest

from shoal import Client
from tests.support.system import Services
from tests.support.waiting import eventually
from tests.support.workers import running_worker

FUNCTIONS = "tests.e2e.workers.functions:worker"
CONFIG = {"kafka": {"partitions": 2}, "scheduler": {"retry_delay_seconds": 0.05}}
_prefixes = (f"own{number}-" for number in itertools.count())


@pytest.fixture(scope="package")
def system(kafka):
    """Two hatcheries, with a worker on the first. Tests that break a hatchery break the second."""
    services = {"agenda-api": 1, "scheduler": 1, "hatchery": 2}
    with Services(kafka, CONFIG, services) as system, running_worker(system, FUNCTIONS, "--name", "resident"):
        yield system


@pytest.fixture(scope="package")
def client(system):
    with Client(data=system.data) as client:
        yield client


class Scene:
    """One test's own operation types, workers and held jobs."""

    def __init__(self, system, client, folder, stack):
        self.system, self.client, self.folder, self.prefix, self._stack = system, client, folder, next(_prefixes), stack

    def worker(self, *options, replica=0, token=None, wait=True):
        environment = {
            "TYPE_PREFIX": self.prefix,
            "SHOAL_HATCHERY_ADDRESS": self.system.replica("hatchery", replica).address,
            "SHOAL_TOKEN": token or self.system.token,
        }
        worker = running_worker(self.system, FUNCTIONS, *options, environment=environment, wait=wait)
        return self._stack.enter_context(worker)

    def submit(self, function, payload, count=1, **params):
        each = {"type": self.prefix + function, "payload": payload, "params": params}
        operations = [each | {"name": f"job{number}"} for number in range(count)]
        return self.client.submit({"customerId": "acme", "operations": operations}).id

    def hold(self, count=1, **params):
        return self.submit("hold", {"folder": str(self.folder)}, count, **params)

    def pids(self, event):
        """Of the worker in which each held job has "began" or "ended"."""
        return sorted(int(file.name.split("-")[1]) for file in self.folder.glob(f"{event}-*"))

    def until(self, event, *workers):
        eventually(lambda: self.pids(event) == sorted(worker.pid for worker in workers))

    def finish(self, agenda):
        """Let the held jobs end. Gives the operations."""
        (self.folder / "open").touch()
        progress = self.client.wait(agenda, timeout_seconds=90)
        assert progress.state == "succeeded", progress.reason
        return progress.operation_progress


@pytest.fixture
def scene(system, client, tmp_path):
    with ExitStack() as stack:
        yield Scene(system, client, tmp_path, stack)
        (tmp_path / "open").touch()
