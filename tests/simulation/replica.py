"""What `Host` does for one partition, a step at a time."""

from shoal.kafka.codec import codec_for
from shoal.kafka.owner import Owner, Record, Rewind
from shoal.kafka.state_rows import stored_row
from shoal.kafka.store import Store
from tests.simulation.log import MemoryLog


class Replica:
    def __init__(self, broker, core_type, partition, greeting=(), store=None, skew_ms=0, expected_throws=()):
        self._expected_throws = expected_throws
        self.broker, self.core_type, self.partition, self._skew_ms = broker, core_type, partition, skew_ms
        self.log = MemoryLog(broker, (core_type.NAME, partition))
        self.store = store or Store(":memory:")
        state = broker.records[core_type.STATE, partition]
        codec = codec_for(core_type.STATE)
        rows = [stored_row(codec, key.encode(), value) for _, key, value in state[self.store.position()[0] :]]
        self.store.apply(rows, len(state), broker.now_ms)
        self.owner = Owner(core_type, partition, broker.partitions, broker.partition_of, self.store, self.log)
        self._restore()
        if greeting:
            self.owner.post(greeting)

    @property
    def core(self):
        return self.owner.core

    @property
    def _inbox(self):
        return self.broker.records[self.core_type.INBOX, self.partition]

    @property
    def is_idle(self):
        return self.owner.next_offset == len(self._inbox) and not any(self.log.unsent.values())

    def read(self, at_most=10**9):
        for _ in range(at_most):
            if (offset := self.owner.next_offset) == len(self._inbox):
                break
            time_ms, _, value = self._inbox[offset]
            try:
                self.owner.read(Record(offset, time_ms, value), self.broker.now_ms + self._skew_ms)
            except Rewind as rewind:
                if not isinstance(rewind.__cause__, self._expected_throws):
                    raise rewind.__cause__ from None
                self._restore()

    def tick_if_due(self):
        self.owner.tick_if_due(self.broker.now_ms + self._skew_ms)

    def take_effects(self):
        effects, self.owner.context.effects = self.owner.context.effects, []
        if self._replays_until is None:
            return effects
        if self.owner.next_offset < self._replays_until:
            return []
        self._replays_until = None
        return self.core.unfinished_effects()

    def checkpoint(self):
        self.owner.finish_checkpoint(wait=True)
        self.owner.checkpoint()
        self.owner.finish_checkpoint(wait=True)

    def _restore(self):
        self.owner.restore()
        self._replays_until = len(self._inbox)
