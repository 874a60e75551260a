"""How the whole is doing: queues, usage, replicas and dead letters."""

import asyncio
from typing import Any

import msgspec
from starlette.responses import Response

from shoal.clock import now_ms
from shoal.domain.catalog import Insight, Limit
from shoal.domain.problems import Refusal
from shoal.domain.values import load
from shoal.messages.events import LimitChanged, insight_limit, type_limit
from shoal.messages.topics import DAY_MS
from shoal.service.process import STATUS_SECONDS
from shoal.web.metrics import metrics_for
from shoal_agenda_api.http.call import LARGEST_NUMBER, Call
from shoal_agenda_api.http.routing import Routes
from shoal_agenda_api.model import agenda_queries, dead_letters, tables
from shoal_agenda_api.model.dead_letters import Letter
from shoal_agenda_api.model.listings import Selection, listed
from shoal_agenda_api.model.paging import Window
from shoal_agenda_api.routes import entries
from shoal_agenda_api.routes.listed import one_of, page_of
from shoal_agenda_api.shapes import Shape

routes = Routes()

ALIVE_MS = 3 * STATUS_SECONDS * 1000
_LETTERS = Selection([dead_letters.KIND])


class CustomerShare(Shape):
    customer_id: str
    holding: int
    waiting: int
    recent_slot_seconds: float
    holders: tuple[str, ...]


class LimitQueue(Shape):
    limit: str
    maximum_running: int
    holding: int
    waiting: int
    shares: list[CustomerShare]


class Usage(Shape):
    customer_id: str
    type: str
    slot_seconds: float
    attempts: int
    billing_code: str | None = None


class Replica(Shape):
    service: str
    instance: str
    version: str
    started_time: int
    time: int
    ready: bool
    alive: bool
    details: Any


@routes.on("GET", "/queues", gives=LimitQueue, query=["customerId"])
async def get_queues(call: Call) -> Response:
    """Get each limit's holders and backlog, counting only the caller's customers"""
    backend = call.backend
    await asyncio.gather(call.refresh(backend.agendas), entries.refresh(call))
    rows = await backend.database.read(listed, tables.limits, Selection(["limit"]), Window(LARGEST_NUMBER))
    told = {event.limit: event for event in (msgspec.msgpack.decode(row.event, type=LimitChanged) for row in rows)}
    limits: dict[str, Limit | Insight] = {type_limit(name): entry for name, entry in backend.catalog.limits.items()}
    limits |= {insight_limit(name): entry for name, entry in backend.catalog.insights.items()}
    queues = []
    for name, entry in sorted(limits.items()):
        if entry.maximum_running is not None and entries.is_visible(call.customer_ids, entry):
            everyones = told[name].shares if name in told else ()
            shares = [CustomerShare(*msgspec.structs.astuple(it)) for it in everyones if call.sees(it.customer_id)]
            holding, waiting = sum(share.holding for share in shares), sum(share.waiting for share in shares)
            queues.append(LimitQueue(name, entry.maximum_running, holding, waiting, shares))
    return call.reply(queues)


@routes.on("GET", "/usage", gives=Usage, query=["customerId", "after", "before"])
async def get_usage(call: Call) -> Response:
    """Get each customer's slot-seconds by operation type, over whole UTC days"""
    days = Window(0, None, (call.number("after") or 0) // DAY_MS * DAY_MS, call.number("before"))
    await asyncio.gather(call.refresh(call.backend.agendas), entries.refresh(call))
    codes = {name: customer.billing_code for name, customer in call.backend.catalog.customers.items()}
    used = await call.backend.database.read(agenda_queries.used, call.customer_ids, days)
    return call.reply(
        [Usage(it.customer_id, it.type, it.slot_ms / 1000, it.attempts, codes.get(it.customer_id)) for it in used]
    )


@routes.on("GET", "/status", access="operator", gives=Replica)
async def get_status(call: Call) -> Response:
    """List the replicas that have been heard from lately"""
    replicas = []
    for _, status in sorted(call.backend.statuses.items()):
        *facts, details_json = msgspec.structs.astuple(status)
        replicas.append(Replica(*facts, alive=now_ms() - status.time_ms < ALIVE_MS, details=load(details_json)))  # type: ignore[misc]
    return call.reply(replicas)


@routes.on("GET", "/metrics", access="operator", gives=None)
async def get_metrics(call: Call) -> Response:
    """Get this replica's metrics, for Prometheus"""
    return await metrics_for(call.caller)


@routes.on("GET", "/deadletters", access="operator", gives=Letter, query=["after", "before", "limit", "cursor"])
async def list_dead_letters(call: Call) -> Response:
    """List parked records, newest first, without their contents"""
    await call.refresh(call.backend.dead_letters)
    letters, cursor = await page_of(call, tables.dead_letters, _LETTERS, Letter)
    return call.reply(letters, next=cursor)


@routes.on("POST", "/deadletters/{id}/replay", access="operator", gives=Letter)
async def replay_dead_letter(call: Call) -> Response:
    """Send a parked record to its topic again"""
    backend = call.backend
    await call.refresh(backend.dead_letters)
    letter = (await one_of(call, tables.dead_letters, _LETTERS, Letter, "dead letter")).event
    parked = None if call.is_stale else await asyncio.to_thread(dead_letters.fetch, backend.cluster, letter)
    if parked is None:
        raise call.missing(f"dead letter {letter.id!r}")
    if not (contents := dead_letters.contents_of(parked)):
        raise Refusal.of(409, "this record cannot be decoded, so it would only be parked again")
    await asyncio.gather(*(backend.outbox.publish(topic, parked.partition, message) for topic, message in contents))
    return call.reply([letter])
