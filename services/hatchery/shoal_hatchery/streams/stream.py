"""A stream at its owner: publishing, and finding a place in the publish order."""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Producer, murmur2
from confluent_kafka import Message as KafkaRecord
from confluent_kafka.admin import OffsetSpec

from shoal.kafka.gathering import Gathering
from shoal.kafka.outbox import BACKLOG_BYTES, KafkaUnavailable
from shoal.messages.hatchery import StreamChanged
from shoal.stubs.scynet_pb2 import DataMessage
from shoal_hatchery.streams.broker import Broker
from shoal_hatchery.streams.records import ENTRY_BYTES, OFFSET_MASK, PARTITION_SHIFT, Entry, encode

SCAN_BYTES = 4 << 20
Listener = Callable[[dict[int, list[Entry]]], None]
"""Told of new messages by partition, once `ends` includes them. Messages of other writers are not among them."""


class Writer:
    """Drives the producer from the event loop. A thread would fight it for the interpreter at every message."""

    def __init__(self, broker: Broker) -> None:
        self.backlog_bytes = 0
        self._broker, self._busy = broker, set["Stream"]()
        self._wanted = asyncio.Event()

    def expect(self, stream: "Stream") -> None:
        self._busy.add(stream)
        self._wanted.set()

    async def run(self) -> None:
        gathering = Gathering()
        while True:
            await self._wanted.wait()
            producer, quiet_turns = self._broker.producer(), 0
            while self._busy:
                callers = sum(stream.write(producer) for stream in self._busy)
                await asyncio.sleep(max(0.001, gathering.seconds_after(callers)) if quiet_turns < 50 else 0.01)
                quiet_turns = 0 if producer.poll(0) else quiet_turns + 1
                self._busy = {stream for stream in self._busy if stream.settle()}
            self._wanted.clear()


