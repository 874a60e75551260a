"""A replica's copy of the catalog."""

import asyncio
from collections.abc import Callable
from typing import Any

from shoal.clock import now_ms
from shoal.domain.access import OPERATOR, Caller, hash_token
from shoal.domain.catalog import Catalog
from shoal.kafka.cluster import Cluster
from shoal.kafka.feed import FeedReader
from shoal.messages.base import Answer
from shoal.messages.events import CatalogChanged
from shoal.messages.topics import CATALOG


class CatalogMirror:
    def __init__(self, cluster: Cluster, operator_token: str) -> None:
        self.catalog = Catalog()
        self.reader = FeedReader(cluster, CATALOG, self._take)
        self.loaded = asyncio.Event()
        self.listeners: list[Callable[[CatalogChanged | Answer], None]] = []
        """Each is called after the catalog has taken the event in."""
        self._operator_hash = hash_token(operator_token) if operator_token else None

    async def run(self) -> None:
        await self.reader.mirror(self.loaded)

    def caller(self, token: str) -> Caller | None:
        """Whom a token stands for right now. Ask again during a long call, since it can be revoked."""
        digest = hash_token(token)
        if digest == self._operator_hash:
            return OPERATOR
        return self.catalog.caller(digest, now_ms())

    async def authenticate(self, token: str) -> Caller | None:
        """As `caller`, but also knows a token that another replica made a moment ago. May raise KafkaUnavailable."""
        if token and self.caller(token) is None:
            await self.reader.caught_up()
        return self.caller(token)

    def _take(self, _partition: int, _key: str, events: list[Any]) -> None:
        for event in events:
            if isinstance(event, CatalogChanged):
                self.catalog.apply(event.kind, event.id, event.entry_json)
            for listener in self.listeners:
                listener(event)
