"""Writing the scheduler's events to SQL.

A small agenda is two rows, with its operations packed into one of them, so most agendas cost two inserts in all. One
that outgrows the pack gets a row for each operation, so an event's cost never depends on the size of its agenda.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, bindparam, select

from shoal.clock import now_ms
from shoal.messages.events import (
    AWAITS_APPROVAL,
    AgendaAccepted,
    AgendaChanged,
    AgendaDeleted,
    LimitChanged,
    OperationChanged,
    OperationRemoved,
    UsageCounted,
)
from shoal_agenda_api.model import tables
from shoal_agenda_api.model.database import chunks, upsert
from shoal_agenda_api.model.listings import Entry, ListingBatch
from shoal_agenda_api.model.summary import (
    EVENT_BYTES,
    NO_DETAILS,
    TOP,
    Outline,
    Summary,
    bytes_of,
    outline_of,
    points_of,
    unannounced,
)
from shoal_agenda_api.model.tables import agendas, contents, key, operations, searchable, waits

TABLES = (agendas, contents, operations, waits, tables.usage, tables.limits)
PACKED_OPERATIONS = 128
PACKED_BYTES = 256 << 10
APPROVALS = "approvals"
"""The queue of operations that wait for a decision. No limit has this name."""
ITSELF = -1
"""An agenda's own number among its waits."""

encode = msgspec.msgpack.Encoder().encode
unpack = msgspec.msgpack.Decoder(list[OperationChanged]).decode
summary_from = msgspec.msgpack.Decoder(Summary).decode


class Change(Struct, gc=False):
    """The latest word on each part of an agenda."""

    accepted: AgendaAccepted | None = None
    status: AgendaChanged | None = None
    operations: dict[int, OperationChanged] = {}
    removed: set[int] = set()


class AgendaBatch:
    def __init__(self, partition: int) -> None:
        self._changes: dict[str, Change] = {}
        self._deleted: list[str] = []
        self._limits = ListingBatch(tables.limits, partition)
        self._usage: dict[tuple[int, str, str, int], UsageCounted] = {}

    def add(self, offset: int, messages: list[Any]) -> int:
        size = 0
        for event in messages:
            kind = type(event)
            if kind is OperationChanged:
                self._change(event.progress_id).operations[event.number] = event
                size += bytes_of(event)
                continue
            size += EVENT_BYTES
            if kind is AgendaChanged:
                self._change(event.progress_id).status = event
                size += len(event.added_params_json)
            elif kind is AgendaAccepted:
                self._change(event.progress_id).accepted = event
                size += len(event.agenda_json)
            elif kind is OperationRemoved:
                change = self._change(event.progress_id)
                change.operations.pop(event.number, None)
                change.removed.add(event.number)
            elif kind is AgendaDeleted:
                self._changes.pop(event.progress_id, None)
                self._deleted.append(event.progress_id)
            elif kind is LimitChanged:
                size += self._limits.put(Entry("limit", event.limit, event), gone=event.maximum_running < 0)
            elif kind is UsageCounted:
                self._usage[event.day_ms, event.customer_id, event.type, event.partition] = event
        return size

    def _change(self, progress_id: str) -> Change:
        change = self._changes.get(progress_id)
        if change is None:
            change = self._changes[progress_id] = Change()
        return change

    def write(self, connection: Connection, written_offset: int) -> None:
        for progress_ids in chunks(list(self._changes)):
            rows = _Rows(connection)
            stored = {row[0]: row for row in connection.execute(_STORED, {"ids": progress_ids})}
            for progress_id in progress_ids:
                rows.apply(progress_id, self._changes[progress_id], stored.get(progress_id))
            rows.write()
        for progress_ids in chunks(self._deleted):
            for table in (agendas, contents, operations, waits, tables.logs, tables.log_ends):
                connection.execute(table.delete().where(table.c.progress_id.in_(progress_ids)))
        self._limits.write(connection, written_offset)
        upsert(connection, tables.usage, [_usage_row(event) for event in self._usage.values()])


_STORED = (
    select(agendas.c.progress_id, agendas.c.summary, contents.c.pack)
    .join(contents, contents.c.progress_id == agendas.c.progress_id)
    .where(agendas.c.progress_id.in_(bindparam("ids", expanding=True)))
)
_COUNTED = select(operations.c.number, operations.c.parent, operations.c.state, operations.c.points).where(
    operations.c.progress_id == bindparam("id"), operations.c.number.in_(bindparam("numbers", expanding=True))
)
_DELETIONS = {
    table: table.delete().where(
        table.c.progress_id == bindparam("id"), table.c.number.in_(bindparam("numbers", expanding=True))
    )
    for table in (operations, waits)
}


