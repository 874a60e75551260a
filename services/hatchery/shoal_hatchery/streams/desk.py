"""Serves the calls for the streams that this replica owns, and looks after those that are open."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from shoal.domain.problems import Refusal
from shoal.kafka.cluster import Cluster
from shoal.kafka.outbox import KafkaUnavailable
from shoal.messages.hatchery import (
    RecordSeek,
    Removed,
    StreamChanged,
    StreamMeasured,
    SubscriptionChanged,
    SubscriptionMeasured,
)
from shoal.stubs import scynet_pb2 as scynet
from shoal.stubs.streams_pb2 import Settlement
from shoal_hatchery.core.subscriptions import use_report_seconds
from shoal_hatchery.directory import Change, Directory
from shoal_hatchery.metrics import DEAD_LETTERED, DELIVERED, PUBLISHED
from shoal_hatchery.streams.broker import Broker
from shoal_hatchery.streams.deliveries import BATCH_BYTES
from shoal_hatchery.streams.group import Group
from shoal_hatchery.streams.records import PLACE_MASK, parse_indexes
from shoal_hatchery.streams.stream import Stream, Writer
from shoal_hatchery.streams.subscription import Moved, Subscription
from shoal_hatchery.tasks import Tasks

Name = tuple[str, str]
"""A customer and an id."""
Request = scynet.PublishRequest | scynet.PullRequest | scynet.SeekRequest | Settlement
Response = scynet.PublishResponse | scynet.PullResponse | scynet.Void

PULL_WAIT_SECONDS = 10
LARGEST_BATCH = 10_000
ROUND_SECONDS = 0.25
ROUNDS_FOR_A_REPORT, ROUNDS_FOR_A_LOOK = 4, 8
IDLE_SECONDS = 60
RECOMMIT_SECONDS = 3600
"""A broker forgets the offsets of a group without members, by default a week after their last commit."""


@dataclass
class _Open:
    subscription: Subscription
    opened_at: float = field(default_factory=time.monotonic)
    used_at: float = -math.inf
    use_reported_at: float = -math.inf
    seeking: asyncio.Lock = field(default_factory=asyncio.Lock)


class Desk:
    forward: Callable[[str, str, scynet.PublishRequest], Awaitable[Any]]
    """Publishes to a stream that may have another owner."""

    def __init__(self, cluster: Cluster, broker: Broker, directory: Directory) -> None:
        self.partitions: set[int] = set()
        self._cluster, self.partition_of = cluster, cluster.partition_of
        self._broker, self._directory, self._writer = broker, directory, Writer(broker)
        self._streams: dict[Name, Stream] = {}
        self._subscriptions: dict[Name, _Open] = {}
        self._opening: dict[str, asyncio.Task[None]] = {}
        self._reported: dict[Name, int] = {}
        self._tasks, self._active = Tasks(), asyncio.Event()
        directory.listeners.append(self._notice)

    def owns(self, row: StreamChanged | SubscriptionChanged) -> bool:
        return self.partition_of(row.topic) in self.partitions

    def give_up(self, partition: int) -> None:
        self.partitions.discard(partition)
        for name, opened in list(self._subscriptions.items()):
            if not self.owns(opened.subscription.row):
                self._close(name)
        self._streams = {name: stream for name, stream in self._streams.items() if self.owns(stream.row)}

    async def serve(self, customer_id: str, id: str, request: Request, reader: str) -> Response:
        """Raises Refusal, KafkaUnavailable or Moved."""
        name = customer_id, id
        if isinstance(request, scynet.PublishRequest):
            stream = self._streams.get(name) or await self._stream(name)
            self._active.set()
            indexes = await stream.publish(list(request.message))
            PUBLISHED.inc(len(indexes))
            return scynet.PublishResponse(index=indexes)
        opened = self._subscriptions.get(name) or await self._subscription(name)
        opened.used_at = time.monotonic()
        if isinstance(request, Settlement):
            await opened.subscription.settle(request, reader)
        elif isinstance(request, scynet.PullRequest):
            most = min(request.maxMessages or LARGEST_BATCH, LARGEST_BATCH)
            wait_seconds = 0 if request.returnImmediately else PULL_WAIT_SECONDS
            batch = await opened.subscription.pull(most, wait_seconds, reader)
            DELIVERED.inc(len(batch))
            return scynet.PullResponse(messages=batch)
        else:
            async with opened.seeking:
                await self._seek(opened.subscription, request)
        return scynet.Void()

    async def _seek(self, subscription: Subscription, request: scynet.SeekRequest) -> None:
        """With no target, to the end. The registry has it first, which makes any late commit from before it void."""
        stream, row = subscription.stream, subscription.row
        if request.HasField("index"):
            (number,) = parse_indexes([request.index], "index", stream.ends)
            offsets = await stream.offsets_at_place(number & PLACE_MASK)
        else:
            offsets = await stream.offsets_at_key(request.key) if request.HasField("key") else stream.ends
        await self._directory.ask(RecordSeek("", row.customer_id, row.id, row.group, tuple(offsets)))
        await subscription.commit()

    async def _stream(self, name: Name) -> Stream:
        while name not in self._streams:
            row = await self._directory.find(self._directory.streams, *name)
            if not self.owns(row):
                raise Moved
            await self._once(row.topic, partial(self._open_stream, name, row))
        return self._streams[name]

    async def _open_stream(self, name: Name, row: StreamChanged) -> None:
        ends = await self._broker.open_topic(row.topic, row.partitions)
        latest = self._directory.streams.get(*name)
        if latest and latest.topic == row.topic and self.owns(row):
            self._streams.setdefault(name, Stream(row, self._broker, self._writer, ends))

    async def _subscription(self, name: Name) -> _Open:
        while name not in self._subscriptions:
            row = await self._directory.find(self._directory.subscriptions, *name)
            await self._once(row.group, partial(self._open_subscription, name, row))
        return self._subscriptions[name]

    async def _open_subscription(self, name: Name, row: SubscriptionChanged) -> None:
        stream = await self._stream((row.customer_id, row.stream))
        group = Group(self._cluster, row.group, row.topic, len(stream.ends))
        try:
            commits = await group.committed()
        except KafkaUnavailable:
            group.rest()
            raise
        latest = self._directory.subscriptions.get(*name)
        is_current = latest and latest.group == row.group and self._streams.get((row.customer_id, row.stream)) is stream
        if latest and is_current and name not in self._subscriptions:
            self._subscriptions[name] = _Open(Subscription(latest, stream, self._broker, group, commits))
            self._active.set()
        else:
            group.rest()

    async def _once(self, key: str, opening: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Callers share the work, and none of them cancels it."""
        if key not in self._opening:
            self._opening[key] = asyncio.create_task(opening())
            self._opening[key].add_done_callback(lambda _: self._opening.pop(key))
        await asyncio.shield(self._opening[key])

    def _close(self, name: Name) -> None:
        if opened := self._subscriptions.pop(name, None):
            opened.subscription.close()

    def _notice(self, change: Change) -> None:
        name = change.customer_id, change.id
        if isinstance(change, SubscriptionChanged) and (opened := self._subscriptions.get(name)):
            opened.subscription.update(change)
        elif isinstance(change, Removed) and change.kind == "subscription":
            self._close(name)
        elif isinstance(change, Removed) and change.kind == "stream":
            self._streams.pop(name, None)
            self._reported.pop(name, None)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._writer.run())
            group.create_task(self._keep_offsets())
            group.create_task(self._do_rounds())

    async def _do_rounds(self) -> None:
        number = 0
        while True:
            await self._active.wait()
            await asyncio.sleep(ROUND_SECONDS)
            number, now = number + 1, time.monotonic()
            for name, opened in list(self._subscriptions.items()):
                self._tend(name, opened, number, now)
            if number % ROUNDS_FOR_A_REPORT == 0:
                has_changed = [self._report_stream(name, stream) for name, stream in self._streams.items()]
                if not self._subscriptions and not any(has_changed) and not self._writer.backlog_bytes:
                    self._active.clear()

    def _tend(self, name: Name, opened: _Open, number: int, now: float) -> None:
        subscription = opened.subscription
        deliveries, stream, row = subscription.deliveries, subscription.stream, subscription.row
        if deliveries.expire(now):
            subscription.wake()
        if deliveries.dead and ("bury", name) not in self._tasks:
            self._tasks.start(("bury", name), self._bury(subscription))
        if subscription.has_news and ("commit", name) not in self._tasks:  # so the next owner knows what was delivered
            self._tasks.start(("commit", name), _if_possible(subscription.commit()))
        if now - subscription.group.used_at > IDLE_SECONDS:
            subscription.group.rest()
        if subscription.waiting_pulls or opened.seeking.locked():
            opened.used_at = now
            if number % ROUNDS_FOR_A_LOOK == 0 and stream not in self._tasks:
                self._tasks.start(stream, _if_possible(stream.look_for_others()))
        counts = sum(lane.progress.done for lane in deliveries.lanes), len(deliveries.leases)
        was_used = opened.used_at > opened.use_reported_at
        is_idle = now - max(opened.used_at, opened.opened_at) > IDLE_SECONDS
        tells_use = was_used and (is_idle or now - opened.use_reported_at >= use_report_seconds(row.terms))
        if tells_use or (counts != (row.done, row.outstanding) and number % ROUNDS_FOR_A_REPORT == 0):
            self._directory.report(SubscriptionMeasured(*name, row.group, *counts, was_used))
            opened.use_reported_at = now if was_used else opened.use_reported_at
        elif is_idle and not (deliveries.leases or deliveries.failures or subscription.has_news):
            self._close(name)

    def _report_stream(self, name: Name, stream: Stream) -> bool:
        published = sum(stream.ends)
        if has_changed := published != self._reported.get(name, stream.row.published):
            self._reported[name] = published
            self._directory.report(StreamMeasured(*name, stream.row.topic, published))
        return has_changed

    async def _bury(self, subscription: Subscription) -> None:
        """A message is acknowledged only once the dead-letter stream has it."""
        deliveries, row = subscription.deliveries, subscription.row
        with suppress(KafkaUnavailable, Refusal, Moved):  # the next round tries again
            while deliveries.dead and subscription.deliveries is deliveries:
                entries = deliveries.dead[: max(1, BATCH_BYTES // max(entry[3] for entry in deliveries.dead))]
                request = scynet.PublishRequest(message=[entry[2] for entry in entries])
                await self.forward(row.customer_id, row.terms.dead_letter_stream, request)
                DEAD_LETTERED.inc(len(entries))
                del deliveries.dead[: len(entries)]
                deliveries.acknowledge(entry[1] for entry in entries)
                subscription.wake()
                await subscription.commit()

    async def _keep_offsets(self) -> None:
        await asyncio.sleep(IDLE_SECONDS)
        while True:
            for row in filter(self.owns, self._directory.subscriptions.all()):
                with suppress(KafkaUnavailable, Refusal, Moved):
                    opened = await self._subscription((row.customer_id, row.id))
                    await opened.subscription.commit()
                    if time.monotonic() - opened.used_at > IDLE_SECONDS:
                        opened.subscription.group.rest()
            await asyncio.sleep(RECOMMIT_SECONDS)


async def _if_possible(work: Awaitable[None]) -> None:
    with suppress(KafkaUnavailable, Moved):
        await work
