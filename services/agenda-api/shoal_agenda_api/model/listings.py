"""Things that are only listed: each is its latest event, with a few columns to find it by."""

from collections.abc import Collection
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Connection, Table, bindparam, select

from shoal_agenda_api.model.database import upsert
from shoal_agenda_api.model.paging import Window, newest, unindexed
from shoal_agenda_api.model.summary import EVENT_BYTES
from shoal_agenda_api.model.tables import key


class Entry(NamedTuple):
    kind: str
    id: str
    event: object = None
    customer_id: str = ""
    time_ms: int = 0
    state: str = ""
    subject: str = ""


class ListingBatch:
    def __init__(self, table: Table, partition: int) -> None:
        self._table, self._partition = table, partition
        self._rows: dict[tuple[str, str], dict[str, Any] | None] = {}

    def put(self, entry: Entry, gone: bool = False) -> int:
        """Gives about how many bytes it takes."""
        packed = msgspec.msgpack.encode(entry.event)
        row = {
            "kind": entry.kind,
            "id": key(entry.id),
            "customer_id": key(entry.customer_id),
            "state": entry.state,
            "subject": key(entry.subject) or None,
            "time_ms": entry.time_ms,
            "partition": self._partition,
            "event": packed,
        }
        self._rows[entry.kind, key(entry.id)] = None if gone else row
        return EVENT_BYTES + len(packed)

    def write(self, connection: Connection, written_offset: int) -> None:
        table = self._table
        if gone := [{"of": kind, "named": name} for (kind, name), row in self._rows.items() if row is None]:
            one = (table.c.kind == bindparam("of"), table.c.id == bindparam("named"))
            connection.execute(table.delete().where(*one), gone)
        upsert(connection, table, [row for row in self._rows.values() if row])


class Selection(NamedTuple):
    kinds: Collection[str]
    customer_ids: Collection[str] | None = None
    """None for all."""
    states: Collection[str] | None = None
    id: str | None = None
    subject: str | None = None


def listed(connection: Connection, table: Table, selection: Selection, window: Window) -> list[Any]:
    query = select(table.c.time_ms, table.c.id, table.c.partition, table.c.event)
    wanted = {"kind": selection.kinds, "customer_id": selection.customer_ids, "state": selection.states}
    choices = [(table.c[name], {*map(key, values)}) for name, values in wanted.items() if values is not None]
    if exact := {name: key(value) for name in ("id", "subject") if (value := getattr(selection, name)) is not None}:
        query = query.filter_by(**exact).where(*(unindexed(column).in_(values) for column, values in choices))
        choices = []
    return newest(connection, query, choices, window)
