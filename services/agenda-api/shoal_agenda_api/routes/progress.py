"""How far agendas and their operations have come."""

from statistics import fmean
from typing import get_args

from sqlalchemy import Connection
from starlette.responses import Response

from shoal.domain.problems import Refusal
from shoal.messages.events import OperationState
from shoal_agenda_api.http.call import LARGEST_LIMIT, Call, cursor_at
from shoal_agenda_api.http.routing import Routes
from shoal_agenda_api.model import agenda_queries, operation_queries
from shoal_agenda_api.model.agenda_queries import Filter
from shoal_agenda_api.model.operation_queries import Choice
from shoal_agenda_api.model.paging import Window
from shoal_agenda_api.model.recent import Whole
from shoal_agenda_api.model.summary import TOP, Summary
from shoal_agenda_api.routes.lookup import (
    LIST_QUERY,
    await_end,
    check_filters,
    filter_of,
    find_all,
    find_one,
    list_parts,
    operations_of,
    progress_of,
    reread,
    states_of,
)
from shoal_agenda_api.shapes import AgendaProgress, OperationProgress, Shape, agenda_progress, whole_progress

routes = Routes()

LONGEST_PROGRESS_ID = 64


class Link(Shape):
    link_id: str


@routes.on("GET", "/progress/agenda", gives=AgendaProgress, query=[*LIST_QUERY, "operations"])
async def list_progress(call: Call) -> Response:
    """List agendas' progress, newest first"""
    if call.id:
        return await get_progress(call)
    wanted, window, read = filter_of(call, "progress_id"), call.window(), call.backend.database.read
    await call.refresh(call.backend.agendas)
    if call.flag("bycount"):
        return call.reply([], count=await read(agenda_queries.count, wanted, window))
    found, has_more = await read(agenda_queries.page, wanted, window)
    cursor = cursor_at(*agenda_queries.place_of(found[-1])) if has_more else None
    if _wants_operations(call, by_default=call.is_pop):
        return await call.stream("all", list_parts(call, found), len(found), next=cursor)
    return call.reply([agenda_progress(summary) for summary in found], next=cursor)


@routes.on("GET", "/progress/agenda/{id}", gives=AgendaProgress, query=["wait", "operations", "byFields", "customerId"])
async def get_progress(call: Call) -> Response:
    """Get an agenda's progress, by its id or its progress id"""
    backend, wants_operations = call.backend, _wants_operations(call, by_default=True)
    call.is_stale = not await backend.agendas.catch_up()
    whole = backend.recent.agendas.get(call.id)
    if whole and call.sees(whole.accepted.customer_id):
        found, progress_id = [], call.id
    else:
        await backend.agendas.flush()
        found = await find_all(call, call.id)
        progress_id = found[0].id
    if not found or (call.may_wait and not found[0].has_ended):
        outcome = await await_end(call, progress_id)
        if isinstance(outcome, Whole) and wants_operations and len(found) < 2:
            return call.reply([whole_progress(outcome)])
        found[:1] = [outcome if isinstance(outcome, Summary) else await reread(call, progress_id)]
    if wants_operations:
        return await call.stream("all", list_parts(call, found), len(found))
    return call.reply([await backend.database.read(progress_of, summary) for summary in found])


@routes.on(
    "GET",
    "/progress/agenda/{id}/operations",
    gives=OperationProgress,
    query=["parent", "state", "operation", "since", "wait", "limit", "cursor", "customerId"],
)
async def get_operations(call: Call) -> Response:
    """Get a page of an agenda's operations, or wait for those that change"""
    choice = _choice(call)
    progress_id = (await find_one(call, call.id)).id
    while True:
        with call.backend.recent.changes.watch(progress_id) as news:
            summary = await reread(call, progress_id)
            if summary.version > choice.since or not call.may_wait:
                return await _operations(call, summary, choice)
            await call.hold(news)


@routes.on("GET", "/progress/operation", gives=OperationProgress, query=["byAgendaProgressId", "limit", "cursor"])
async def list_operations(call: Call) -> Response:
    """List one agenda's operations"""
    check_filters(call, ("byid", "byagendaprogressid", "byoperation", "byprocessingstate", "bycustomerid"))
    if operation_id := call.id or call.query.get("byid"):
        return await _one_operation(call, operation_id)
    if not (progress_id := call.query.get("byagendaprogressid")):
        raise Refusal.of(400, "is required: operations are listed for one agenda at a time", "?byAgendaProgressId")
    summary, choice = await find_one(call, progress_id), _choice(call)
    if call.flag("bycount"):
        return call.reply([], count=await call.backend.database.read(operation_queries.count, summary, choice))
    return await _operations(call, summary, choice)


