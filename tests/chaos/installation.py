"""Three brokers, PostgreSQL, two replicas of every service and two workers, with something to restart what dies."""

import shutil
import tempfile
import threading
from collections import Counter
from contextlib import ExitStack, contextmanager
from pathlib import Path

from sqlalchemy import make_url

from shoal.local.ports import LOOPBACK, free_ports
from shoal.local.services import SERVICES
from tests.chaos.brokers import Brokers
from tests.chaos.proxy import Network
from tests.support import load
from tests.support.postgres import own_postgres
from tests.support.processes import Process
from tests.support.system import SHOAL, Services, merged
from tests.support.tools import ROOT
from tests.support.waiting import eventually

SECRET = "never-in-a-log-7c1e"
"""Part of every password and token."""
PARTITIONS = 3
SESSION_SECONDS = 6
CONFIG = f"""
token = "{SECRET}-operator"
[kafka]
partitions = {PARTITIONS}
session_timeout_seconds = {SESSION_SECONDS}
[scheduler]
maximum_lost_attempts = 1000
longest_retry_delay_seconds = 2
[webhooks]
allow = ["127.0.0.0/8"]
longest_retry_seconds = 4
"""


class Installation:
    def __init__(self, stack, folder):
        names = [f"{service}-{number}" for service in SERVICES for number in range(2)]
        self.network = stack.enter_context(Network(names))
        self.brokers = stack.enter_context(Brokers(folder, self.network, f"{SECRET}-kafka"))
        database, (port,) = make_url(stack.enter_context(own_postgres())), free_ports(1)
        self.network.relay(port, database.port, "postgres")
        url = database.set(port=port, password=f"{SECRET}-sql").render_as_string(hide_password=False)
        self.brokers.wait_until_whole()
        shared = {"api": {"database": url}, "launcher": {"workspaces": str(folder / "workspaces")}}
        self.shoal = stack.enter_context(
            Services(self.brokers.client, merged(load.CONFIG, CONFIG, shared), (), load.FILES)
        )
        self.processes = {f"kafka-{number}": process for number, process in enumerate(self.brokers.processes)}
        for name in names:
            # One of each keeps its name and its disk through a restart, and the other starts from nothing.
            own = {"kafka": {"client": {"client.id": name}}} | ({"instance": ""} if name.endswith("1") else {})
            self.processes[name] = self.shoal.add(name[:-2], own, wait=False)
        for name in names:
            self.processes[name].wait_until_ready()
        for number, port in enumerate(free_ports(2)):
            self.network.relay(port, self.shoal.replica("hatchery", number).port, name := f"worker-{number}")
            command = [*SHOAL, "worker", "tests.chaos.functions:worker", "--concurrency=64"]
            found = {"SHOAL_HATCHERY_ADDRESS": f"{LOOPBACK}:{port}", "SHOAL_TOKEN": self.shoal.token}
            self.processes[name] = Process(command, folder / f"{name}.log", self.shoal.cli_environment | found, ROOT)
            stack.callback(self.processes[name].start().kill)
        eventually(lambda: all("serving" in self.processes[f"worker-{number}"].logs() for number in range(2)), 150)
        self.own_deaths = Counter()
        self._in_hand = {name: threading.Lock() for name in self.processes}
        closing = threading.Event()
        (restarter := threading.Thread(target=self._restart_the_dead, args=(closing,))).start()
        stack.callback(restarter.join)
        stack.callback(closing.set)

    def urls(self, service):
        return [replica.url for replica in self.shoal.replicas[service]]

    @contextmanager
    def in_hand(self, name):
        """A process that is left alone until the block ends, and runs after it."""
        with self._in_hand[name]:
            yield (process := self.processes[name])
            if not process.running:
                process.start()

    def save_logs(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        for name, process in self.processes.items():
            shutil.copy(process.log, folder / f"{name}.log")

    def _restart_the_dead(self, closing):
        while not closing.wait(0.5):
            for name, process in self.processes.items():
                if self._in_hand[name].acquire(blocking=False):
                    if not process.running:
                        self.own_deaths[name] += 1
                        process.start()
                    self._in_hand[name].release()


@contextmanager
def installed():
    with tempfile.TemporaryDirectory(prefix="shoal-chaos-") as folder, ExitStack() as stack:
        yield Installation(stack, Path(folder))
