"""What attempts print. The end of each attempt's log is kept, for as long as its agenda is."""

from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Connection, bindparam, func, select

from shoal.clock import now_ms
from shoal.messages.runners import LogLines
from shoal_agenda_api.model.database import chunks, upsert
from shoal_agenda_api.model.summary import EVENT_BYTES
from shoal_agenda_api.model.tables import agendas, key, log_ends, logs, searchable

TABLES = (logs, log_ends)
SETTLED_MS = 600_000
"""By this long after a line was stored, its agenda has been stored too, unless it is gone."""
PAGE_BYTES = 4 << 20

_lines_from = msgspec.msgpack.Decoder(LogLines).decode


class LogBatch:
    def __init__(self, kept_bytes: int, partition: int) -> None:
        self._kept_bytes = kept_bytes
        self._taken: list[tuple[int, LogLines, int]] = []

    def add(self, offset: int, messages: list[Any]) -> int:
        taken = [(offset, each, sum(map(len, each.lines)) + len(each.lines)) for each in messages if each.lines]
        self._taken += taken
        return sum(EVENT_BYTES + size + 50 * len(each.lines) for _, each, size in taken)

    def write(self, connection: Connection, written_offset: int) -> None:
        new = [(each, size) for offset, each, size in self._taken if offset >= written_offset]
        ends = dict.fromkeys((key(each.attempt_id) for each, _ in new), 0)
        for attempt_ids in chunks(list(ends)):
            ends.update({row[0]: row[1] for row in connection.execute(_ENDS, {"ids": attempt_ids})})
        rows = []
        for each, size in new:
            attempt_id = key(each.attempt_id)
            rows.append(
                {
                    "progress_id": key(each.progress_id),
                    "attempt_id": attempt_id,
                    "operation": searchable(each.operation),
                    "attempt": each.attempt,
                    "start": ends[attempt_id],
                    "size": size,
                    "dropped": 0,
                    "event": msgspec.msgpack.encode(each),
                }
            )
            ends[attempt_id] += size
        upsert(connection, logs, rows)
        for attempt_id, end in ends.items():
            if end > self._kept_bytes:
                _trim(connection, attempt_id, end - self._kept_bytes)
        now = now_ms()
        owners = {row["attempt_id"]: row["progress_id"] for row in rows}
        sizes = ({"attempt_id": name, "progress_id": owners[name], "size": end} for name, end in ends.items())
        upsert(connection, log_ends, [row | {"unchecked_since_ms": now} for row in sizes])
        _drop_orphans(connection, now - SETTLED_MS)


_ENDS = select(log_ends.c.attempt_id, log_ends.c.size).where(
    log_ends.c.attempt_id.in_(bindparam("ids", expanding=True))
)


def _trim(connection: Connection, attempt_id: str, keep_from: int) -> None:
    mine = logs.c.attempt_id == attempt_id
    first = connection.scalar(select(func.max(logs.c.start)).where(mine, logs.c.start <= keep_from))
    if first:
        connection.execute(logs.delete().where(mine, logs.c.start < first))
        connection.execute(logs.update().where(mine, logs.c.start == first).values(dropped=first))


def _drop_orphans(connection: Connection, before_ms: int) -> None:
    """Lines can arrive after their agenda was deleted, and do again in a rebuild."""
    is_settled = log_ends.c.unchecked_since_ms < before_ms
    is_there = select(agendas.c.progress_id).where(agendas.c.progress_id == log_ends.c.progress_id).exists()
    gone = select(log_ends.c.attempt_id).where(is_settled, ~is_there)
    connection.execute(logs.delete().where(logs.c.attempt_id.in_(gone)))
    connection.execute(log_ends.delete().where(is_settled, ~is_there))
    connection.execute(log_ends.update().where(is_settled).values(unchecked_since_ms=None))


class Stored(NamedTuple):
    id: int
    dropped_bytes: int
    lines: LogLines


def read_logs(
    connection: Connection,
    progress_id: str,
    operation: str | None,
    attempt: int | None,
    after_id: int,
    most_lines: int,
) -> list[Stored]:
    """Whole batches, until there are enough lines. An operation's items and members count as it."""
    query = select(logs.c.id, logs.c.size).where(logs.c.progress_id == progress_id, logs.c.id > after_id)
    if operation:
        name = searchable(operation)
        head = func.substr(logs.c.operation, 1, len(name) + 1)
        query = query.where(head.in_([name, f"{name}[", f"{name}/"]))
    if attempt is not None:
        query = query.where(logs.c.attempt == attempt)
    ids, size = [], 0
    for row in connection.execute(query.order_by(logs.c.id).limit(most_lines)).all():
        if size < PAGE_BYTES:
            ids.append(row.id)
            size += row.size
    page: list[Stored] = []
    for row in connection.execute(select(logs).where(logs.c.id.in_(ids)).order_by(logs.c.id)).all():
        if most_lines > 0:
            page.append(Stored(row.id, row.dropped, _lines_from(row.event)))
            most_lines -= len(page[-1].lines.lines)
    return page
