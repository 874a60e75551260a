"""The catalog's collections. The scheduler checks each change; this decides who may make it."""

from collections.abc import Callable
from functools import partial
from typing import Any

from msgspec import field
from starlette.responses import Response

from shoal.domain.agenda import LONGEST_ID
from shoal.domain.catalog import ENTRY_TYPES, Entry, Schedule, Template
from shoal.domain.problems import Refusal
from shoal.domain.values import Json, dump, load
from shoal.messages.base import Answer, Message, Problem
from shoal.messages.commands import BackfillSchedule, CatalogKind, DeleteCatalogEntry, PutCatalogEntry
from shoal_agenda_api.http.call import Call, cursor_at
from shoal_agenda_api.http.routing import Access, Routes
from shoal_agenda_api.ids import new_id
from shoal_agenda_api.routes import entries
from shoal_agenda_api.routes.entries import CUSTOMERS_KINDS, entry_shown, find_known, public_id, tagged
from shoal_agenda_api.routes.lookup import check_filters
from shoal_agenda_api.routes.submissions import EXAMPLE
from shoal_agenda_api.shapes import Shape, Time

routes = Routes()

EXAMPLES: dict[CatalogKind, dict[str, Any]] = {
    "customer": {"id": "acme", "customerId": "acme", "title": "Acme", "weight": 2, "billingCode": "A-1"},
    "resourcepool": {"id": "media", "customerId": "acme", "title": "Media"},
    "insight": {
        "id": "encoders",
        "customerId": "acme",
        "title": "Encoders",
        "resourcePoolId": "media",
        "mappers": {"operationType": ["encode"]},
        "maximumRunning": 10,
    },
    "limit": {"id": "encode", "maximumRunning": 3},
    "agendatemplate": {"id": "greet", "customerId": "acme", "agenda": EXAMPLE},
    "schedule": {"id": "nightly", "customerId": "acme", "agendaTemplateId": "greet", "cron": "0 2 * * *"},
}


class Backfill(Shape, forbid_unknown_fields=True):
    start: Time = field(name="from")
    end: Time = field(name="to")


async def get_entries(kind: CatalogKind, call: Call) -> Response:
    filters, window = _filters(kind, call), call.window()
    await entries.refresh(call)
    if call.id:
        if found := entries.named(call, kind, call.id, call.customer_ids):
            return call.reply([entry_shown(call, entry) for entry in found])
        raise call.missing(f"{kind} {call.id[:200]!r}")
    found = [
        entry for entry in call.backend.catalog.entries[kind].values() if entries.is_visible(call.customer_ids, entry)
    ]
    if filters:
        found = [entry for entry in found if _matches(entry_shown(call, entry), filters)]
    if call.flag("bycount"):
        return call.reply([], count=len(found))
    found = sorted((it for it in found if not window.below or _place(it) < window.below), key=_place, reverse=True)
    page = found[: window.limit]
    cursor = cursor_at(*_place(page[-1])) if len(page) < len(found) else None
    return call.reply([entry_shown(call, entry) for entry in page], next=cursor)


async def post_entry(kind: CatalogKind, call: Call) -> Response:
    fields = await call.object()
    entry_id, owner = _text(fields, "id"), _text(fields, "customerId")
    if kind == "customer":
        entry_id = entry_id or owner
    if not entry_id and kind == "limit":
        raise Refusal.of(422, "is required: a limit's id is an operation type", "$.id")
    _must_own(call, kind, owner)
    await entries.refresh(call)
    entry_id = entry_id or new_id()
    if kind in CUSTOMERS_KINDS:
        known = call.backend.catalog.entries[kind]
        is_owners = (
            entry_id in known and known[entry_id].customer_id == owner and public_id(known[entry_id]) == entry_id
        )
        if tagged(entry_id, owner) in known or not (call.caller.sees_all or is_owners):
            entry_id = tagged(entry_id, owner)
    return await _put(call, kind, entry_id, fields, None, 201)


async def put_entry(kind: CatalogKind, call: Call) -> Response:
    fields = await call.object()
    entry_id = call.id or _text(fields, "id")
    if not entry_id or _text(fields, "id") not in ("", entry_id):
        raise Refusal.of(422, "must be given in the URL or the body, and be the same if in both", "$.id")
    await entries.refresh(call)
    if kind == "limit" and entry_id not in call.backend.catalog.limits:
        return await _put(call, kind, entry_id, fields, None)
    old = await _own_entry(call, kind, entry_id)
    if (owner := _text(fields, "customerId")) and owner != old.customer_id:
        _must_own(call, kind, owner)
        if old.id != public_id(old):
            raise Refusal.of(422, f"cannot change; create the {kind} anew for that customer", "$.customerId")
    return await _put(call, kind, old.id, fields, old)


async def delete_entry(kind: CatalogKind, call: Call) -> Response:
    if not call.id:
        raise Refusal.of(400, "is required", "?id")
    old = await _own_entry(call, kind, call.id)
    before = entry_shown(call, old)
    try:
        await change(call, partial(DeleteCatalogEntry, kind, old.id))
    except Refusal as refusal:
        if refusal.status == 409 and not call.caller.sees_all:  # its text may name another customer's schedule
            raise Refusal.of(409, f"{kind} {call.id!r} is used by a schedule; delete that first") from None
        raise
    return call.reply([before])


