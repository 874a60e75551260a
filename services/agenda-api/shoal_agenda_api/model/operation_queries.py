"""Reading an agenda's operations, whether they are packed or rows, and their places in queues."""

from collections.abc import Collection, Sequence
from itertools import accumulate
from typing import NamedTuple

import msgspec
from sqlalchemy import Connection, bindparam, func, select, tuple_

from shoal.messages.events import OperationChanged
from shoal_agenda_api.model.agendas import APPROVALS, unpack
from shoal_agenda_api.model.paging import Query, Window, within
from shoal_agenda_api.model.summary import NO_DETAILS, Summary
from shoal_agenda_api.model.tables import contents, key, operations, searchable, waits

PAGE_BYTES = 8 << 20

_operation_from = msgspec.msgpack.Decoder(OperationChanged).decode
_PACK = select(contents.c.pack).where(contents.c.progress_id == bindparam("id"))
_RANK = (waits.c.demotion, waits.c.is_new, waits.c.added_ms, waits.c.progress_id, waits.c.number)


class Choice(NamedTuple):
    limit: int
    after: int = -1
    """A number."""
    since: int = 0
    """A version."""
    parent: int | None = None
    states: Collection[str] | None = None
    name: str | None = None
    numbers: Collection[int] | None = None

    def keeps(self, operation: OperationChanged) -> bool:
        return (
            operation.number > self.after
            and self.parent in (None, (operation.details or NO_DETAILS).parent)
            and self.name in (None, operation.name)
            and (self.states is None or operation.state in self.states)
            and (self.numbers is None or operation.number in self.numbers)
        )


class Page(NamedTuple):
    operations: list[OperationChanged]
    has_more: bool


def page(connection: Connection, summary: Summary, choice: Choice) -> Page:
    """In order of number. A page of large operations is cut short."""
    if summary.version <= choice.since:
        return Page([], False)
    if (pack := connection.scalar(_PACK, {"id": summary.id})) is not None:
        kept = sorted(filter(choice.keeps, unpack(pack)), key=lambda operation: operation.number)
        return Page(kept[: choice.limit], len(kept) > choice.limit)
    # Adding zero keeps the planner off the order of numbers, so that a few changes do not cost a scan of all.
    number = operations.c.number + 0 if choice.since else operations.c.number
    query = _chosen(select(operations.c.number, operations.c.size), summary, choice)
    query = query.where(number > choice.after).order_by(number).limit(choice.limit + 1)
    rows = connection.execute(query).all()
    before = accumulate((row.size for row in rows), initial=0)
    numbers = [row.number for row, size in zip(rows[: choice.limit], before, strict=False) if size < PAGE_BYTES]
    events = select(operations.c.event).filter_by(progress_id=summary.id).where(operations.c.number.in_(numbers))
    found = connection.scalars(events.order_by(operations.c.number)).all()
    return Page([*map(_operation_from, found)], len(numbers) < len(rows))


def count(connection: Connection, summary: Summary, choice: Choice) -> int:
    if (pack := connection.scalar(_PACK, {"id": summary.id})) is not None:
        return sum(map(choice.keeps, unpack(pack)))
    return int(connection.scalar(_chosen(select(func.count()), summary, choice)) or 0)


def _chosen(query: Query, summary: Summary, choice: Choice) -> Query:
    query = query.where(operations.c.progress_id == summary.id)
    if choice.since:
        query = query.where(operations.c.version > choice.since)
    if choice.parent is not None:
        query = query.where(operations.c.parent == choice.parent)
    if choice.states is not None:
        query = query.where(operations.c.state.in_(choice.states))
    if choice.name is not None:
        query = query.where(operations.c.name == searchable(choice.name))
    if choice.numbers is not None:
        query = query.where(operations.c.number.in_(choice.numbers))
    return query


def places(connection: Connection, progress_id: str, numbers: Sequence[int]) -> dict[int, int]:
    """Where these stand among their customer's own waiting work, counting from 1."""
    span = waits.c.number.between(min(numbers), max(numbers))
    found: dict[int, int] = {}
    ahead: dict[str, int] = {}
    mine = select(waits.c.queue, waits.c.customer_id, *_RANK).filter_by(progress_id=progress_id).where(span)
    for queue, customer_id, *rank in connection.execute(mine.order_by(waits.c.number)).all():
        if queue not in ahead:
            same_queue = select(func.count()).where(waits.c.queue == queue, waits.c.customer_id == customer_id)
            ahead[queue] = connection.scalar(same_queue.where(tuple_(*_RANK) < tuple_(*rank))) or 0
        found[rank[-1]] = ahead[queue] = ahead[queue] + 1
    return found


def approvals(
    connection: Connection, customer_ids: Collection[str] | None, window: Window, below: tuple[int, str, int] | None
) -> list[tuple[int, str, int]]:
    """The time, progress id and number of each that waits, newest first, with one too many if there are more."""
    order = (waits.c.added_ms, waits.c.progress_id, waits.c.number)
    query = within(select(*order), waits.c.added_ms, window).where(waits.c.queue == APPROVALS)
    if customer_ids is not None:
        query = query.where(waits.c.customer_id.in_([*map(key, customer_ids)]))
    if below:
        query = query.where(tuple_(*order) < tuple_(*below))
    rows = connection.execute(query.order_by(*(column.desc() for column in order)).limit(window.limit + 1))
    return [(row.added_ms, row.progress_id, row.number) for row in rows]