@routes.on("GET", "/progress/operation/{id}", gives=OperationProgress)
async def get_operation(call: Call) -> Response:
    """Get an operation's progress, by its agenda's progress id, a dash and its name"""
    return await _one_operation(call, call.id)


@routes.on("POST", "/progress/agenda/service", access="read", takes=Link, example={"linkId": "episode-7"})
async def sum_up_link(call: Call) -> Response:
    """Sum up the progress of the agendas with a link id"""
    wanted = Filter(call.customer_ids, {"link_id": (await call.body(Link)).link_id})
    await call.refresh(call.backend.agendas)
    found, has_more = await call.backend.database.read(agenda_queries.page, wanted, Window(10 * LARGEST_LIMIT))
    if has_more:
        raise Refusal.of(422, f"over {len(found)} agendas have it; list them with ?byLinkId= instead", "$.linkId")
    progress = [agenda_progress(summary) for summary in found]
    if any(each.state == "failed" for each in progress):
        return call.reply([], progressList=progress, processingState="COMPLETE")
    states = {each.processing_state for each in progress} or {"COMPLETE"}
    percent = fmean(each.percent_complete for each in progress) if progress else None
    state = states.pop() if len(states) == 1 else "EXECUTING"
    return call.reply([], progressList=progress, processingState=state, processingPercent=percent)


@routes.on("GET", "/approvals", gives=OperationProgress, query=["customerId", "limit", "cursor"])
async def list_approvals(call: Call) -> Response:
    """List the approval operations that wait for a decision, newest agenda first"""
    window, below = Window(call.limit), call.cursor(tuple[int, str, int])

    def read(connection: Connection) -> tuple[list[OperationProgress], str | None]:
        places = operation_queries.approvals(connection, call.customer_ids, window, below)
        numbers: dict[str, list[int]] = {}
        for _, progress_id, number in places[: window.limit]:
            numbers.setdefault(progress_id, []).append(number)
        summaries = (agenda_queries.summary_of(connection, progress_id) for progress_id in numbers)
        pages = (operations_of(connection, it, Choice(window.limit, numbers=numbers[it.id])) for it in summaries if it)
        cursor = cursor_at(*places[window.limit - 1]) if len(places) > window.limit else None
        return [operation for operations, _ in pages for operation in operations], cursor

    await call.refresh(call.backend.agendas)
    waiting, cursor = await call.backend.database.read(read)
    return call.reply(waiting, next=cursor)


def _wants_operations(call: Call, by_default: bool) -> bool:
    return "operationprogress" in call.fields if call.fields else call.flag("operations", by_default)


def _choice(call: Call) -> Choice:
    (after,) = call.cursor(tuple[int]) or (-1,)
    states, name = (
        states_of(call, get_args(OperationState)),
        call.query.get("operation") or call.query.get("byoperation") or None,
    )
    return Choice(call.limit, after, call.number("since") or 0, call.number("parent", TOP), states, name)


async def _operations(call: Call, summary: Summary, choice: Choice) -> Response:
    def read(connection: Connection) -> tuple[AgendaProgress, list[OperationProgress], bool]:
        return progress_of(connection, summary), *operations_of(connection, summary, choice)

    progress, operations, has_more = await call.backend.database.read(read)
    cursor = cursor_at(operations[-1].number) if has_more and operations else None
    return call.reply(operations, progress=progress, next=cursor)


async def _one_operation(call: Call, operation_id: str) -> Response:
    def read(connection: Connection) -> list[OperationProgress]:
        for dash in (index for index, letter in enumerate(operation_id[:LONGEST_PROGRESS_ID]) if letter == "-"):
            summary = agenda_queries.summary_of(connection, operation_id[:dash])
            if summary and call.sees(summary.accepted.customer_id):
                return operations_of(connection, summary, Choice(1, name=operation_id[dash + 1 :]))[0]
        return []

    await call.refresh(call.backend.agendas)
    if found := await call.backend.database.read(read):
        return call.reply(found)
    raise call.missing(f"operation progress {operation_id[:200]!r}")
