"""What the hatchery has."""

import re
from functools import partial
from typing import Any

import msgspec
from starlette.responses import Response

from shoal.messages.hatchery import Kind
from shoal_agenda_api.http.call import Call
from shoal_agenda_api.http.routing import Routes
from shoal_agenda_api.model import registry, tables
from shoal_agenda_api.model.listings import Selection
from shoal_agenda_api.routes.listed import page_of

routes = Routes()


async def list_kind(kind: Kind, call: Call) -> Response:
    await call.refresh(call.backend.registry)
    selection = Selection([kind], call.customer_ids, subject=call.id or None)
    events: list[Any]
    events, cursor = await page_of(call, tables.registry, selection, registry.EVENTS[kind])
    items = [_in_camel_case(msgspec.to_builtins(event)) for event in events]
    if kind == "subscription":
        for item, lag in zip(items, await call.backend.database.read(registry.lags, events), strict=True):
            item["lag"] = lag
    return call.reply(items, next=cursor)


def _in_camel_case(value: Any) -> Any:
    if type(value) is not dict:
        return value
    return {re.sub("_(.)", lambda it: it[1].upper(), name): _in_camel_case(inner) for name, inner in value.items()}


for _kind in registry.EVENTS:
    routes.on("GET", f"/hatchery/{_kind}s", summary=f"List {_kind}s", query=["id", "customerId", "limit", "cursor"])(
        partial(list_kind, _kind)
    )
