"""A replica's copy of the registry, and its way to change it."""

import asyncio
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from msgspec.structs import replace

from shoal.kafka.cluster import Cluster
from shoal.kafka.feed import FeedReader
from shoal.kafka.outbox import Outbox
from shoal.kafka.requests import Requests
from shoal.messages.base import Answer, Message
from shoal.messages.hatchery import (
    AgentChanged,
    ComponentChanged,
    Kind,
    RegistryRequest,
    Removed,
    StreamChanged,
    SubscriptionChanged,
)
from shoal.messages.topics import HATCHERY, HATCHERY_COMMANDS
from shoal_hatchery.core import REGISTRY_PARTITION
from shoal_hatchery.core.names import not_found

Change = ComponentChanged | AgentChanged | StreamChanged | SubscriptionChanged | Removed
Row = TypeVar("Row", ComponentChanged, AgentChanged, StreamChanged, SubscriptionChanged)
PATIENCE_SECONDS = 30
"""Longer than a dead replica keeps its partitions, so that a call waits its successor out."""


class Listing(Generic[Row]):
    def __init__(self, kind: Kind) -> None:
        self.kind = kind
        self._by_id: dict[str, dict[str, Row]] = {}

    def get(self, customer_id: str, id: str) -> Row | None:
        return self.named(id).get(customer_id)

    def named(self, id: str) -> dict[str, Row]:
        """By customer."""
        return self._by_id.get(id) or {}

    def all(self) -> list[Row]:
        """Safe on any thread."""
        return [row for rows in list(self._by_id.values()) for row in list(rows.values())]

    def put(self, row: Row) -> None:
        self._by_id.setdefault(row.id, {})[row.customer_id] = row

    def remove(self, customer_id: str, id: str) -> None:
        if self.named(id).pop(customer_id, None) and not self._by_id[id]:
            del self._by_id[id]


class Directory:
    def __init__(self, cluster: Cluster, outbox: Outbox) -> None:
        self.components = Listing[ComponentChanged]("component")
        self.agents = Listing[AgentChanged]("agent")
        self.streams = Listing[StreamChanged]("stream")
        self.subscriptions = Listing[SubscriptionChanged]("subscription")
        self.reader = FeedReader(cluster, HATCHERY, self._take)
        self.loaded = asyncio.Event()
        self.listeners: list[Callable[[Change], None]] = []
        """Each is called after the directory has taken the change in."""
        self._outbox, self._requests = outbox, Requests(outbox)
        listings: list[Listing[Any]] = [self.components, self.agents, self.streams, self.subscriptions]
        self._by_kind = {listing.kind: listing for listing in listings}
        self._by_event: dict[type, Listing[Any]] = dict(
            zip((ComponentChanged, AgentChanged, StreamChanged, SubscriptionChanged), listings, strict=True)
        )

    async def run(self) -> None:
        await self.reader.mirror(self.loaded)

    async def find(self, listing: Listing[Row], customer_id: str, id: str) -> Row:
        """Also finds what another replica made a moment ago."""
        if (row := listing.get(customer_id, id)) is None:
            await self.reader.caught_up()
            if (row := listing.get(customer_id, id)) is None:
                raise not_found(listing.kind, id)
        return row

    async def ask(self, request: RegistryRequest) -> None:
        """Return once this directory shows the change. Gives the request its id. Raises Refusal or KafkaUnavailable."""
        request = replace(request, request_id=self._requests.new_id())
        await self._requests.ask(HATCHERY_COMMANDS, REGISTRY_PARTITION, request.request_id, request, PATIENCE_SECONDS)

    def report(self, report: Message) -> None:
        self._outbox.send(HATCHERY_COMMANDS, REGISTRY_PARTITION, report)

    def _take(self, _partition: int, _key: str, events: list[Any]) -> None:
        for event in events:
            if isinstance(event, Answer):
                self._requests.answered(event)
                continue
            if isinstance(event, Removed):
                self._by_kind[event.kind].remove(event.customer_id, event.id)
            else:
                self._by_event[type(event)].put(event)
            for listener in self.listeners:
                listener(event)
