"""Listing agendas, and commands about one."""

from collections.abc import Callable
from functools import partial
from itertools import accumulate
from typing import Any

from starlette.responses import Response

from shoal.domain.problems import Refusal
from shoal.domain.values import dump, size_bytes
from shoal.messages.commands import (
    AgendaCommand,
    CancelAgenda,
    DecideApproval,
    DeleteAgenda,
    PauseAgenda,
    RerunAgenda,
    ResumeAgenda,
)
from shoal_agenda_api.http.call import Call, cursor_at
from shoal_agenda_api.http.routing import Routes
from shoal_agenda_api.model import agenda_queries
from shoal_agenda_api.model.summary import Summary
from shoal_agenda_api.routes.lookup import LIST_QUERY, filter_of, find_all, find_one, progress_of, reread
from shoal_agenda_api.routes.submissions import Node, graph_of, parse
from shoal_agenda_api.shapes import AgendaProgress, Shape, agenda_shown

routes = Routes()
on_command = partial(routes.on, "POST", gives=AgendaProgress, query=["customerId"])

PAGE_BYTES = 8 << 20
Command = Callable[[str, str, str], AgendaCommand]
"""Takes an agenda id, a customer id and a request id."""


class Rerun(Shape, forbid_unknown_fields=True):
    params: tuple[str, ...] = ()


class PopRerun(Shape):
    agenda_id: str
    params: tuple[str, ...] = ()


@routes.on("GET", "/agenda", query=LIST_QUERY)
@routes.on("GET", "/agenda/{id}", summary="Get an agenda, by its id or its progress id", query=["customerId"])
async def get_agendas(call: Call) -> Response:
    """List agendas, newest first"""
    wanted, window, read = filter_of(call, "agenda_id"), call.window(), call.backend.database.read
    await call.refresh(call.backend.agendas)
    if call.flag("bycount"):
        return call.reply([], count=await read(agenda_queries.count, wanted, window))
    found, has_more = (
        (await find_all(call, call.id), False) if call.id else await read(agenda_queries.page, wanted, window)
    )
    before = accumulate((summary.size for summary in found), initial=0)
    page = [summary for summary, size in zip(found, before, strict=False) if size < PAGE_BYTES]
    has_more = not call.id and (has_more or len(page) < len(found))
    cursor = cursor_at(*agenda_queries.place_of(page[-1])) if has_more else None
    return call.reply(await _agendas(call, page), next=cursor)


@routes.on("GET", "/agenda/{id}/graph", gives=Node, query=["customerId"])
async def get_graph(call: Call) -> Response:
    """Get what each of an agenda's operations waits for"""
    agendas = await _agendas(call, [await find_one(call, call.id)])
    plan = await parse(call, dump(agendas[0] if agendas else {}))
    return call.reply(graph_of(plan.operations))


@routes.on("DELETE", "/agenda/{id}", query=["customerId"])
@routes.on("DELETE", "/agenda", query=["id", "customerId"])
async def delete_agenda(call: Call) -> Response:
    """Stop an agenda and forget it"""
    if not call.id:
        raise Refusal.of(400, "is required", "?id")
    summary = await find_one(call, call.id)
    agendas = await _agendas(call, [summary])
    await _send(call, summary, DeleteAgenda)
    return call.reply(agendas)


@on_command("/agenda/{id}/cancel")
async def cancel(call: Call) -> Response:
    """Stop what is running, run the `always` operations, and end"""
    return await _command(call, await find_one(call, call.id), CancelAgenda)


@on_command("/agenda/{id}/pause")
async def pause(call: Call) -> Response:
    """Start nothing more"""
    return await _command(call, await find_one(call, call.id), PauseAgenda)


@on_command("/agenda/{id}/resume")
async def resume(call: Call) -> Response:
    """Undo a pause"""
    return await _command(call, await find_one(call, call.id), ResumeAgenda)


@on_command("/agenda/{id}/rerun", takes=Rerun, example={"params": ["continue"]})
async def rerun(call: Call) -> Response:
    """Run an agenda again, reusing what succeeded and is not reset"""
    return await _rerun(call, call.id, (await call.body(Rerun)).params)


@on_command("/agenda/service/rerun", takes=PopRerun, example={"agendaId": "a1", "params": ["operationsToReset=encode"]})
async def rerun_named(call: Call) -> Response:
    """Run an agenda again, naming it in the body"""
    body = await call.body(PopRerun)
    return await _rerun(call, body.agenda_id, body.params)


@on_command("/agenda/{id}/approve", takes=dict[str, Any], example={"by": "dana"}, query=["operation", "customerId"])
async def approve(call: Call) -> Response:
    """End an approval operation, with the body as its output"""
    return await _decide(call, approved=True)


@on_command("/agenda/{id}/reject", takes=dict[str, Any], example={"why": "blurry"}, query=["operation", "customerId"])
async def reject(call: Call) -> Response:
    """Fail an approval operation"""
    return await _decide(call, approved=False)


async def _decide(call: Call, approved: bool) -> Response:
    output_json, most = dump(await call.value()), call.backend.config.limits.payload_bytes
    if size_bytes(output_json) > most:
        raise Refusal.of(413, f"an operation's output may be at most {most} bytes (limits.payload_bytes)")
    command = partial(
        DecideApproval, operation=call.query.get("operation", ""), approved=approved, output_json=output_json
    )
    return await _command(call, await find_one(call, call.id), command)


async def _rerun(call: Call, either_id: str, params: tuple[str, ...]) -> Response:
    summary = await find_one(call, either_id)
    if summary.has_ended:
        account = await call.backend.admit(summary.accepted.customer_id)
        account.spend()
    return await _command(call, summary, partial(RerunAgenda, params=params))


async def _command(call: Call, summary: Summary, command: Command) -> Response:
    await _send(call, summary, command)
    return call.reply([await call.backend.database.read(progress_of, await reread(call, summary.id))])


async def _send(call: Call, summary: Summary, command: Command) -> None:
    agenda_id, customer_id = summary.accepted.agenda_id, summary.accepted.customer_id
    call.must_write(customer_id)
    await call.backend.ask(call.backend.cluster.partition_of(agenda_id), partial(command, agenda_id, customer_id))


async def _agendas(call: Call, summaries: list[Summary]) -> list[dict[str, Any]]:
    bodies = await call.backend.database.read(agenda_queries.bodies, [summary.id for summary in summaries])
    return [agenda_shown(summary.accepted, bodies[summary.id]) for summary in summaries if summary.id in bodies]
