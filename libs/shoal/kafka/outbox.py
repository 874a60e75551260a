"""Writing messages from asyncio. What is sent in one turn of the loop shares a record."""

import asyncio
import logging
import os
import threading
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from confluent_kafka import KafkaError, KafkaException

from shoal.kafka.cluster import Cluster
from shoal.kafka.codec import split
from shoal.kafka.gathering import Gathering
from shoal.kafka.outage import Outage
from shoal.messages.base import Message
from shoal.messages.topics import Topic
from shoal.telemetry.metrics import gauge

logger = logging.getLogger(__name__)

BACKLOG_BYTES = 128 << 20
PATIENCE_SECONDS = 5
LINGER_SECONDS = 0.002
"""While the broker has yet to confirm the last write."""
HOLD_SECONDS = 30
"""The longest that a message waits for earlier ones."""

Held = asyncio.Task[asyncio.Future[None]]
"""Done once a message has been sent, with its confirmation."""


class KafkaUnavailable(Exception):
    """The broker has not confirmed in time. The message may still arrive."""


class Outbox:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._loop = cluster, asyncio.get_running_loop()
        self._outage = Outage(cluster.address)
        self._producer = cluster.producer(
            queue_buffering_max_messages=0, queue_buffering_max_kbytes=2**31 - 1, error_cb=self._outage.note
        )
        self._batches: dict[tuple[Topic, int], tuple[list[Message], list[asyncio.Future[None]]]] = {}
        self._impatient: set[asyncio.Future[None]] = set()
        self._held: set[Held] = set()
        self._sent_bytes = self._confirmed_bytes = 0
        self._gathering, self._last_messages = Gathering(), 0
        self._closed = False
        self._poller = threading.Thread(target=self._poll, name="outbox", daemon=True)
        self._poller.start()
        gauge(
            "shoal_outbox_bytes",
            "Sent to Kafka and not yet confirmed",
            lambda: self._sent_bytes - self._confirmed_bytes,
        )

    @property
    def congested(self) -> bool:
        """Whoever can refuse or drop new work should."""
        return self._sent_bytes - self._confirmed_bytes > BACKLOG_BYTES

    def send(self, topic: Topic, partition: int, message: Message) -> None:
        """It arrives, in order, unless this process dies first."""
        batch = self._batches.get((topic, partition))
        if batch is None:
            if not self._batches:
                linger_seconds = LINGER_SECONDS if self._sent_bytes > self._confirmed_bytes else 0
                self._loop.call_later(self._gathering.seconds_after(self._last_messages) or linger_seconds, self._write)
            batch = self._batches[topic, partition] = ([], [])
        batch[0].append(message)

    def confirmation(self, topic: Topic, partition: int, message: Message) -> asyncio.Future[None]:
        """Send it. The future is done when the broker has it, however long that takes."""
        self.send(topic, partition, message)
        confirmed = self._loop.create_future()
        self._batches[topic, partition][1].append(confirmed)
        return confirmed

    def send_after(
        self, earlier: Collection[asyncio.Future[Any]], topic: Topic, partition: int, message: Message
    ) -> Held:
        """Partitions keep no order between them but this."""

        async def wait_and_send() -> asyncio.Future[None]:
            await asyncio.wait(earlier, timeout=HOLD_SECONDS)
            return self.confirmation(topic, partition, message)

        self._held.add(held := self._loop.create_task(wait_and_send()))
        held.add_done_callback(self._held.remove)
        return held

    async def publish(self, topic: Topic, partition: int, message: Message) -> None:
        """Return once the broker has it, or raise KafkaUnavailable."""
        if self.congested:
            raise KafkaUnavailable
        confirmed = self.confirmation(topic, partition, message)
        if not (impatient := self._impatient):  # those who share a write share a timer
            self._loop.call_later(PATIENCE_SECONDS, _give_up, impatient)
        impatient.add(confirmed)
        await confirmed
        impatient.remove(confirmed)

    async def close(self) -> None:
        if self._held:
            await asyncio.wait(self._held, timeout=PATIENCE_SECONDS)
        self._write()
        await asyncio.to_thread(self._producer.flush, 5)
        self._closed = True
        await asyncio.to_thread(self._poller.join)

    def _write(self) -> None:
        batches, self._batches, self._impatient = self._batches, {}, set()
        self._last_messages = sum(len(messages) for messages, _ in batches.values())
        for (topic, partition), (messages, waiters) in batches.items():
            values = [self._cluster.codec_for(topic).encode(run) for run in split(messages)]
            for value in values:
                self._sent_bytes += len(value)
                delivered = partial(self._delivered, len(value), waiters if value is values[-1] else [])
                _or_crash(self._producer.produce, self._cluster.name(topic), value, None, partition, delivered)

    def _delivered(self, size: int, waiters: list[asyncio.Future[None]], error: KafkaError | None, _: object) -> None:
        if error:
            raise KafkaException(error)
        self._outage.end()
        self._confirmed_bytes += size
        if waiters:
            self._loop.call_soon_threadsafe(_confirm, waiters)

    def _poll(self) -> None:
        while not self._closed:
            _or_crash(self._producer.poll, 0.5)
            if self._sent_bytes > self._confirmed_bytes:
                self._outage.wait()


def _confirm(waiters: list[asyncio.Future[None]]) -> None:
    for waiter in waiters:
        if not waiter.done():
            waiter.set_result(None)


def _give_up(waiters: set[asyncio.Future[None]]) -> None:
    for waiter in waiters:
        if not waiter.done():
            waiter.set_exception(KafkaUnavailable())


def _or_crash(call: Callable[..., object], *arguments: object) -> None:
    """Going on after a failed write would leave a gap. A restart is what the rest of the system knows how to mend."""
    try:
        call(*arguments)
    except KafkaException as error:
        logger.critical("a write to Kafka failed for good: %s", error)
        os._exit(1)
