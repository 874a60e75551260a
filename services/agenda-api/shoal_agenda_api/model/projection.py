"""Following one topic into SQL.

Events gather in memory, a batch for each partition, and are written about once a second, or at once for a reader that
asks. Every replica gathers everything. On a shared database, the saved cursor shows which batches another replica has
written already; a batch that it has written only part of is written whole, so writing must be safe to repeat.
"""

import asyncio
import copy
import logging
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Protocol

import msgspec
from sqlalchemy import Connection, Table, select

from shoal.kafka.cluster import Cluster
from shoal.kafka.feed import FeedReader
from shoal.kafka.marks import Marks
from shoal.kafka.reader import Cursor, Reader
from shoal.messages.topics import Feed, Topic
from shoal_agenda_api.model import tables
from shoal_agenda_api.model.database import Database, DatabaseUnavailable, upsert
from shoal_agenda_api.model.freshness import Freshness

logger = logging.getLogger(__name__)

LAZY_SECONDS = 1.0
FULL_BYTES = 32 << 20
"""Reading stops while this much is waiting to be written."""
FLUSH_SECONDS = 15.0


class Batch(Protocol):
    def add(self, offset: int, messages: list[Any]) -> int:
        """Gives about how many bytes they take."""

    def write(self, connection: Connection, written_offset: int) -> None:
        """The database already has the effect of the records before `written_offset`."""


class Projection:
    def __init__(
        self,
        cluster: Cluster,
        database: Database,
        source: Feed | Topic,
        owned: Sequence[Table],
        new_batch: Callable[[int], Batch],
        observe: Callable[[list[Any]], None] | None = None,
    ) -> None:
        """`new_batch` takes a partition. `observe` sees each record's messages as soon as they are read."""
        self._database, self._owned, self._new_batch, self._observe = database, owned, new_batch, observe
        self._topic = source.events.name if isinstance(source, Feed) else source.name
        self.reader = (
            FeedReader(cluster, source, self._take) if isinstance(source, Feed) else Reader(cluster, source, self._take)
        )
        self._batches: dict[int, Batch] = {}
        self._start: dict[int, Cursor] = {}
        self._build = ""
        self._bytes = self._taken = self._written = 0
        self._dirty, self._wanted, self._wrote = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self.catch_up = Freshness(self.reader).catch_up

    async def prepare(self) -> None:
        """Find where to go on from, rebuilding if the tables cannot be carried on. `write_lazily` must be running."""
        self._build, self._start = await self._database.write(self._saved)
        starts, ends = await self.reader.starts(), await self.reader.ends()
        if self._start.keys() == ends.keys() and all(
            starts[number].next_offset <= at.next_offset <= ends[number].next_offset
            for number, at in self._start.items()
        ):
            return
        logger.info("building the read model of %s", self._topic)
        await self._database.write(self._clear)
        self._start = await self.reader.read_view() if isinstance(self.reader, FeedReader) else starts
        await self._flush()
        self._build = uuid.uuid4().hex
        await self._database.write(self._save, self._start)

    @property
    def unwritten_messages(self) -> int:
        return self._taken - self._written

    async def follow(self) -> None:
        await self.reader.run(self._start)

    async def flush(self) -> None:
        """Return once SQL has all that has been read."""
        try:
            async with asyncio.timeout(FLUSH_SECONDS):
                await self._flush()
        except TimeoutError:
            raise DatabaseUnavailable from None

    async def _flush(self) -> None:
        target = self._taken
        while self._written < target:
            self._wanted.set()
            await self._wrote.wait()

    def _take(self, partition: int, _key: str, messages: list[Any]) -> None:
        batch = self._batches.get(partition)
        if batch is None:
            batch = self._batches[partition] = self._new_batch(partition)
            self._dirty.set()
        cursor = self.reader.cursors.get(partition)
        self._bytes += batch.add(cursor.next_offset - 1 if cursor else -1, messages)
        self._taken += len(messages)
        if self._bytes > FULL_BYTES // 2:
            self._wanted.set()
            if self._bytes > FULL_BYTES:
                self.reader.flowing.clear()
        if cursor and self._observe:
            self._observe(messages)

    async def write_lazily(self) -> None:
        while True:
            await self._dirty.wait()
            with suppress(TimeoutError):
                async with asyncio.timeout(LAZY_SECONDS):
                    await self._wanted.wait()
            batches, self._batches, self._bytes, taken = self._batches, {}, 0, self._taken
            self._dirty.clear()
            self._wanted.clear()
            self.reader.flowing.set()
            await self._database.write(self._write, batches, copy.deepcopy(self.reader.cursors))
            self._written, wrote, self._wrote = taken, self._wrote, asyncio.Event()
            wrote.set()
            del batches

    def _write(self, connection: Connection, batches: dict[int, Batch], reached: dict[int, Cursor]) -> None:
        if not reached:  # rows of the view, which count only once all are in
            for batch in batches.values():
                batch.write(connection, 0)
            return
        build, saved = self._saved(connection)
        if build != self._build:
            raise RuntimeError(f"the read model of {self._topic} was dropped or rebuilt; a restart takes it up again")
        ahead = {number: at for number, at in reached.items() if at.next_offset > saved[number].next_offset}
        for number in ahead.keys() & batches.keys():
            batches[number].write(connection, saved[number].next_offset)
        self._save(connection, ahead)

    def _saved(self, connection: Connection) -> tuple[str, dict[int, Cursor]]:
        """Also keeps other replicas from writing until the transaction ends."""
        mine = select(tables.cursors).filter_by(topic=self._topic).order_by("partition").with_for_update()
        rows = connection.execute(mine).all()
        saved = {row.partition: Cursor(row.next_offset, msgspec.msgpack.decode(row.marks, type=Marks)) for row in rows}
        return rows[0].build if rows else "", saved

    def _save(self, connection: Connection, reached: dict[int, Cursor]) -> None:
        common = {"topic": self._topic, "build": self._build}
        rows = [
            common | {"partition": number, "next_offset": at.next_offset, "marks": msgspec.msgpack.encode(at.marks)}
            for number, at in reached.items()
        ]
        upsert(connection, tables.cursors, rows)

    def _clear(self, connection: Connection) -> None:
        connection.execute(tables.cursors.delete().filter_by(topic=self._topic))
        for table in self._owned:
            connection.execute(table.delete())
