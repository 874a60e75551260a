"""Finding the agendas that a call is about, and reading their progress."""

from collections.abc import AsyncIterator, Collection, Sequence

from sqlalchemy import Connection

from shoal.domain.problems import Refusal, did_you_mean
from shoal_agenda_api.http.call import Call
from shoal_agenda_api.http.envelope import encode
from shoal_agenda_api.model import agenda_queries, operation_queries
from shoal_agenda_api.model.agenda_queries import STATES, Filter
from shoal_agenda_api.model.agendas import ITSELF
from shoal_agenda_api.model.operation_queries import Choice
from shoal_agenda_api.model.recent import Whole
from shoal_agenda_api.model.summary import Outline, Summary, outline_of
from shoal_agenda_api.shapes import (
    PROCESSING_STATES,
    AgendaProgress,
    OperationProgress,
    agenda_progress,
    operation_progress,
)

OPERATIONS_AT_ONCE = 2000
_COLUMNS = {
    "byagendaid": "agenda_id",
    "byprogressid": "progress_id",
    "bycid": "cid",
    "bylinkid": "link_id",
    "byresourcepoolid": "resource_pool_id",
    "byinsightid": "insight_id",
    "bytitle": "title",
    "byjobid": "job_id",
    "byexternalid": "external_id",
}
_SHAPING = ("byfields", "bylimit", "bycount")
LIST_QUERY = (
    *("byId", "byCid", "byLinkId", "byCustomerId", "byResourcePoolId", "byTitle", "byJobId"),
    *("state", "after", "before", "search", "byFields", "byCount", "limit", "cursor"),
)


def check_filters(call: Call, known: Collection[str]) -> None:
    """Ignoring a misspelt filter would list too much."""
    for name in call.query:
        if name.startswith("by") and name not in known and name not in _SHAPING:
            advice = did_you_mean(name, [*known, *_SHAPING]) or f"; use any of: {', '.join(known)}"
            raise Refusal.of(400, f"is not a filter{advice}", f"?{name[:100]}")


def states_of(call: Call, known: Collection[str]) -> set[str] | None:
    """Those asked for, in our words or POP's."""
    states = call.words("state", known)
    if processing := call.words("byprocessingstate", ("waiting", "executing", "complete")):
        return {state for state in states or known if PROCESSING_STATES[state].lower() in processing}
    return states


def filter_of(call: Call, id_column: str) -> Filter:
    columns = _COLUMNS | {"byid": id_column}
    check_filters(call, [*columns, "bycustomerid", "byprocessingstate"])
    equal = {column: call.query[name] for name, column in columns.items() if name in call.query}
    return Filter(call.customer_ids, equal, states_of(call, STATES), call.query.get("search", ""))


async def find_all(call: Call, either_id: str) -> list[Summary]:
    """At least one. The caller has refreshed the read model."""
    found = await call.backend.database.read(agenda_queries.named, either_id, call.customer_ids)
    if not found:
        raise call.missing(f"agenda {either_id[:200]!r}")
    return found


async def find_one(call: Call, either_id: str) -> Summary:
    await call.refresh(call.backend.agendas)
    found = await find_all(call, either_id)
    if len(found) > 1:
        text = f"{len(found)} customers have an agenda {either_id[:200]!r}; use its progress id, or add ?customerId="
        raise Refusal.of(409, text)
    return found[0]


async def reread(call: Call, progress_id: str) -> Summary:
    """With all that this replica has read."""
    await call.backend.agendas.flush()
    if summary := await call.backend.database.read(agenda_queries.summary_of, progress_id):
        return summary
    raise call.missing(f"agenda {progress_id!r}: it has been deleted")


async def await_end(call: Call, progress_id: str) -> Whole | Summary:
    """The agenda once it has ended or the call's wait is over: from memory if it has ended there."""
    recent = call.backend.recent
    while True:
        with recent.ends.watch(progress_id) as news:
            whole = recent.agendas.get(progress_id)
            if whole and whole.has_ended:
                return whole
            if whole is None or not call.may_wait:
                summary = await reread(call, progress_id)
                if summary.has_ended or not call.may_wait:
                    return summary
            await call.hold(news)


def outline_from(connection: Connection, summary: Summary) -> Outline:
    return outline_of(agenda_queries.bodies(connection, [summary.id]).get(summary.id, "{}"))


def progress_of(connection: Connection, summary: Summary, outline: Outline | None = None) -> AgendaProgress:
    """With its place in the queue."""
    places = operation_queries.places(connection, summary.id, [ITSELF]) if summary.status.limit else {}
    return agenda_progress(summary, outline, places.get(ITSELF))


def operations_of(
    connection: Connection, summary: Summary, choice: Choice, outline: Outline | None = None
) -> tuple[list[OperationProgress], bool]:
    """A page, and whether there are more."""
    events, has_more = operation_queries.page(connection, summary, choice)
    if outline is None:
        is_needed = events and events[0].number < summary.accepted.operations
        outline = outline_from(connection, summary) if is_needed else Outline()
    queued = [event.number for event in events if event.details and event.details.limit]
    places = operation_queries.places(connection, summary.id, queued) if queued else {}
    return [operation_progress(event, summary, outline, places.get(event.number)) for event in events], has_more


async def progress_parts(call: Call, summary: Summary) -> AsyncIterator[bytes]:
    """The JSON of an agenda's progress with all its operations, read a page at a time."""

    def begin(connection: Connection) -> tuple[Outline, AgendaProgress, list[OperationProgress], bool]:
        outline = outline_from(connection, summary)
        first = operations_of(connection, summary, Choice(OPERATIONS_AT_ONCE), outline)
        return outline, progress_of(connection, summary, outline), *first

    outline, progress, operations, has_more = await call.backend.database.read(begin)
    opening = encode(call.project([progress])[0])[:-1]
    yield opening + (b"" if opening == b"{" else b",") + b'"operationProgress":' + encode(operations)[:-1]
    while has_more and operations:
        choice = Choice(OPERATIONS_AT_ONCE, operations[-1].number)
        operations, has_more = await call.backend.database.read(operations_of, summary, choice, outline)
        yield b"," + encode(operations)[1:-1] if operations else b""
    yield b"]}"


async def list_parts(call: Call, summaries: Sequence[Summary]) -> AsyncIterator[bytes]:
    yield b"["
    for index, summary in enumerate(summaries):
        yield b"," if index else b""
        async for part in progress_parts(call, summary):
            yield part
    yield b"]"
