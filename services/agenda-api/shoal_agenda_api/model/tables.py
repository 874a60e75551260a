"""The tables. Columns exist to find rows; what a row says is in its MessagePack."""

import hashlib
from typing import Any

from sqlalchemy import BigInteger, Column, Index, Integer, LargeBinary, MetaData, Table, Text

FORMAT = 3
"""Raise it when a table or what is packed in it changes: the read model is then rebuilt."""
LONGEST_KEY = 128

metadata = MetaData()

# Sorts as Python does, whatever the database's locale.
_Key = Text().with_variant(Text(collation="C"), "postgresql")


def key(text: str) -> str:
    """Users' text as a column's value. PostgreSQL stores no NUL, and indexes nothing long."""
    if len(text) < LONGEST_KEY and "\0" not in text:
        return text
    return hashlib.sha512(text.encode()).hexdigest()


def searchable(text: str) -> str:
    return text.replace("\0", "\ufffd")


def _keys(*names: str, primary: bool = False) -> list[Column[Any]]:
    return [Column(name, _Key, primary_key=primary) for name in names]


def _numbers(*names: str, primary: bool = False) -> list[Column[Any]]:
    return [Column(name, BigInteger, primary_key=primary, autoincrement=False) for name in names]


def _index(table: Table, *names: str, sparse: bool = False) -> None:
    where = table.c[names[0]].is_not(None) if sparse else None
    columns = (table.c[name] for name in names)
    Index(f"{table.name}_by_{'_'.join(names[:2])}", *columns, sqlite_where=where, postgresql_where=where)


origin = Table("shoal_origin", metadata, *_keys("id", primary=True))
"""One row, naming the installation and the format that the other tables are from."""

cursors = Table(
    "shoal_cursors",
    metadata,
    *_keys("topic", primary=True),
    *_numbers("partition", primary=True),
    *_keys("build"),
    *_numbers("next_offset"),
    Column("marks", LargeBinary),
)

agendas = Table(
    "shoal_agendas",
    metadata,
    *_keys("progress_id", primary=True),
    *_keys("state", "agenda_id", "customer_id", "cid", "link_id", "resource_pool_id"),
    *_keys("insight_id", "title", "job_id", "external_id"),
    *_numbers("added_ms"),
    Column("words", Text),
    Column("summary", LargeBinary),
)
_index(agendas, "agenda_id")
_index(agendas, "cid", "added_ms")
_index(agendas, "link_id", "added_ms", sparse=True)
_index(agendas, "resource_pool_id", "added_ms", sparse=True)
_index(agendas, "added_ms")
_index(agendas, "state", "added_ms")
_index(agendas, "customer_id", "state", "added_ms")

contents = Table(
    "shoal_contents",
    metadata,
    *_keys("progress_id", primary=True),
    Column("agenda_json", Text),
    Column("pack", LargeBinary),
)
"""`pack` holds all the operations of a small agenda. Once it is null, they are rows of `operations` for good."""

operations = Table(
    "shoal_operations",
    metadata,
    *_keys("progress_id", primary=True),
    *_numbers("number", primary=True),
    *_numbers("parent", "version", "points", "size"),
    *_keys("state"),
    Column("name", Text),
    Column("event", LargeBinary),
)
_index(operations, "progress_id", "parent", "number")
_index(operations, "progress_id", "version")

waits = Table(
    "shoal_waits",
    metadata,
    *_keys("progress_id", primary=True),
    *_numbers("number", primary=True),
    *_keys("queue", "customer_id"),
    *_numbers("demotion", "is_new", "added_ms"),
)
"""What waits under a limit or for an approval. The agenda itself is number -1, and `demotion` is minus its priority."""
_index(waits, "queue", "customer_id", "demotion", "is_new", "added_ms", "progress_id", "number")

usage = Table(
    "shoal_usage",
    metadata,
    *_numbers("day_ms", primary=True),
    *_keys("customer_id", "type", primary=True),
    *_numbers("partition", primary=True),
    *_numbers("slot_ms", "attempts"),
    Column("names", LargeBinary),
)

logs = Table(
    "shoal_logs",
    metadata,
    Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    *_keys("progress_id", "attempt_id"),
    *_numbers("attempt", "start", "size", "dropped"),
    Column("operation", Text),
    Column("event", LargeBinary),
)
"""Batches of lines. `start` is a place in the attempt's whole log; `dropped` counts the bytes gone before a batch."""
_index(logs, "progress_id", "id")
_index(logs, "attempt_id", "start")

log_ends = Table(
    "shoal_log_ends",
    metadata,
    *_keys("attempt_id", primary=True),
    *_keys("progress_id"),
    *_numbers("size", "unchecked_since_ms"),
)
"""The length of each attempt's whole log. Until it is checked, its agenda may have been deleted before it came."""
_index(log_ends, "progress_id")
_index(log_ends, "unchecked_since_ms", sparse=True)


def _listing(name: str) -> Table:
    keys = (*_keys("id", "kind", primary=True), *_keys("customer_id", "state", "subject"))
    table = Table(f"shoal_{name}", metadata, *keys, *_numbers("time_ms", "partition"), Column("event", LargeBinary))
    _index(table, "subject", sparse=True)
    _index(table, "kind", "time_ms")
    _index(table, "customer_id", "kind", "time_ms")
    _index(table, "state", "kind", "time_ms")
    return table


limits = _listing("limits")
deliveries = _listing("deliveries")
tries = Table(
    "shoal_tries", metadata, *_keys("id", primary=True), *_numbers("number", primary=True), Column("event", LargeBinary)
)
"""A delivery's tries, but for a first one that succeeded."""
registry = _listing("registry")
dead_letters = _listing("dead_letters")