class _Publish:
    """One request's messages on their way to the broker."""

    __slots__ = ("confirmed", "first_order", "has_failed", "messages", "offsets", "partitions", "sizes", "unreported")

    def __init__(self, messages: list[DataMessage], first_order: int) -> None:
        self.messages, self.first_order, self.unreported, self.has_failed = messages, first_order, 0, False
        self.partitions: list[int] = []
        self.sizes: list[int] = []
        self.offsets: defaultdict[Any, deque[int]] = defaultdict(deque)
        self.confirmed = asyncio.get_running_loop().create_future()

    def write(self, producer: Producer, topic: str, partition_count: int) -> None:
        produce, report, order = producer.produce, self.report, self.first_order
        partitions, sizes = self.partitions, self.sizes
        try:
            for message in self.messages:
                data, name = message.data, message.partitionKey
                partition = _partition_of(name, partition_count) if name else 0
                value = encode(message.key, order, data)
                produce(topic, value, name or None, partition, report, timestamp=order // 1_000_000)
                partitions.append(partition)
                sizes.append(len(data) + len(name) + ENTRY_BYTES)
                order += 1
        except KafkaException as error:
            if error.args[0].code() == KafkaError._FATAL:
                raise
            self.has_failed = True
        self.unreported = len(partitions)

    def report(self, error: KafkaError | None, record: KafkaRecord) -> None:
        self.unreported -= 1
        if error:
            self.has_failed = True
        else:
            self.offsets[record.partition()].append(record.offset() or 0)

    def index(self, fresh: dict[int, list[Entry]]) -> list[str]:
        """Make the messages ready for delivery."""
        indexes, offsets, order = [], self.offsets, self.first_order
        for message, partition, size in zip(self.messages, self.partitions, self.sizes, strict=True):
            place = partition << PARTITION_SHIFT | offsets[partition].popleft()
            message.index = index = str(place)
            message.partition, message.redelivary = partition, False
            fresh[partition].append((order, place, message, size))
            indexes.append(index)
            order += 1
        return indexes


class Stream:
    def __init__(self, row: StreamChanged, broker: Broker, writer: Writer, ends: list[int]) -> None:
        self.row, self._broker, self._writer = row, broker, writer
        self.ends = ends
        """Each partition's next offset. No message before these is later in the order than one still to come."""
        self.listeners: list[Listener] = []
        self._unwritten: list[_Publish] = []
        self._under_way: deque[_Publish] = deque()
        self._next_order = 0

    def publish(self, messages: list[DataMessage]) -> asyncio.Future[list[str]]:
        """Gives their indexes once the broker has them all. It changes the messages."""
        if self._writer.backlog_bytes > BACKLOG_BYTES:
            raise KafkaUnavailable
        order = max(self._next_order, time.time_ns())
        self._next_order = order + len(messages)
        self._unwritten.append(publish := _Publish(messages, order))
        self._writer.expect(self)
        return publish.confirmed

    def write(self, producer: Producer) -> int:
        """What has come in since the last turn shares a request to the broker. Says how many publishes wait."""
        for publish in self._unwritten:
            publish.write(producer, self.row.topic, len(self.ends))
            self._writer.backlog_bytes += sum(publish.sizes)
        self._under_way += self._unwritten
        self._unwritten.clear()
        return len(self._under_way)

    def settle(self) -> bool:
        """Answer the publishes that are complete, oldest first. Says whether any is left."""
        fresh: dict[int, list[Entry]] = {}
        while self._under_way and not self._under_way[0].unreported:
            publish = self._under_way.popleft()
            self._writer.backlog_bytes -= sum(publish.sizes)
            for partition, offsets in publish.offsets.items():
                self.ends[partition] = max(self.ends[partition], offsets[-1] + 1)
                fresh.setdefault(partition, [])
            indexes = None if publish.has_failed else publish.index(fresh)
            if publish.confirmed.done():
                continue
            if indexes is None:
                publish.confirmed.set_exception(KafkaUnavailable())
            else:
                publish.confirmed.set_result(indexes)
        if fresh:
            self._tell(fresh)
        return self.is_writing

    @property
    def is_writing(self) -> bool:
        return bool(self._under_way or self._unwritten)

    async def look_for_others(self) -> None:
        """Learn of records that an earlier owner, or another Kafka client, has written."""
        if not self.is_writing:
            order = self._next_order
            ends = await self._broker.offsets(self.row.topic, len(self.ends), OffsetSpec.latest())
            if order == self._next_order and ends != self.ends:
                self.ends = list(map(max, ends, self.ends))
                self._tell({})

    def _tell(self, fresh: dict[int, list[Entry]]) -> None:
        for listener in self.listeners:
            listener(fresh)

    async def offsets_at_place(self, place: int) -> list[int]:
        """Where each partition is when that message is next."""
        partition, offset = place >> PARTITION_SHIFT, place & OFFSET_MASK
        entry = await self._first(partition, offset, offset + 1, lambda _: True)
        if entry is None:  # it has expired
            return await self._broker.offsets(self.row.topic, len(self.ends), OffsetSpec.earliest())
        return await self._offsets_at(entry)

    async def offsets_at_key(self, key: int) -> list[int]:
        """Keys come in any order, so this reads from the start."""
        ends = list(self.ends)
        firsts = [await self._first(each, 0, end, lambda entry: entry[2].key >= key) for each, end in enumerate(ends)]
        first = min(filter(None, firsts), key=lambda entry: entry[0], default=None)
        return await self._offsets_at(first) if first else ends

    async def _offsets_at(self, target: Entry) -> list[int]:
        ends, order = list(self.ends), target[0]
        near = await self._broker.offsets(self.row.topic, len(ends), OffsetSpec.for_timestamp(order // 1_000_000))
        offsets = []
        for partition, (start, end) in enumerate(zip(near, ends, strict=True)):
            if partition == target[1] >> PARTITION_SHIFT:
                found: Entry | None = target
            else:
                found = await self._first(partition, end if start < 0 else start, end, lambda entry: entry[0] > order)
            offsets.append(found[1] & OFFSET_MASK if found else end)
        return offsets

    async def _first(self, partition: int, start: int, end: int, fits: Callable[[Entry], bool]) -> Entry | None:
        while start < end:
            entries, start = await self._broker.read(self.row.topic, partition, start, end, SCAN_BYTES)
            if found := next(filter(fits, entries), None):
                return found
        return None


@lru_cache(4096)
def _partition_of(name: str, partitions: int) -> int:
    return murmur2(name.encode(), partitions)