@routes.on(
    "POST",
    "/schedule/{id}/backfill",
    takes=Backfill,
    example={"from": 1767225600000, "to": 1767830400000},
    gives=Schedule,
)
async def backfill(call: Call) -> Response:
    """Run a schedule's firings over a range of time"""
    span, schedule = await call.body(Backfill), await _own_entry(call, "schedule", call.id)
    await call.backend.admit(schedule.customer_id or "")
    answer = await change(call, partial(BackfillSchedule, schedule.id, span.start, span.end))
    return call.reply([entry_shown(call, schedule)], **load(answer.body_json or "{}"))


async def change(call: Call, command: Callable[[str], Message]) -> Answer:
    try:
        answer = await call.backend.ask(0, command)
    except Refusal as refusal:
        untagged = (Problem(each.path, entries.TAG.sub("", each.text)) for each in refusal.problems)
        raise Refusal(refusal.status, untagged) from None
    await entries.refresh(call)
    return answer


async def _put(
    call: Call, kind: CatalogKind, stored_id: str, fields: dict[str, Json], old: Entry | None, status: int = 200
) -> Response:
    if "global" in fields:
        fields.setdefault("isGlobal", fields.pop("global"))
    fields.pop("insightIds", None)
    if kind == "schedule" and (template_id := _text(fields, "agendaTemplateId")):
        owner = _text(fields, "customerId") or (old and old.customer_id) or ""
        fields["agendaTemplateId"] = _template_for(call, template_id, owner).id
    entry_json = dump(fields | {"id": stored_id})
    answer = await change(call, partial(PutCatalogEntry, kind, stored_id, entry_json, merge=old is not None))
    entry = call.backend.catalog.entries[kind].get(stored_id)
    return call.reply([entry_shown(call, entry)] if entry else [], status, warnings=answer.warnings or None)


def _template_for(call: Call, template_id: str, owner: str) -> Template:
    """The one that a schedule of this customer means."""
    candidates: list[Template] = entries.named(call, "agendatemplate", template_id, [owner] if owner else None)
    if len(candidates) != 1:
        text = "several customers share a template with" if candidates else "the customer can see no template with"
        raise Refusal.of(422, f"{text} the id {template_id!r}", "$.agendaTemplateId")
    return candidates[0]


async def _own_entry(call: Call, kind: CatalogKind, entry_id: str) -> Entry:
    entry: Entry = await find_known(call, kind, entry_id)
    if not (call.caller.sees_all or (kind in CUSTOMERS_KINDS and call.caller.may_write(entry.customer_id or ""))):
        raise Refusal.of(403, f"this token may read {kind} {entry_id!r}, but not change it")
    return entry


def _must_own(call: Call, kind: CatalogKind, owner: str) -> None:
    if call.caller.sees_all:
        return
    if kind not in CUSTOMERS_KINDS:
        raise Refusal.of(403, f"only a token for all customers may change a {kind}")
    if not owner:
        raise Refusal.of(422, "is required", "$.customerId")
    call.must_write(owner)


def _text(fields: dict[str, Json], name: str) -> str:
    value = fields.get(name, "")
    if type(value) is not str or len(value) > LONGEST_ID // 2 or "\0" in value:
        raise Refusal.of(
            422, f"must be a string of at most {LONGEST_ID // 2} characters, none of them NUL", f"$.{name}"
        )
    return value


def _filters(kind: CatalogKind, call: Call) -> dict[str, str]:
    names = {f"by{lowered}": name for lowered, name in entries.field_names(kind).items()}
    check_filters(call, names)
    return {names[name]: value for name, value in call.query.items() if name in names}


def _matches(fields: dict[str, Json], filters: dict[str, str]) -> bool:
    return all(value in (fields.get(name), dump(fields.get(name))) for name, value in filters.items())


def _place(entry: Entry) -> tuple[int, str]:
    return entry.added_time, entry.id


def _add_collection(kind: CatalogKind) -> None:
    access: Access = "operator" if kind == "limit" else "write"
    on = partial(routes.on, gives=ENTRY_TYPES[kind])
    on_body = partial(on, access=access, takes=ENTRY_TYPES[kind], example=EXAMPLES[kind])
    listing = ("byId", "byTitle", "byCustomerId", "byFields", "byCount", "limit", "cursor")
    on("GET", f"/{kind}", summary=f"List {kind} entries", query=listing)(partial(get_entries, kind))
    on("GET", f"/{kind}/{{id}}", summary=f"Get a {kind} entry")(partial(get_entries, kind))
    on_body("POST", f"/{kind}", summary=f"Create or replace a {kind} entry", status=201)(partial(post_entry, kind))
    for path, query in ((f"/{kind}", ["id"]), (f"/{kind}/{{id}}", [])):
        on_body("PUT", path, summary=f"Change fields of a {kind} entry", query=query)(partial(put_entry, kind))
        on("DELETE", path, access=access, summary=f"Delete a {kind} entry", query=query)(partial(delete_entry, kind))


for _kind in EXAMPLES:
    _add_collection(_kind)
