"""Finding agendas."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, get_args

import msgspec
from sqlalchemy import Connection, bindparam, func, select

from shoal.messages.events import ENDED, AgendaState
from shoal_agenda_api.model.agendas import summary_from
from shoal_agenda_api.model.paging import Choices, Place, Query, Window, newest, unindexed, within
from shoal_agenda_api.model.summary import Summary
from shoal_agenda_api.model.tables import agendas, contents, key, searchable, usage

STATES: tuple[AgendaState, ...] = get_args(AgendaState)
OPEN = tuple(state for state in STATES if state not in ENDED)
MOST_NAMESAKES = 100
_SELECTIVE = frozenset({"progress_id", "agenda_id", "cid", "link_id"})


class Filter(NamedTuple):
    customer_ids: Collection[str] | None
    """None for all."""
    equal: Mapping[str, str] = {}
    """By column."""
    states: Collection[str] | None = None
    search: str = ""


class Page(NamedTuple):
    summaries: list[Summary]
    has_more: bool


def place_of(summary: Summary) -> Place:
    return summary.accepted.added_ms, summary.id


def page(connection: Connection, wanted: Filter, window: Window) -> Page:
    query, choices = _narrowed(select(agendas.c.added_ms, agendas.c.progress_id, agendas.c.summary), wanted)
    rows = newest(connection, query, choices, window)
    return Page([summary_from(row.summary) for row in rows[: window.limit]], len(rows) > window.limit)


def count(connection: Connection, wanted: Filter, window: Window) -> int:
    query, choices = _narrowed(select(func.count()).select_from(agendas), wanted)
    query = within(query, agendas.c.added_ms, window).where(*(column.in_(values) for column, values in choices))
    return int(connection.scalar(query) or 0)


def count_by_state(connection: Connection, wanted: Filter, window: Window) -> dict[str, int]:
    query, choices = _narrowed(select(agendas.c.state, func.count()).group_by(agendas.c.state), wanted)
    query = within(query, agendas.c.added_ms, window).where(*(column.in_(values) for column, values in choices))
    return {row[0]: row[1] for row in connection.execute(query.order_by(agendas.c.state))}


def _narrowed(query: Query, wanted: Filter) -> tuple[Query, Choices]:
    """Steers the planner, which has no statistics in SQLite, to the one index that suits."""
    equal = {name: key(value) for name, value in wanted.equal.items()}
    is_selective = not _SELECTIVE.isdisjoint(equal)
    choices: list[tuple[Any, Collection[str]]] = []
    if wanted.customer_ids is not None:
        choices = [(agendas.c.customer_id, {*map(key, wanted.customer_ids)}), (agendas.c.state, STATES)]
    if wanted.states is not None:
        choices[1:] = [(agendas.c.state, wanted.states)]
    for name, value in equal.items():
        is_second_best = name == "resource_pool_id" and (is_selective or choices)
        query = query.where((unindexed(agendas.c[name]) if is_second_best else agendas.c[name]) == value)
    if is_selective:
        query, choices = query.where(*(unindexed(column).in_(values) for column, values in choices)), []
    if wanted.search:
        query = query.where(agendas.c.words.contains(searchable(wanted.search.lower()), autoescape=True))
    # A row has no time while a rebuild has met only its later events.
    return query.where(agendas.c.added_ms + 0 > 0), choices


_BY_PROGRESS_ID = select(agendas.c.summary).where(agendas.c.progress_id == bindparam("id"), agendas.c.added_ms + 0 > 0)
_BY_AGENDA_ID = select(agendas.c.summary).where(agendas.c.agenda_id == bindparam("id")).limit(MOST_NAMESAKES)
_BY_CUSTOMERS_ID = _BY_AGENDA_ID.where(unindexed(agendas.c.customer_id).in_(bindparam("customers", expanding=True)))
_BODIES = select(contents.c.progress_id, contents.c.agenda_json).where(
    contents.c.progress_id.in_(bindparam("ids", expanding=True))
)


def summary_of(connection: Connection, progress_id: str) -> Summary | None:
    packed = connection.scalar(_BY_PROGRESS_ID, {"id": key(progress_id)})
    return summary_from(packed) if packed else None


def named(connection: Connection, either_id: str, customer_ids: Collection[str] | None) -> list[Summary]:
    """The customers' agenda with this progress id, or else those with this id, newest first."""
    summary = summary_of(connection, either_id)
    if summary and (customer_ids is None or summary.accepted.customer_id in customer_ids):
        return [summary]
    query = _BY_AGENDA_ID if customer_ids is None else _BY_CUSTOMERS_ID
    rows = connection.scalars(query, {"id": key(either_id), "customers": [*map(key, customer_ids or ())]})
    return sorted(map(summary_from, rows), key=place_of, reverse=True)


def bodies(connection: Connection, progress_ids: Sequence[str]) -> dict[str, str]:
    return {row[0]: row[1] for row in connection.execute(_BODIES, {"ids": progress_ids}).all()}


def backlog(connection: Connection, customer_id: str, at_most: int) -> int:
    is_open = (agendas.c.customer_id == key(customer_id), agendas.c.state.in_(OPEN))
    some = select(agendas.c.state).where(*is_open).limit(at_most).subquery()
    return int(connection.scalar(select(func.count()).select_from(some)) or 0)


class Used(NamedTuple):
    customer_id: str
    type: str
    slot_ms: int
    attempts: int


def used(connection: Connection, customer_ids: Collection[str] | None, window: Window) -> list[Used]:
    query = select(usage.c.names, func.sum(usage.c.slot_ms), func.sum(usage.c.attempts)).group_by(usage.c.names)
    if customer_ids is not None:
        query = query.where(usage.c.customer_id.in_([*map(key, customer_ids)]))
    rows = connection.execute(within(query, usage.c.day_ms, window))
    return sorted(
        Used._make((*msgspec.msgpack.decode(names), int(slot_ms), int(tries))) for names, slot_ms, tries in rows
    )
