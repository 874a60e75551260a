"""Oarfish's webhook deliveries."""

import asyncio
from functools import partial
from typing import get_args

from starlette.responses import Response

from shoal.messages.oarfish import DeliveryChanged, DeliveryState, ReplayDelivery, ReplayFailed
from shoal.messages.topics import OARFISH_COMMANDS
from shoal_agenda_api.http.call import Call
from shoal_agenda_api.http.routing import Routes
from shoal_agenda_api.model.deliveries import KINDS, Try, history_of
from shoal_agenda_api.model.listings import Selection
from shoal_agenda_api.model.tables import deliveries
from shoal_agenda_api.routes.listed import Found, one_of, page_of
from shoal_agenda_api.shapes import Shape, Time

routes = Routes()


class Delivery(Shape):
    id: str
    kind: str
    subject_id: str
    url: str
    state: DeliveryState
    created_time: int
    tries: int
    customer_id: str = ""
    next_try_time: int = 0
    tried_time: int = 0
    http_status: int = 0
    duration_ms: int = 0
    error: str = ""
    history: list[Try] | None = None

    @classmethod
    def of(cls, event: DeliveryChanged, history: list[Try] | None = None) -> "Delivery":
        what = (event.delivery_id, event.kind, event.subject_id, event.url, event.state, event.created_ms, event.tries)
        last = (event.tried_ms, event.http_status, event.duration_ms, event.error)
        return cls(*what, event.customer_id, event.next_try_ms, *last, history)


class Replay(Shape, forbid_unknown_fields=True):
    since: Time


@routes.on(
    "GET",
    "/deliveries",
    gives=Delivery,
    query=["state", "kind", "subjectId", "customerId", "after", "before", "limit", "cursor"],
)
async def list_deliveries(call: Call) -> Response:
    """List webhook deliveries, newest first"""
    kinds, states = call.words("kind", KINDS) or KINDS, call.words("state", get_args(DeliveryState))
    selection = Selection(kinds, call.customer_ids, states, subject=call.query.get("subjectid") or None)
    await call.refresh(call.backend.deliveries)
    events, cursor = await page_of(call, deliveries, selection, DeliveryChanged)
    return call.reply([Delivery.of(event) for event in events], next=cursor)


@routes.on("GET", "/deliveries/{id}", gives=Delivery)
async def get_delivery(call: Call) -> Response:
    """Get a delivery with its tries"""
    event = (await _find(call)).event
    return call.reply([Delivery.of(event, await call.backend.database.read(history_of, event))])


@routes.on("POST", "/deliveries/{id}/replay", gives=Delivery)
async def replay_delivery(call: Call) -> Response:
    """Try a delivery again now"""
    event, partition = await _find(call)
    await call.backend.ask(partition, partial(ReplayDelivery, event.delivery_id, _customers(call)), OARFISH_COMMANDS)
    return await get_delivery(call)


@routes.on("POST", "/deliveries/replay", takes=Replay, example={"since": 1767225600000}, query=["customerId"])
async def replay_failed(call: Call) -> Response:
    """Try again every delivery that has failed since a time"""
    command = partial(ReplayFailed, (await call.body(Replay)).since, _customers(call))
    partitions = call.backend.cluster.partitions_of(OARFISH_COMMANDS)
    answers = await asyncio.gather(
        *(call.backend.ask(partition, command, OARFISH_COMMANDS) for partition in partitions)
    )
    return call.reply([{"replayed": sum(int(answer.body_json) for answer in answers)}])


async def _find(call: Call) -> Found:
    await call.refresh(call.backend.deliveries)
    return await one_of(call, deliveries, Selection(KINDS, call.customer_ids), DeliveryChanged, "delivery")


def _customers(call: Call) -> tuple[str, ...]:
    return ("*",) if call.customer_ids is None else tuple(sorted(call.customer_ids))
