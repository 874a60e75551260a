"""What an agenda's attempts have printed."""

from collections.abc import Iterator

from sqlalchemy import Connection
from starlette.responses import Response

from shoal_agenda_api.http.call import Call, cursor_at
from shoal_agenda_api.http.routing import Routes
from shoal_agenda_api.model import operation_queries
from shoal_agenda_api.model.logs import Stored, read_logs
from shoal_agenda_api.model.operation_queries import Choice
from shoal_agenda_api.model.summary import Summary
from shoal_agenda_api.routes.lookup import find_one, reread
from shoal_agenda_api.shapes import Shape

routes = Routes()


class Line(Shape):
    operation: str
    attempt: int
    time: int
    text: str


@routes.on(
    "GET",
    "/progress/agenda/{id}/logs",
    gives=Line,
    query=["operation", "attempt", "wait", "limit", "cursor", "customerId"],
)
async def get_logs(call: Call) -> Response:
    """Get a page of an agenda's log lines, oldest first, or wait for more"""
    backend, name, attempt, limit = call.backend, call.query.get("operation"), call.number("attempt"), call.limit
    (after_id,) = call.cursor(tuple[int]) or (0,)
    progress_id = (await find_one(call, call.id)).id

    def read(connection: Connection, summary: Summary) -> tuple[list[Stored], dict[int, str], bool]:
        numbers = operation_queries.family(connection, progress_id, name) if name else None
        page = read_logs(connection, progress_id, numbers, attempt, after_id, limit)
        is_last = summary.has_ended and not (
            page and read_logs(connection, progress_id, numbers, attempt, page[-1].id, 1)
        )
        names = _names(connection, summary, {stored.lines.number for stored in page})
        return page, names, is_last

    while True:
        with backend.log_watchers.watch(progress_id) as news, backend.recent.ends.watch(progress_id, news):
            # The state comes first: an agenda's last lines are sent before its end.
            summary = await reread(call, progress_id)
            await call.refresh(backend.logs)
            page, names, has_ended = await backend.database.read(read, summary)
            if page or has_ended or not call.may_wait:
                cursor = cursor_at(page[-1].id if page else after_id)
                return call.reply([*_lines(page, names)], next=cursor, ended=has_ended)
            await call.hold(news)


def _names(connection: Connection, summary: Summary, numbers: set[int]) -> dict[int, str]:
    names: dict[int, str] = {}
    has_more = bool(numbers)
    while has_more:
        choice = Choice(len(numbers), max(names, default=-1), numbers=numbers)
        operations, has_more = operation_queries.page(connection, summary, choice)
        names |= {operation.number: operation.name for operation in operations}
    return names


def _lines(page: list[Stored], names: dict[int, str]) -> Iterator[Line]:
    for _, dropped_bytes, batch in page:
        name = names.get(batch.number, f"#{batch.number}")
        note = [f"[the {dropped_bytes} bytes before this were dropped (api.log_bytes)]"] if dropped_bytes else []
        yield from (Line(name, batch.attempt, batch.time_ms, text) for text in (*note, *batch.lines))
