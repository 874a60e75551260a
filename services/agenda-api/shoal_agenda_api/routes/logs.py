"""What an agenda's attempts have printed."""

from collections.abc import Iterator

from sqlalchemy import Connection
from starlette.responses import Response

from shoal_agenda_api.http.call import Call, cursor_at
from shoal_agenda_api.http.routing import Routes
from shoal_agenda_api.model.logs import Stored, read_logs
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

    def read(connection: Connection) -> tuple[list[Stored], bool]:
        page = read_logs(connection, progress_id, name, attempt, after_id, limit)
        return page, bool(page and read_logs(connection, progress_id, name, attempt, page[-1].id, 1))

    while True:
        with backend.log_watchers.watch(progress_id) as news, backend.recent.ends.watch(progress_id, news):
            # The state comes first: the broker has an agenda's last lines before its end.
            summary = await reread(call, progress_id)
            await call.refresh(backend.logs)
            page, has_more = await backend.database.read(read)
            if page or summary.has_ended or not call.may_wait:
                cursor = cursor_at(page[-1].id if page else after_id)
                has_ended = summary.has_ended and not has_more and not call.is_stale
                return call.reply([*_lines(page)], next=cursor, ended=has_ended)
            await call.hold(news)


def _lines(page: list[Stored]) -> Iterator[Line]:
    for _, dropped_bytes, batch in page:
        note = [f"[the {dropped_bytes} bytes before this were dropped (api.log_bytes)]"] if dropped_bytes else []
        yield from (Line(batch.operation, batch.attempt, batch.time_ms, text) for text in (*note, *batch.lines))
