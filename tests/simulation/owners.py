"""A service's owners, and all that can happen to them."""

from functools import partial

from tests.simulation.log import Fenced
from tests.simulation.replica import Replica


class Owners:
    def __init__(self, broker, chance, core_type, greeting=(), expected_throws=()):
        self._chance, self.core_type = chance, core_type
        self._replica = partial(Replica, broker, greeting=greeting, expected_throws=expected_throws)
        self.current = [self._replica(core_type, partition) for partition in range(broker.partitions)]
        self._old = []
        self.on_crash = lambda partition: None

    @property
    def cores(self):
        return [replica.core for replica in self.current]

    @property
    def running(self):
        """Old owners too, who do not know that they are."""
        return [*self.current, *self._old]

    def step(self, crash_chance=0.0):
        """Each does some of what it has to do, and may crash between any two actions."""
        chance = self._chance
        for replica in self.running:
            try:
                for action in self._actions(replica):
                    action()
                    # The moment after a commit is the most telling, since nothing before it will be repeated.
                    odds = crash_chance * (10 if action == getattr(replica.log.commit_under_way, "settle", None) else 1)
                    if chance.random() < odds and replica in self.current:
                        self.crash(replica)
                        break
            except Fenced:
                self._old = [each for each in self._old if each is not replica]

    def _actions(self, replica):
        chance, log = self._chance, replica.log
        yield lambda: replica.read(chance.choice([0, 1, 3, 50, 50]))
        yield replica.tick_if_due
        if chance.random() < (0.01 if log.is_fenced else 0.2):
            yield replica.owner.checkpoint
        if log.commit_under_way and not log.commit_under_way.done() and chance.random() < 0.7:
            yield log.commit_under_way.settle
        if chance.random() < 0.5:
            yield replica.owner.finish_checkpoint
        yield lambda: log.deliver(chance if chance.random() < 0.3 else None)

    def crash(self, old):
        """Restart one where it was, or move its partition while the old owner, unaware, goes on."""
        chance = self._chance
        moves = chance.random() < 0.4
        if moves:
            self._old = [*self._old[-1:], old]
        elif chance.random() < 0.5:
            old.log.deliver(chance)
        store, skew_ms = None if moves else old.store, chance.choice([0, -3_600_000, 86_400_000])
        self.current[old.partition] = self._replica(self.core_type, old.partition, store=store, skew_ms=skew_ms)
        self.on_crash(old.partition)

    def upgrade(self, core_type):
        self.core_type = core_type
        for replica in list(self.current):
            self.crash(replica)

    def settle(self):
        self._old.clear()
        while not all(replica.is_idle for replica in self.current):
            for replica in self.current:
                replica.read()
                replica.log.deliver()
        for replica in self.current:
            replica.checkpoint()
