"""Oarfish's deliveries and their tries."""

from typing import Any

import msgspec
from sqlalchemy import Connection, select

from shoal.messages.oarfish import DeliveryChanged, DeliveryRemoved
from shoal_agenda_api.model.database import chunks, upsert
from shoal_agenda_api.model.listings import Entry, ListingBatch
from shoal_agenda_api.model.tables import deliveries, key, tries

TABLES = (deliveries, tries)
KINDS = ("trigger", "callback")
MOST_TRIES = 5000


class Try(msgspec.Struct, rename="camel", omit_defaults=True):
    number: int
    time: int
    duration_ms: int
    http_status: int = 0
    error: str = ""

    @classmethod
    def last_of(cls, event: DeliveryChanged) -> "Try":
        return cls(event.tries, event.tried_ms, event.duration_ms, event.http_status, event.error)


class DeliveryBatch(ListingBatch):
    def __init__(self, partition: int) -> None:
        super().__init__(deliveries, partition)
        self._tries: dict[str, dict[int, Try]] = {}
        self._removed: list[str] = []

    def add(self, offset: int, messages: list[Any]) -> int:
        size = 0
        for event in messages:
            if type(event) is DeliveryChanged:
                where = (event.customer_id, event.created_ms, event.state, event.subject_id)
                size += self.put(Entry(event.kind, event.delivery_id, event, *where))
                if event.tries > (event.state == "delivered"):
                    self._tries.setdefault(event.delivery_id, {})[event.tries] = Try.last_of(event)
            elif type(event) is DeliveryRemoved:
                size += sum(self.put(Entry(kind, event.delivery_id), gone=True) for kind in KINDS)
                self._tries.pop(event.delivery_id, None)
                self._removed.append(key(event.delivery_id))
        return size

    def write(self, connection: Connection, written_offset: int) -> None:
        super().write(connection, written_offset)
        for removed in chunks(self._removed):
            connection.execute(tries.delete().where(tries.c.id.in_(removed)))
        rows = [
            {"id": key(delivery_id), "number": number, "event": msgspec.msgpack.encode(tried)}
            for delivery_id, history in self._tries.items()
            for number, tried in history.items()
        ]
        upsert(connection, tries, rows)


def history_of(connection: Connection, delivery: DeliveryChanged) -> list[Try]:
    """The latest tries, oldest first."""
    earlier = select(tries.c.event).where(tries.c.id == key(delivery.delivery_id), tries.c.number < delivery.tries)
    packed = connection.scalars(earlier.order_by(tries.c.number.desc()).limit(MOST_TRIES)).all()
    history = [msgspec.msgpack.decode(each, type=Try) for each in reversed(packed)]
    return [*history, Try.last_of(delivery)] if delivery.tries else []