class _Rows:
    """What some agendas' changes come to, gathered so that each table takes one statement."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._now_ms = connection, now_ms()
        self._new: list[dict[str, Any]] = []
        self._updated: list[dict[str, Any]] = []
        self._contents: list[dict[str, Any]] = []
        self._packs: list[dict[str, Any]] = []
        self._operations: list[dict[str, Any]] = []
        self._removed: dict[str, list[int]] = {}
        self._waits: list[dict[str, Any]] = []
        self._ended_waits: dict[str, list[int]] = {}

    def apply(self, progress_id: str, change: Change, stored: Sequence[Any] | None) -> None:
        summary = summary_from(stored[1]) if stored else Summary.unknown(progress_id)
        summary.version = max(summary.version + 1, self._now_ms)
        outline = outline_of(change.accepted.agenda_json) if change.accepted else Outline()
        if change.accepted:
            summary.accept(change.accepted, outline)
            if stored:
                self._connection.execute(waits.update().filter_by(progress_id=progress_id), _rank(summary))
        if change.status:
            if summary.status.limit:
                self._end_waits(summary, [ITSELF])
            summary.status = change.status
            if change.status.limit and not summary.has_ended:
                self._wait(summary, ITSELF, change.status.limit, is_new=not change.status.started_ms)

        was_packed = stored is None or stored[2] is not None
        if was_packed:
            pack = self._repack(summary, change, outline, unpack(stored[2]) if stored else [])
        else:
            pack = None
            self._change_rows(summary, change, outline)
        for operation in change.operations.values():
            if operation.details and (queue := queue_of(operation)):
                self._wait(summary, operation.number, queue)

        row = {"progress_id": progress_id, "state": summary.state, "summary": encode(summary)}
        if change.accepted:
            self._new.append(row | _columns(summary))
            self._contents.append(
                {"progress_id": progress_id, "agenda_json": change.accepted.agenda_json, "pack": pack}
            )
        else:
            self._updated.append(row)
            if was_packed:
                self._packs.append({"progress_id": progress_id, "pack": pack})

    def _repack(self, summary: Summary, change: Change, outline: Outline, old: list[OperationChanged]) -> bytes | None:
        """None if the operations no longer fit a pack, and have become rows."""
        self._end_waits(summary, (each.number for each in old if queue_of(each) and _touches(change, each.number)))
        current = {each.number: each for each in old if each.number not in change.removed} | change.operations
        everything = [*current.values(), *unannounced(summary.id, outline, current)]
        summary.recount(everything)
        if len(everything) <= PACKED_OPERATIONS and summary.size + len(pack := encode(everything)) <= PACKED_BYTES:
            return pack
        self._add_rows(summary, everything)
        return None

    def _change_rows(self, summary: Summary, change: Change, outline: Outline) -> None:
        top = [number for number, each in change.operations.items() if (each.details or NO_DETAILS).parent == TOP]
        known = set(change.operations)
        for numbers in chunks(list({*top, *change.removed, *range(len(outline.operations))})):
            for old in self._connection.execute(_COUNTED, {"id": summary.id, "numbers": numbers}):
                known.add(old.number)
                if old.parent == TOP and _touches(change, old.number):
                    summary.discount(old.state, old.points)
        changed = [*change.operations.values(), *unannounced(summary.id, outline, known)]
        summary.count(changed)
        self._add_rows(summary, changed)
        self._removed[summary.id] = list(change.removed)
        self._end_waits(summary, change.operations.keys() | change.removed)

    def _add_rows(self, summary: Summary, changed: list[OperationChanged]) -> None:
        self._operations += (
            {
                "progress_id": operation.progress_id,
                "number": operation.number,
                "parent": (operation.details or NO_DETAILS).parent,
                "version": summary.version,
                "points": points_of(operation),
                "size": bytes_of(operation),
                "state": operation.state,
                "name": searchable(operation.name),
                "event": encode(operation),
            }
            for operation in changed
        )

    def _wait(self, summary: Summary, number: int, queue: str, is_new: bool = False) -> None:
        place = {"progress_id": summary.id, "number": number, "queue": key(queue), "is_new": int(is_new)}
        self._waits.append(place | _rank(summary))

    def _end_waits(self, summary: Summary, numbers: Iterable[int]) -> None:
        self._ended_waits.setdefault(summary.id, []).extend(numbers)

    def write(self) -> None:
        for table, gone in ((operations, self._removed), (waits, self._ended_waits)):
            for progress_id, numbers in gone.items():
                for some in chunks(numbers):
                    self._connection.execute(_DELETIONS[table], {"id": progress_id, "numbers": some})
        for table, rows in (
            (agendas, self._new),
            (agendas, self._updated),
            (contents, self._contents),
            (contents, self._packs),
            (operations, self._operations),
            (waits, self._waits),
        ):
            upsert(self._connection, table, rows)


def queue_of(operation: OperationChanged) -> str:
    """What an operation is queued for, if anything."""
    if operation.state != "waiting" or operation.details is None:
        return ""
    is_undecided = operation.type == "approval" and operation.details.text.startswith(AWAITS_APPROVAL)
    return APPROVALS if is_undecided else operation.details.limit


def _touches(change: Change, number: int) -> bool:
    return number in change.operations or number in change.removed


def _rank(summary: Summary) -> dict[str, Any]:
    accepted = summary.accepted
    return {"customer_id": key(accepted.customer_id), "demotion": -accepted.priority, "added_ms": accepted.added_ms}


def _columns(summary: Summary) -> dict[str, Any]:
    accepted = summary.accepted
    words = f"{accepted.agenda_id}\n{accepted.title}\n{accepted.link_id}\n{accepted.customer_id}"
    return {
        "agenda_id": key(accepted.agenda_id),
        "customer_id": key(accepted.customer_id),
        "cid": key(accepted.cid),
        "link_id": key(accepted.link_id) or None,
        "resource_pool_id": key(accepted.resource_pool_id) or None,
        "insight_id": key(accepted.insight_id),
        "title": key(accepted.title),
        "job_id": key(summary.job_id),
        "external_id": key(summary.external_id),
        "added_ms": accepted.added_ms,
        "words": searchable(words.lower()),
    }


def _usage_row(event: UsageCounted) -> dict[str, Any]:
    return {
        "day_ms": event.day_ms,
        "customer_id": key(event.customer_id),
        "type": key(event.type),
        "partition": event.partition,
        "slot_ms": event.slot_ms,
        "attempts": event.attempts,
        "names": encode((event.customer_id, event.type)),
    }
