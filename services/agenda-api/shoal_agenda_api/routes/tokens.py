"""Tokens. Only their hashes leave this process."""

import secrets
from functools import partial
from typing import Annotated

from msgspec import Meta
from starlette.responses import Response

from shoal.clock import now_ms
from shoal.domain.access import hash_token
from shoal.domain.agenda import LONGEST_ID
from shoal.domain.catalog import Token
from shoal.domain.problems import Refusal
from shoal.domain.values import dump
from shoal.messages.commands import PutCatalogEntry
from shoal_agenda_api.http.call import Call
from shoal_agenda_api.http.routing import Routes
from shoal_agenda_api.ids import new_id
from shoal_agenda_api.routes.catalog import change, delete_entry, get_entries
from shoal_agenda_api.routes.entries import entry_shown
from shoal_agenda_api.shapes import Shape, Time

routes = Routes()

Name = Annotated[str, Meta(min_length=1, max_length=LONGEST_ID)]
Names = Annotated[list[Name], Meta(max_length=1000)]


# A misspelt readOnly must not make a token that can write.
class Grant(Shape, forbid_unknown_fields=True):
    customer_ids: Names = []
    operation_types: Names = []
    read_only: bool = False
    expires_time: Time | None = None
    title: Name | None = None


class Identity(Shape):
    customer_ids: list[str]
    operation_types: list[str]
    read_only: bool
    operator: bool


@routes.on("POST", "/token", access="operator", takes=Grant, example={"customerIds": ["acme"]}, status=201)
async def make_token(call: Call) -> Response:
    """Make a token, which is shown only this once"""
    grant = await call.body(Grant)
    if not grant.customer_ids and not grant.operation_types:
        raise Refusal.of(422, "a token needs customerIds, or the operationTypes that a worker may serve")
    if grant.expires_time is not None and grant.expires_time <= now_ms():
        raise Refusal.of(422, "has passed; give a later time, in epoch milliseconds", "$.expiresTime")
    token = f"shoal_{secrets.token_urlsafe(32)}"
    entry = Token(
        id=new_id(), hash=hash_token(token), **{name: getattr(grant, name) for name in Grant.__struct_fields__}
    )
    await change(call, partial(PutCatalogEntry, "token", entry.id, dump(entry)))
    return call.reply([entry_shown(call, call.backend.catalog.tokens.get(entry.id, entry)) | {"token": token}], 201)


routes.on("GET", "/token", access="operator", summary="List tokens", query=["limit", "cursor"])(
    partial(get_entries, "token")
)
routes.on("GET", "/token/{id}", access="operator", summary="Get what a token allows")(partial(get_entries, "token"))
routes.on("DELETE", "/token/{id}", access="operator", summary="Revoke a token")(partial(delete_entry, "token"))


@routes.on("GET", "/whoami", gives=Identity)
async def whoami(call: Call) -> Response:
    """Get what the caller's token allows"""
    caller = call.caller
    return call.reply(
        [Identity(sorted(caller.customer_ids), sorted(caller.operation_types), caller.read_only, caller.is_operator)]
    )
