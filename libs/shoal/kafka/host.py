"""Runs a core on whichever inbox partitions the consumer group gives this replica."""

import logging
import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from confluent_kafka import Consumer, KafkaException, TopicPartition
from confluent_kafka import Message as KafkaRecord

from shoal.config import Config
from shoal.core import Core
from shoal.kafka.cluster import Cluster, close_member, fetch_wait_ms, take, tolerate, until_kafka_answers
from shoal.kafka.log import KafkaLog, Outputs
from shoal.kafka.owner import Owner, Record, Rewind
from shoal.kafka.store import Store
from shoal.messages.base import Message
from shoal.telemetry.inbox import REJOINS, count_batch
from shoal.telemetry.metrics import gauge

logger = logging.getLogger(__name__)

CHECKPOINT_MS = 2000
QUIET_CHECKPOINT_MS = 20_000
"""While less than QUIET_WORK would have to be replayed. Heartbeats alone should not cost transactions."""
QUIET_WORK = 200
MOST_UNSAVED_WORK = 30_000
"""Changes stay in memory until they are committed, so reading may run only this far ahead of the checkpoints."""
LONGEST_POLL_MS = 500


class Effects(Protocol):
    """The shell around a core. Both are called on the host's thread: `perform` must not block, `drop` only briefly."""

    def perform(self, partition: int, effects: list[Any]) -> None: ...

    def drop(self, partition: int) -> None:
        """Forget the partition's effects. Whoever owns it next is given the unfinished ones."""


@dataclass
class _Held:
    owner: Owner
    log: KafkaLog
    store: Store
    replays_until: int | None
    """The inbox's end when it was restored, or None once that has been reached."""
    saved_ms: int

    def checkpoint(self) -> None:
        self.owner.checkpoint()
        self.saved_ms = _local_ms()


