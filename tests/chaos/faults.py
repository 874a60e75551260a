"""What is done to the installation. Each fault mends itself before it returns."""

import resource
import signal
import time
from collections import Counter
from contextlib import suppress
from random import Random

import psutil

from shoal.local.services import SERVICES
from tests.chaos.installation import SESSION_SECONDS

KINDS = ("kill", "freeze", "reset", "stall", "roll", "fill_disk")


class Faults:
    """Two series run side by side, so that faults overlap. At most one broker is broken at a time."""

    def __init__(self, installation, seed, stop):
        self._installation, self._seed, self._stop = installation, seed, stop
        self.counts = Counter()

    def against_services(self):
        chance = Random(f"{self._seed} services")
        for kind, group in zip(_dealt(chance, KINDS), _dealt(chance, [*SERVICES, "scheduler", "worker"]), strict=True):
            if self._stop.wait(chance.uniform(1, 4)):
                return
            self._inflict(kind, f"{group}-{chance.randrange(2)}", chance)

    def against_storage(self):
        chance = Random(f"{self._seed} storage")
        for kind in _dealt(chance, KINDS):
            if self._stop.wait(chance.uniform(8, 20)):
                return
            self._inflict(kind, "postgres" if kind in ("reset", "stall") else f"kafka-{chance.randrange(3)}", chance)
            self._installation.brokers.wait_until_whole()

    def _inflict(self, kind, name, chance):
        seconds = SESSION_SECONDS + chance.uniform(1, 6) if kind in ("freeze", "stall") else chance.uniform(0, 5)
        print(
            f"{time.strftime('%T')}  {kind} {name}, {seconds:.1f} s",
            flush=True,
        )
        self.counts[kind] += 1
        getattr(self, kind)(name, seconds)

    def kill(self, name, seconds):
        with self._installation.in_hand(name) as process:
            process.kill()
            time.sleep(seconds)

    def freeze(self, name, seconds):
        with self._installation.in_hand(name) as process:
            process.signal(signal.SIGSTOP)
            time.sleep(seconds)
            process.signal(signal.SIGCONT)

    def reset(self, name, seconds):
        self._installation.network.refuse(name)
        time.sleep(seconds)
        self._installation.network.mend(name)

    def stall(self, name, seconds):
        self._installation.network.stall(name)
        time.sleep(seconds)
        self._installation.network.mend(name)

    def roll(self, name, seconds):
        """SIGTERM and a new start, for each of its kind in turn."""
        for each in self._installation.processes:
            if each[:-1] == name[:-1] and not self._stop.is_set():
                with self._installation.in_hand(each) as process:
                    process.stop(30)
                if each.startswith("kafka"):
                    self._installation.brokers.wait_until_whole()
                time.sleep(seconds)

    def fill_disk(self, name, seconds):
        """No write to a file succeeds, for the process and whatever it starts meanwhile."""
        with self._installation.in_hand(name) as process:
            _limit_files(process.pid, 0)
            time.sleep(3 + seconds)
            if process.running:
                _limit_files(process.pid, resource.RLIM_INFINITY)
            else:
                print(f"          {name} has died of it", flush=True)


def _limit_files(pid, size):
    with suppress(psutil.NoSuchProcess):
        for process in [parent := psutil.Process(pid), *parent.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.rlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


def _dealt(chance, cards):
    """Each comes once before any comes again, so that a short run meets them all."""
    while True:
        yield from chance.sample(cards, len(cards))
