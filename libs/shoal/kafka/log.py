"""An owner's way to a real broker."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain

from confluent_kafka import OFFSET_BEGINNING, KafkaError, KafkaException, Producer
from confluent_kafka import Message as KafkaRecord

from shoal.clock import now_ms
from shoal.core import Core
from shoal.kafka.cluster import Cluster, until_kafka_answers
from shoal.kafka.owner import Output
from shoal.kafka.state_rows import stored_row
from shoal.kafka.store import Store
from shoal.messages.topics import TOMBSTONE_LIFE_MS, Topic

Delivered = Callable[[KafkaError | None, KafkaRecord], None]

PATIENCE_MS = 10
FIRST_SECONDS = 2
"""The wait for a record that goes first. Once it has run out, none waits until the broker has caught up."""
SIFTED_BYTES = 16 << 20
ROW_BYTES = 200
"""About what a row takes in memory, beside its value."""


class Outputs:
    """The plain producer that a host's owners share. A broker's cost is by the request, so it writes in bursts."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._producer = cluster, cluster.producer(linger_ms=100)
        self._held: dict[Topic, list[Output]] = {}
        self._held_since_ms: int | None = None
        self._is_keeping_up = True

    def send(self, output: Output) -> None:
        self._held.setdefault(output.topic, []).append(output)
        if not output.can_wait:
            self._release(output.topic)
        if output.topic.goes_first and self._is_keeping_up:
            self._is_keeping_up = self._producer.flush(FIRST_SECONDS) == 0

    def write(self, local_ms: int) -> int | None:
        """Write what cannot wait longer. Gives the time until the rest must go."""
        if not self._held:
            self._held_since_ms = None
        elif self._held_since_ms is None:
            self._held_since_ms = local_ms
        elif local_ms >= self._held_since_ms + PATIENCE_MS:
            self._release_all()
        # Waiting here for the broker lets the next batch of input gather.
        self._is_keeping_up |= self._producer.flush(0.1) == 0
        return None if self._held_since_ms is None else self._held_since_ms + PATIENCE_MS - local_ms

    def flush(self, timeout_seconds: float) -> bool:
        """Says whether the broker has everything."""
        self._release_all()
        return self._producer.flush(timeout_seconds) == 0

    def discard(self) -> None:
        self._held.clear()
        self._producer.purge()

    def _release_all(self) -> None:
        for topic in list(self._held):
            self._release(topic)
        self._held_since_ms = None

    def _release(self, topic: Topic) -> None:
        for output in self._held.pop(topic):
            _produce(self._cluster, self._producer, output, _insist)


class KafkaLog:
    def __init__(self, cluster: Cluster, core_type: type[Core], partition: int, outputs: Outputs) -> None:
        """Fences the partition's earlier owner, so it is made only on assignment, and before restoring."""
        self._cluster, self._state, self._partition, self._outputs = cluster, core_type.STATE, partition, outputs
        self._transactions = cluster.producer(
            transactional_id=f"{cluster.config.prefix}.{core_type.NAME}.{partition}",
            transaction_timeout_ms=60_000,
            linger_ms=100,
        )
        until_kafka_answers(self._transactions.init_transactions)(5)
        self._committer = ThreadPoolExecutor(1, "checkpoint")

    def catch_up(self, store: Store) -> None:
        """Copy into the store what other owners have committed."""
        offset, synced_ms = store.position()
        began_ms, codec = now_ms(), self._cluster.codec_for(self._state)
        if began_ms - synced_ms > TOMBSTONE_LIFE_MS // 2:  # it may have missed deletions
            store.clear()
            offset = 0
        try:
            runs = self._cluster.read_to_end(self._state, self._partition, offset or OFFSET_BEGINNING)
            for latest, next_offset in _sifted(chain.from_iterable(runs)):
                store.apply([stored_row(codec, *row) for row in sorted(latest.items())], next_offset, began_ms)
        except KafkaException as error:
            if error.args[0].code() == KafkaError._AUTO_OFFSET_RESET:  # the broker was restored from a backup
                store.clear()
            raise

    def send(self, output: Output) -> None:
        self._outputs.send(output)

    def flush(self) -> bool:
        return self._outputs.flush(0.5)

    def commit(self, outputs: Iterable[Output]) -> Future[int]:
        return self._committer.submit(self._commit, outputs)

    def _commit(self, outputs: Iterable[Output]) -> int:
        producer, offsets = self._transactions, []
        *others, last = outputs
        producer.begin_transaction()
        for output in others:
            _produce(self._cluster, producer, output, None)
        _produce(self._cluster, producer, last, lambda _, record: offsets.append(record.offset()))
        until_kafka_answers(producer.commit_transaction)(5)
        return offsets[0] or 0

    def close(self) -> None:
        self._committer.shutdown(wait=False)


def _sifted(records: Iterable[KafkaRecord]) -> Iterator[tuple[dict[bytes, bytes | None], int]]:
    """The last value of each key, and the next offset, for one long stretch at a time. Most rows are soon replaced."""
    latest: dict[bytes, bytes | None] = {}
    size = next_offset = 0
    for record in records:
        latest[record.key() or b""], next_offset = record.value(), (record.offset() or 0) + 1
        if (size := size + len(record) + ROW_BYTES) > SIFTED_BYTES:
            yield latest, next_offset
            latest, size = {}, 0
    if latest:
        yield latest, next_offset


def _produce(cluster: Cluster, producer: Producer, output: Output, delivered: Delivered | None) -> None:
    topic, key = cluster.name(output.topic), output.key or None
    while True:
        try:
            return producer.produce(topic, output.value, key, output.partition, on_delivery=delivered)
        except BufferError:
            producer.poll(0.1)


def _insist(error: KafkaError | None, _: KafkaRecord) -> None:
    if error:
        raise KafkaException(error)
