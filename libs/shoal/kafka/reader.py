"""Reading a topic from asyncio, without a consumer group."""

import asyncio
import logging
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from confluent_kafka import KafkaException, TopicPartition
from confluent_kafka import Message as KafkaRecord
from confluent_kafka.admin import OffsetSpec

from shoal.kafka.cluster import Cluster, fetch_wait_ms, take, tolerate, until_kafka_answers
from shoal.kafka.codec import Undecodable
from shoal.kafka.marks import Marks, advance
from shoal.kafka.offsets import Offsets
from shoal.kafka.outbox import KafkaUnavailable
from shoal.messages.topics import Topic

logger = logging.getLogger(__name__)

Handler = Callable[[int, str, list[Any]], None]
"""Takes a record's partition, key and messages, on the event loop."""
RUNS_AHEAD = 4
POLL_SECONDS = 0.5


@dataclass
class Cursor:
    """How far one partition has been handled. To resume exactly, save it together with its effects."""

    next_offset: int = 0
    marks: Marks = field(default_factory=dict)


class Reader:
    def __init__(self, cluster: Cluster, topic: Topic, handle: Handler) -> None:
        self._cluster, self._topic, self._handle = cluster, topic, handle
        self._known = Offsets(cluster.admin())
        self._moved = asyncio.Event()
        self._asking: asyncio.Task[dict[int, int]] | None = None
        self._ask_lock = asyncio.Lock()
        self.cursors: dict[int, Cursor] = {}
        self.flowing = asyncio.Event()
        """Clear it to hold back further records."""
        self.flowing.set()

    async def starts(self) -> dict[int, Cursor]:
        return await self.cursors_at(OffsetSpec.earliest())

    async def ends(self) -> dict[int, Cursor]:
        return await self.cursors_at(OffsetSpec.latest())

    async def cursors_at(self, where: OffsetSpec) -> dict[int, Cursor]:
        offsets = await until_kafka_answers(self._offsets)(where)
        return {partition: Cursor(offset) for partition, offset in offsets.items()}

    async def run(self, cursors: Mapping[int, Cursor]) -> None:
        """Hand over each new record of those partitions, until cancelled. Repeats are dropped."""
        self.cursors = dict(cursors)
        self._moved.set()
        loop, stop, room = asyncio.get_running_loop(), threading.Event(), threading.Semaphore(RUNS_AHEAD)
        runs: asyncio.Queue[list[KafkaRecord] | Exception] = asyncio.Queue()
        consumer = self._cluster.consumer(fetch_wait_max_ms=fetch_wait_ms(len(cursors), 10_000))
        name = self._cluster.name(self._topic)
        consumer.assign([TopicPartition(name, partition, at.next_offset) for partition, at in cursors.items()])

        def poll() -> None:
            try:
                while not stop.is_set():
                    if room.acquire(timeout=POLL_SECONDS):
                        if records := take(consumer, POLL_SECONDS, 200):
                            loop.call_soon_threadsafe(runs.put_nowait, records)
                        else:
                            room.release()
            except Exception as error:  # left on this thread, it would stall the reader without a word
                loop.call_soon_threadsafe(runs.put_nowait, error)
            consumer.close()

        poller = threading.Thread(target=poll, name=f"read {name}", daemon=True)
        poller.start()
        try:
            while True:
                if isinstance(records := await runs.get(), Exception):
                    raise records
                await self.flowing.wait()
                room.release()
                for record in records:
                    self._take(record)
                self._moved.set()
        finally:
            stop.set()
            await asyncio.to_thread(poller.join)

    def _take(self, record: KafkaRecord) -> None:
        if error := record.error():
            tolerate(error, self._topic.name)
            return
        partition = record.partition() or 0
        cursor = self.cursors[partition]
        cursor.next_offset = (record.offset() or 0) + 1
        try:
            stamp, messages = self._cluster.codec_for(self._topic).decode(record.value())
        except Undecodable as reason:
            logger.error(
                "skipped %s, partition %d, offset %s: %s", self._topic.name, partition, record.offset(), reason
            )
            return
        if advance(cursor.marks, stamp):
            self._handle(partition, (record.key() or b"").decode(errors="replace"), messages)

    async def caught_up(self, timeout_seconds: float | None = 5) -> None:
        """Return once all that the topic held at this call has been handled, or raise KafkaUnavailable."""
        try:
            async with asyncio.timeout(timeout_seconds):
                self._asking = self._asking or asyncio.create_task(self._ask_for_ends())
                ends = await asyncio.shield(self._asking)
                while not self.cursors or any(at.next_offset < ends[number] for number, at in self.cursors.items()):
                    self._moved.clear()
                    await self._moved.wait()
        except TimeoutError:
            raise KafkaUnavailable from None
        except KafkaException as error:
            logger.warning("asking for the end of %s: %s", self._topic.name, error)
            raise KafkaUnavailable from None

    async def _ask_for_ends(self) -> dict[int, int]:
        """Callers share a question, but only one that has not been sent yet."""
        async with self._ask_lock:
            self._asking = None
            ends: dict[int, int] = await until_kafka_answers(self._offsets)(OffsetSpec.latest())
            return ends

    async def _offsets(self, where: OffsetSpec) -> dict[int, int]:
        return await self._known.at(self._cluster.name(self._topic), self._cluster.partitions_of(self._topic), where)
