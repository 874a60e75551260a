"""The hatchery's components, agents, streams and subscriptions."""

from collections.abc import Iterable
from typing import Any

import msgspec
from sqlalchemy import Connection, select

from shoal.messages.base import Message
from shoal.messages.hatchery import AgentChanged, ComponentChanged, Kind, Removed, StreamChanged, SubscriptionChanged
from shoal_agenda_api.model.listings import Entry, ListingBatch
from shoal_agenda_api.model.tables import key, registry

EVENTS: dict[Kind, type[Message]] = {
    "component": ComponentChanged,
    "agent": AgentChanged,
    "stream": StreamChanged,
    "subscription": SubscriptionChanged,
}
_KINDS = {event: kind for kind, event in EVENTS.items()}


class RegistryBatch(ListingBatch):
    def __init__(self, partition: int) -> None:
        super().__init__(registry, partition)

    def add(self, offset: int, messages: list[Any]) -> int:
        size = 0
        for event in messages:
            if type(event) is Removed:
                size += self.put(Entry(event.kind, _name(event.customer_id, event.id)), gone=True)
            elif kind := _KINDS.get(type(event)):
                name, time_ms = _name(event.customer_id, event.id), getattr(event, "registered_ms", 0)
                size += self.put(Entry(kind, name, event, event.customer_id, time_ms, subject=event.id))
        return size


def lags(connection: Connection, subscriptions: Iterable[SubscriptionChanged]) -> list[int]:
    names = [(key(_name(each.customer_id, each.stream)), each.done) for each in subscriptions]
    query = select(registry.c.id, registry.c.event).where(registry.c.id.in_([name for name, _ in names]))
    rows = connection.execute(query.where(registry.c.kind == "stream"))
    published = {name: msgspec.msgpack.decode(event, type=StreamChanged).published for name, event in rows}
    return [max(0, published.get(name, 0) - done) for name, done in names]


def _name(customer_id: str, name: str) -> str:
    """Two customers may use the same id."""
    return f"{len(customer_id)}:{customer_id}/{name}"
