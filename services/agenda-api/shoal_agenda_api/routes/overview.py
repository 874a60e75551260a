"""A list of agendas with what each is doing and what holds them up, in one request that can wait for a change."""

import asyncio
import hashlib
import time
from typing import NamedTuple

from sqlalchemy import Connection
from starlette.responses import Response

from shoal.messages.events import NOT_RUN, OperationChanged
from shoal_agenda_api.http.call import Call, cursor_at
from shoal_agenda_api.http.envelope import encode
from shoal_agenda_api.http.routing import Routes
from shoal_agenda_api.model import agenda_queries, operation_queries
from shoal_agenda_api.model.agenda_queries import STATES, Filter
from shoal_agenda_api.model.operation_queries import Choice
from shoal_agenda_api.model.paging import Window
from shoal_agenda_api.model.recent import ANY_AGENDA
from shoal_agenda_api.model.summary import NO_DETAILS, Summary
from shoal_agenda_api.routes.lookup import LIST_QUERY, filter_of
from shoal_agenda_api.shapes import AgendaProgress, Shape, agenda_progress

routes = Routes()

AGENDAS_EXAMINED = 100
OPERATIONS_EXAMINED = 100
MOST_REMEMBERED = 2000
REST_FACTOR = 2
"""A held request rests this many times as long as it worked, so that watching a busy system costs it little."""


class Activity(Shape):
    """An operation, or without one the agenda itself, that runs or waits."""

    state: str
    since_time: int
    operation: str = ""
    type: str = ""
    reason: str = ""


class Row(Shape):
    progress: AgendaProgress
    activity: list[Activity]
    """The first that runs, and for each type the one that has waited longest."""


class Holdup(Shape):
    """Agendas that wait at one type of operation, by the one that has waited longest."""

    agendas: int
    progress_id: str
    longest: Activity


class _Overview(NamedTuple):
    rows: list[Row]
    counts: dict[str, int]
    holdups: list[Holdup]
    cursor: str | None


_remembered: dict[tuple[str, int], list[Activity]] = {}
"""By progress id and version."""


@routes.on("GET", "/overview", gives=Row, query=[*LIST_QUERY, "unlike", "wait"])
async def get_overview(call: Call) -> Response:
    """List agendas with what each is doing, or wait until that list changes"""
    backend, wanted, window = call.backend, filter_of(call, "progress_id"), call.window()
    await call.refresh(backend.agendas)
    while True:
        with backend.recent.changes.watch(ANY_AGENDA) as news:
            began = time.monotonic()
            await backend.agendas.flush()
            seen = await backend.database.read(_overview, wanted, window)
            # Comparing what the caller would see tells it nothing of when other customers are busy.
            digest = hashlib.sha256(encode(seen)).hexdigest()[:16]
            if digest != call.query.get("unlike") or not call.may_wait:
                return call.reply(seen.rows, counts=seen.counts, holdups=seen.holdups, digest=digest, next=seen.cursor)
            await asyncio.sleep(min(REST_FACTOR * (time.monotonic() - began), 1))
            await call.hold(news)


def _overview(connection: Connection, wanted: Filter, window: Window) -> _Overview:
    found, has_more = agenda_queries.page(connection, wanted, window)
    rows = [Row(agenda_progress(summary), _activity(connection, summary)) for summary in found]
    counts = agenda_queries.count_by_state(connection, wanted._replace(states=STATES), window)
    live = Filter(wanted.customer_ids, states=("waiting", "running"))
    examined = agenda_queries.page(connection, live, Window(AGENDAS_EXAMINED)).summaries
    cursor = cursor_at(*agenda_queries.place_of(found[-1])) if has_more else None
    return _Overview(rows, counts, _holdups(connection, examined), cursor)


def _holdups(connection: Connection, summaries: list[Summary]) -> list[Holdup]:
    waits = [(each, it.id) for it in summaries for each in _activity(connection, it) if each.state == "waiting"]
    by_type: dict[str, Holdup] = {}
    for wait, progress_id in sorted(waits, key=lambda pair: pair[0].since_time):
        if wait.type != "sleep":
            by_type.setdefault(wait.type, Holdup(0, progress_id, wait)).agendas += 1
    return list(by_type.values())


def _activity(connection: Connection, summary: Summary) -> list[Activity]:
    if summary.state not in ("waiting", "running"):
        return []
    if (known := _remembered.get((summary.id, summary.version))) is None:
        if len(_remembered) >= MOST_REMEMBERED:
            _remembered.clear()
        known = _remembered[summary.id, summary.version] = _read_activity(connection, summary)
    return known


def _read_activity(connection: Connection, summary: Summary) -> list[Activity]:
    if summary.status.limit:
        return [Activity("waiting", summary.status.updated_ms, reason=summary.status.reason)]
    running, waiting = (
        operation_queries.page(connection, summary, Choice(OPERATIONS_EXAMINED, states=[state])).operations
        for state in ("running", "waiting")
    )
    leaves = [each for each in running if each.type != "group" and (each.details or NO_DETAILS).items < 0]
    longest: dict[str, OperationChanged] = {}
    for each in sorted(waiting, key=lambda operation: operation.ready_ms):
        if each.ready_ms and each.details and each.details.text and not each.details.text.startswith(NOT_RUN):
            longest.setdefault(each.type, each)
    return [
        Activity(it.state, it.ready_ms, it.name, it.type, (it.details or NO_DETAILS).text[:300])
        for it in (*leaves[:1], *longest.values())
    ]
