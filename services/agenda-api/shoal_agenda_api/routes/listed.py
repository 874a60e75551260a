"""Reading a listing for a call."""

from typing import Any, NamedTuple, TypeVar

import msgspec
from sqlalchemy import Table

from shoal_agenda_api.http.call import Call, cursor_at
from shoal_agenda_api.model.listings import Selection, listed

T = TypeVar("T")


class Found(NamedTuple):
    event: Any
    partition: int
    """That it was told on."""


async def page_of(call: Call, table: Table, selection: Selection, shape: type[T]) -> tuple[list[T], str | None]:
    """The events, and the cursor for the next page."""
    window = call.window()
    rows = await call.backend.database.read(listed, table, selection, window)
    cursor = cursor_at(*rows[window.limit - 1][:2]) if len(rows) > window.limit else None
    return [msgspec.msgpack.decode(row.event, type=shape) for row in rows[: window.limit]], cursor


async def one_of(call: Call, table: Table, selection: Selection, shape: type[Any], what: str) -> Found:
    """The one that the call's id names."""
    for row in await call.backend.database.read(listed, table, selection._replace(id=call.id), call.window()):
        return Found(msgspec.msgpack.decode(row.event, type=shape), row.partition)
    raise call.missing(f"{what} {call.id[:200]!r}")
