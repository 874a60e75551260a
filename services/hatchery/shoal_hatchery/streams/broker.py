"""The calls that streams make to Kafka. A call that the broker does not answer raises KafkaUnavailable."""

import asyncio
import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec
from tenacity import retry, retry_if_exception_type, stop_after_delay, wait_fixed

from shoal.config.hatchery import HatcheryConfig
from shoal.kafka.cluster import Cluster, take
from shoal.kafka.offsets import Offsets, learn_leaders
from shoal.kafka.outbox import KafkaUnavailable
from shoal.messages.topics import LAYOUT, STREAM
from shoal.stubs.scynet_pb2 import DataMessage
from shoal_hatchery.streams.records import ENTRY_BYTES, PARTITION_SHIFT, Entry, decode

logger = logging.getLogger(__name__)

PATIENCE_SECONDS = 10
READERS = 4
_PATIENCE = stop_after_delay(PATIENCE_SECONDS)


class Broker:
    def __init__(self, config: HatcheryConfig, cluster: Cluster) -> None:
        self._config, self._cluster = config, cluster
        self._readers, self._of_thread = ThreadPoolExecutor(READERS, "stream reader"), threading.local()
        # Clients are made when first needed, so that a hatchery without streams starts fast and stays idle.
        self._admin = cache(cluster.admin)
        self._offsets = cache(lambda: Offsets(self._admin(), PATIENCE_SECONDS))
        self.producer = cache(
            lambda: cluster.producer(
                enable_gapless_guarantee=False,  # a failed publish is its caller's to repeat
                message_timeout_ms=2 * PATIENCE_SECONDS * 1000,
                linger_ms=1,  # with less, a large publish costs the client several times the CPU
                queue_buffering_max_messages=0,
                queue_buffering_max_kbytes=2**31 - 1,
            )
        )

    async def open_topic(self, topic: str, partitions: int) -> list[int]:
        """Create it if need be, and give each partition's next offset."""
        try:
            await asyncio.to_thread(self._create, topic, partitions)
        except KafkaException as error:
            logger.warning("cannot open topic %s: %s", topic, error.args[0].str())
            raise KafkaUnavailable from None
        return await self.offsets(topic, partitions, OffsetSpec.latest())

    def _create(self, topic: str, partitions: int) -> None:
        found = self.producer().list_topics(self._cluster.name(LAYOUT), timeout=PATIENCE_SECONDS)
        retention_ms = self._config.stream_retention_seconds * 1000
        settings = STREAM.settings | {
            "message.timestamp.type": "CreateTime",  # a seek finds a place in the publish order by it
            "retention.ms": str(retention_ms),
        }
        wanted = self._cluster.new_topic(topic, partitions, settings, len(found.brokers))
        try:
            self._admin().create_topics([wanted], request_timeout=PATIENCE_SECONDS)[topic].result()
        except KafkaException as error:
            if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                raise
        for client in (self._admin(), self.producer()):
            _await_leaders(client, topic)

    @retry(retry=retry_if_exception_type(KafkaUnavailable), wait=wait_fixed(0.05), stop=_PATIENCE, reraise=True)
    async def offsets(self, topic: str, partitions: int, where: OffsetSpec) -> list[int]:
        """-1 for a partition that has nothing as late as a given time."""
        try:
            offsets = await self._offsets().at(topic, range(partitions), where)
        except KafkaException:
            raise KafkaUnavailable from None
        return [offsets[partition] for partition in range(partitions)]

    async def read(self, topic: str, partition: int, start: int, end: int, most_bytes: int) -> tuple[list[Entry], int]:
        """The messages from `start`, and the offset up to which those are all that there are."""
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._readers, self._read, topic, partition, start, end, most_bytes)

    def _read(self, topic: str, partition: int, start: int, end: int, most_bytes: int) -> tuple[list[Entry], int]:
        consumer, deadline = self._consumer(), time.monotonic() + PATIENCE_SECONDS
        entries: list[Entry] = []
        try:
            _await_leaders(consumer, topic)
            consumer.assign([TopicPartition(topic, partition, start)])
            while time.monotonic() < deadline:
                for record in take(consumer, 0.5):
                    if error := record.error():
                        if error.code() == KafkaError._PARTITION_EOF:
                            return entries, max(start, min(end, record.offset() or 0))
                        raise KafkaException(error)
                    if (offset := record.offset() or 0) >= end:
                        return entries, end
                    key, order, data = decode(record.value() or b"", record.timestamp()[1])
                    name, place = (record.key() or b"").decode(errors="replace"), partition << PARTITION_SHIFT | offset
                    message = DataMessage(data=data, index=str(place), key=key, partitionKey=name, partition=partition)
                    entries.append((order, place, message, size := len(data) + len(name) + ENTRY_BYTES))
                    if (most_bytes := most_bytes - size) <= 0 or offset + 1 == end:
                        return entries, offset + 1
        except KafkaException as error:
            logger.warning("reading %s: %s", topic, error.args[0].str())
        finally:
            consumer.unassign()
        raise KafkaUnavailable

    def _consumer(self) -> Consumer:
        if not hasattr(self._of_thread, "consumer"):
            self._of_thread.consumer = self._cluster.consumer(
                enable_partition_eof=True, fetch_wait_max_ms=5, queued_max_messages_kbytes=2048, fetch_max_bytes=2 << 20
            )
        consumer: Consumer = self._of_thread.consumer
        return consumer


@retry(retry=retry_if_exception_type(KafkaException), wait=wait_fixed(0.01), stop=_PATIENCE, reraise=True)
def _await_leaders(client: AdminClient | Producer | Consumer, topic: str) -> None:
    """Left to itself, a client is slow to ask for them, and once told that a topic is unknown it asks no more."""
    learn_leaders(client, topic, PATIENCE_SECONDS)
