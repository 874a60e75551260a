"""A subscription at its owner: waiting, reading ahead and committing, around the pure `Deliveries`."""

import asyncio
import time
from collections.abc import Iterable, Sequence

from shoal.domain.problems import Refusal
from shoal.kafka.gathering import Gathering
from shoal.kafka.outbox import KafkaUnavailable
from shoal.messages.hatchery import SubscriptionChanged
from shoal.stubs.scynet_pb2 import DataMessage
from shoal.stubs.streams_pb2 import Settlement
from shoal_hatchery.streams.broker import PATIENCE_SECONDS, Broker
from shoal_hatchery.streams.deliveries import READY_BYTES, Deliveries, Lane
from shoal_hatchery.streams.group import Commit, Group
from shoal_hatchery.streams.progress import Progress
from shoal_hatchery.streams.records import OFFSET_MASK, PLACE_MASK, SEEKS_SHIFT, Entry, parse_indexes
from shoal_hatchery.streams.stream import Stream
from shoal_hatchery.tasks import Tasks


class Moved(Exception):
    """The call has to start again from finding its subscription and its owner."""


class Subscription:
    def __init__(
        self, row: SubscriptionChanged, stream: Stream, broker: Broker, group: Group, commits: Sequence[Commit]
    ) -> None:
        self.row, self.stream, self.group, self._broker = row, stream, group, broker
        restored = [Progress.from_commit(offset, metadata, row.seeks) for offset, metadata in commits]
        self.deliveries = self._start_from(restored)
        self.has_news = False
        """Something was delivered since the last commit."""
        self._is_closed = False
        self.waiting_pulls: dict[asyncio.Future[None], None] = {}
        self._committers: list[asyncio.Future[None]] = []
        self._tasks, self._gathering = Tasks(), Gathering()
        stream.listeners.append(self._offer)

    def _start_from(self, restored: Iterable[Progress | None]) -> Deliveries:
        row, ends = self.row, self.stream.ends
        starts = zip(restored, row.sought or [0] * len(ends), strict=True)
        return Deliveries(row.terms, row.seeks, (progress or Progress(sought) for progress, sought in starts))

    def update(self, row: SubscriptionChanged) -> None:
        self.row = row
        self.deliveries.change_terms(row.terms)
        if row.seeks != self.deliveries.seeks:
            self.deliveries = self._start_from([None] * len(row.sought))
        self.wake()

    def close(self) -> None:
        """A commit that is under way still ends, and answers its callers."""
        self._is_closed = True
        self.stream.listeners.remove(self._offer)
        self.group.rest()
        self.wake()

    async def pull(self, most: int, wait_seconds: float, reader: str) -> list[DataMessage]:
        """However short the wait, it does not pass over messages that only have to be read first."""
        started = now = time.monotonic()
        while True:
            if self._is_closed:
                raise Moved
            batch = self.deliveries.take(most, self.stream.ends, now, reader)
            is_reading = self._read_ahead() and self.deliveries.has_room(reader)
            if batch:
                self.has_news = True
                return batch
            left_seconds = started + (max(wait_seconds, PATIENCE_SECONDS) if is_reading else wait_seconds) - now
            if left_seconds <= 0:
                if is_reading:
                    raise KafkaUnavailable
                return []
            await self._change(left_seconds)
            now = time.monotonic()

    async def settle(self, settlement: Settlement, reader: str) -> None:
        """One that is empty only commits, which brings the consumer group into being."""
        deliveries = self.deliveries
        done = self._places(settlement.acknowledge, "acknowledgeMessage")
        failed, kept = self._places(settlement.nack, "nack"), self._places(settlement.extend, "extend")
        released = self._places(settlement.release, "release")
        all_recorded = deliveries.acknowledge(done)
        if kept:
            seconds = settlement.extend_seconds or deliveries.terms.acknowledge_seconds
            deliveries.extend(kept, time.monotonic() + seconds)
        if failed:
            deliveries.take_back(failed, has_failed=True)
        if released:
            deliveries.take_back(released, has_failed=False)
        if settlement.rewind:
            deliveries.rewind(reader)
        if settlement.leave:
            deliveries.leave(reader)
        self.wake()
        if done or not (failed or kept or released or settlement.rewind or settlement.leave):
            await self.commit()
        if not all_recorded:
            raise Refusal.of(412, "a message that is far ahead of those delivered cannot be acknowledged yet")

    def _places(self, indexes: Sequence[str], field: str) -> list[int]:
        """Without those that were delivered before the last seek."""
        if not indexes:
            return []
        numbers, seeks = parse_indexes(indexes, field, self.stream.ends), self.deliveries.seeks
        return [number & PLACE_MASK for number in numbers if number >> SEEKS_SHIFT == seeks]

    def commit(self) -> asyncio.Future[None]:
        """Done once the broker has all that is acknowledged now. Callers share a commit that has not begun yet."""
        if self._is_closed:
            raise Moved
        committed = asyncio.get_running_loop().create_future()
        self._committers.append(committed)
        if "commit" not in self._tasks:
            self._tasks.start("commit", self._keep_committing())
        return committed

    async def _keep_committing(self) -> None:
        while self._committers:
            waiting, self._committers, self.has_news = self._committers, [], False
            commits = [lane.progress.to_commit(self.deliveries.seeks) for lane in self.deliveries.lanes]
            fault: Exception | None = Moved() if self._is_closed else None
            try:
                if not fault:
                    await self.group.commit(commits)
            except KafkaUnavailable as error:
                fault, self.has_news = error, True
            for committed in waiting:
                if committed.done():
                    continue
                if fault:
                    committed.set_exception(fault)
                else:
                    committed.set_result(None)
            await asyncio.sleep(self._gathering.seconds_after(len(waiting)))

    def wake(self) -> None:
        for waker in self.waiting_pulls:
            _wake(waker)

    async def _change(self, timeout_seconds: float) -> None:
        loop = asyncio.get_running_loop()
        waker = loop.create_future()
        timer = loop.call_later(timeout_seconds, _wake, waker)
        self.waiting_pulls[waker] = None
        try:
            await waker
        finally:
            del self.waiting_pulls[waker]
            timer.cancel()

    def _offer(self, fresh: dict[int, list[Entry]]) -> None:
        """Take what was just published, where it follows on without a gap. The rest is read back when it is due."""
        for partition, entries in fresh.items():
            lane = self.deliveries.lanes[partition]
            if entries and lane.ready_bytes < READY_BYTES and entries[0][1] & OFFSET_MASK == lane.read_to:
                end = (entries[-1][1] & OFFSET_MASK) + 1
                if end - lane.read_to == len(entries):
                    lane.add(entries, end)
        self.wake()

    def _read_ahead(self) -> bool:
        """Says whether some partition has nothing ready but for a read."""
        is_starved = False
        for partition, (lane, end) in enumerate(zip(self.deliveries.lanes, self.stream.ends, strict=True)):
            if lane.read_to < end and lane.ready_bytes <= READY_BYTES // 2:
                is_starved |= not lane.ready
                if lane not in self._tasks:
                    self._tasks.start(lane, self._read(partition, lane, end))
        return is_starved

    async def _read(self, partition: int, lane: Lane, end: int) -> None:
        try:
            lane.add(*await self._broker.read(self.row.topic, partition, lane.read_to, end, READY_BYTES))
        except KafkaUnavailable:
            await asyncio.sleep(0.5)
        self.wake()


def _wake(waker: asyncio.Future[None]) -> None:
    if not waker.done():
        waker.set_result(None)