class Host:
    def __init__(
        self,
        config: Config,
        cluster: Cluster,
        core_type: type[Core],
        greeting: Sequence[Message] = (),
        effects: Effects | None = None,
    ) -> None:
        """`greeting` is written to each partition's inbox on taking it over: the way for settings to reach a core."""
        self._config, self._cluster, self._core_type = config, cluster, core_type
        self._greeting, self._effects = greeting, effects
        self._inbox = cluster.name(core_type.INBOX)
        self._held: dict[int, _Held] = {}
        self._joined = False
        gauge("shoal_inbox_partitions_owned", "Inbox partitions that this replica owns", lambda: len(self._held))

    @property
    def ready(self) -> bool:
        return self._joined and all(held.replays_until is None for held in list(self._held.values()))

    @property
    def partitions(self) -> list[int]:
        return sorted(self._held)

    @property
    def cores(self) -> list[Any]:
        """For measuring only: they are changing on the host's thread."""
        return [held.owner.core for held in list(self._held.values()) if held.replays_until is None]

    def run(self, stop: threading.Event) -> None:
        """Blocks until told to stop. Give it a thread, or a process, of its own."""
        with ExitStack() as stack:
            if self._config.instance:
                self._folder = self._config.data / "state" / f"{self._core_type.NAME}-{self._config.instance}"
                self._folder.mkdir(0o700, parents=True, exist_ok=True)
            else:
                self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="shoal-state-")))
            while not stop.is_set():
                try:
                    self._take_part(stop)
                except KafkaException as error:
                    # Fenced, or an output failed. Either way the truth is in the checkpoint, not in memory.
                    logger.warning("rejoining the group: %s", error)
                    REJOINS.inc()
                    stop.wait(0.2)

    def _take_part(self, stop: threading.Event) -> None:
        name = self._core_type.NAME
        static = {"group_instance_id": f"{name}-{self._config.instance}"} if self._config.instance else {}
        self._outputs, self._is_leaving = Outputs(self._cluster), False
        consumer = self._cluster.consumer(
            group_id=f"{self._cluster.config.prefix}.{name}",
            group_protocol="classic",  # the newer protocol allows no session shorter than 45 seconds
            partition_assignment_strategy="cooperative-sticky",
            session_timeout_ms=self._cluster.config.session_timeout_seconds * 1000,
            heartbeat_interval_ms=2000,
            fetch_wait_max_ms=fetch_wait_ms(self._cluster.partitions, 3000),
            **static,
        )
        try:
            consumer.subscribe([self._inbox], on_assign=self._assigned, on_revoke=self._revoked, on_lost=self._lost)
            wait_ms = 0
            while not stop.is_set():
                self._read(consumer, take(consumer, wait_ms / 1000))
                wait_ms = min([LONGEST_POLL_MS, *(self._tend(held) for held in self._held.values())])
                wait_ms = min(wait_ms, self._outputs.write(_local_ms()) or wait_ms)
            self._hand_over(list(self._held))
        finally:
            self._joined, self._is_leaving = False, True
            self._drop(list(self._held))
            self._outputs.discard()
            close_member(consumer)

    def _assigned(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        if self._is_leaving:
            return
        used = [place for place in partitions if place.partition < self._cluster.partitions]
        for place in used:
            began_ms = _local_ms()
            log = KafkaLog(self._cluster, self._core_type, place.partition, self._outputs)
            store = Store(self._folder / f"{self._cluster.layout.id}-{place.partition}.sqlite")
            cluster = self._cluster
            owner = Owner(
                self._core_type,
                place.partition,
                cluster.partitions,
                cluster.partition_of,
                store,
                log,
                cluster.codec_for,
            )
            held = self._held[place.partition] = _Held(owner, log, store, 0, _local_ms())
            log.catch_up(store)
            place.offset = self._restore(consumer, held)
            logger.info("took over %s, partition %d, in %d ms", self._inbox, place.partition, _local_ms() - began_ms)
            if self._greeting:
                owner.post(self._greeting)
        consumer.incremental_assign(partitions)
        self._joined = True

    def _restore(self, consumer: Consumer, held: _Held) -> int:
        offset = held.owner.restore()
        place = TopicPartition(self._inbox, held.owner.partition)
        start, held.replays_until = until_kafka_answers(consumer.get_watermark_offsets)(place, timeout=5)
        if offset < start:
            logger.error("%s: records %d to %d expired before they were read", place, offset, start - 1)
        return offset

    def _read(self, consumer: Consumer, records: list[KafkaRecord]) -> None:
        rewound = set()
        for record in records:
            if error := record.error():
                tolerate(error, self._inbox)
                continue
            partition = record.partition() or 0
            if partition in rewound or (held := self._held.get(partition)) is None:
                continue
            try:
                held.owner.read(Record(record.offset() or 0, record.timestamp()[1], record.value()), _local_ms())
            except Rewind:
                rewound.add(partition)
                if self._effects:
                    self._effects.drop(partition)
                consumer.seek(TopicPartition(self._inbox, partition, self._restore(consumer, held)))
            if held.owner.unsaved_work > MOST_UNSAVED_WORK:
                held.owner.finish_checkpoint(wait=True)
                held.checkpoint()
        if records and not records[0].error():
            count_batch(len(records), records[0].timestamp()[1])

    def _tend(self, held: _Held) -> int:
        """Do what is due for a partition, and say how long it can be left."""
        owner, local_ms = held.owner, _local_ms()
        effects, owner.context.effects = owner.context.effects, []
        if held.replays_until is not None:
            effects = []
            if owner.next_offset >= held.replays_until:
                held.replays_until, effects = None, owner.core.unfinished_effects()
        if effects and self._effects:
            self._effects.perform(owner.partition, effects)
        if not (has_more := owner.finish_checkpoint()):
            held.store.fold()
        interval_ms = CHECKPOINT_MS if owner.unsaved_work >= QUIET_WORK else QUIET_CHECKPOINT_MS
        if owner.unsaved_work and local_ms - held.saved_ms >= interval_ms:
            held.checkpoint()
        wait_ms = owner.tick_if_due(local_ms)
        return 0 if has_more else wait_ms

    def _revoked(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        self._hand_over([place.partition for place in partitions if place.partition in self._held])

    def _lost(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        self._drop([place.partition for place in partitions if place.partition in self._held])

    def _hand_over(self, partitions: list[int]) -> None:
        if partitions and self._outputs.flush(2):  # with the broker away, the next owner replays instead
            for partition in partitions:
                owner = self._held[partition].owner
                owner.finish_checkpoint(wait=True)
                owner.checkpoint()
                owner.finish_checkpoint(wait=True)
        self._drop(partitions)

    def _drop(self, partitions: list[int]) -> None:
        for partition in partitions:
            held = self._held.pop(partition)
            held.log.close()
            held.store.close()
            if self._effects:
                self._effects.drop(partition)


def _local_ms() -> int:
    return int(time.monotonic() * 1000)
