"""Reading a feed from nothing: its view, then the events that the view does not cover."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator
from contextlib import closing
from typing import Any

from confluent_kafka.admin import OffsetSpec

from shoal.kafka.cluster import Cluster
from shoal.kafka.marks import advance
from shoal.kafka.reader import Cursor, Handler, Reader
from shoal.messages.base import ViewPosition
from shoal.messages.topics import Feed

CLOCK_MARGIN_MS = 60_000
"""Brokers' clocks may differ by this much. Events read again are dropped by their stamps."""


class FeedReader(Reader):
    def __init__(self, cluster: Cluster, feed: Feed, handle: Handler) -> None:
        super().__init__(cluster, feed.events, handle)
        self._view = feed.view

    async def follow(self) -> None:
        """Hand over the whole feed, and then whatever comes, until cancelled."""
        await self.run(await self.read_view())

    async def mirror(self, loaded: asyncio.Event) -> None:
        """As `follow`, and set `loaded` once all that the feed held at the start has been handed over."""
        async with asyncio.TaskGroup() as group:
            group.create_task(self.follow())
            await self.caught_up(None)
            loaded.set()

    async def read_view(self) -> dict[int, Cursor]:
        """Hand over the view's rows, in no particular order. Gives the cursors to `run` from."""
        cursors = await self.starts()
        for partition, cursor in cursors.items():
            async for messages in self._rows(partition):
                if isinstance(reached := messages[0], ViewPosition):
                    advance(cursor.marks, reached.stamp)
                    near = await self.cursors_at(OffsetSpec.for_timestamp(max(0, reached.time_ms - CLOCK_MARGIN_MS)))
                    cursor.next_offset = max(cursor.next_offset, near[partition].next_offset)
                else:
                    await self.flowing.wait()
                    self._handle(partition, "", messages)
        return cursors

    async def _rows(self, partition: int) -> AsyncIterator[list[Any]]:
        """Until it is compacted, a view also holds rows that were replaced or deleted. They are sifted on disk."""
        with closing(sqlite3.connect("", check_same_thread=False)) as sieve:
            sieve.execute("CREATE TABLE rows (key BLOB PRIMARY KEY, value BLOB)")

            def fill() -> None:
                for run in self._cluster.read_to_end(self._view, partition):
                    sieve.executemany("REPLACE INTO rows VALUES (?, ?)", ((row.key(), row.value()) for row in run))

            await asyncio.to_thread(fill)
            for count, (value,) in enumerate(sieve.execute("SELECT value FROM rows WHERE value IS NOT NULL"), 1):
                yield self._cluster.codec_for(self._view).decode(value).messages
                if count % 100 == 0:
                    await asyncio.sleep(0)
