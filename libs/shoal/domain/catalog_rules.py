"""What may be put in the catalog, and taken out."""

from collections.abc import Iterator

import msgspec

from shoal.domain.agenda import check_id
from shoal.domain.built_ins import SCHEDULER_TYPES
from shoal.domain.catalog import (
    ENTRY_TYPES,
    Catalog,
    Customer,
    Entry,
    Insight,
    Limit,
    Schedule,
    Shared,
    Template,
    Token,
)
from shoal.domain.cron import firings
from shoal.domain.insights import MAPPERS
from shoal.domain.params import probably_meant
from shoal.domain.problems import Refusal, child_path, did_you_mean, from_validation
from shoal.domain.secrets import shown
from shoal.domain.settings import Limits
from shoal.domain.templates import PAYLOAD_NAMES
from shoal.domain.values import Json, dump, load_untrusted, size_bytes
from shoal.messages.base import Problem
from shoal.messages.commands import CatalogKind, PutCatalogEntry


def checked_entry(catalog: Catalog, command: PutCatalogEntry, limits: Limits, now_ms: int) -> str:
    """The entry as it will be stored, or a Refusal."""
    given = load_untrusted(command.entry_json, limits, "the entry")
    old = catalog.entries[command.kind].get(command.id)
    if type(given) is not dict:
        raise Refusal.of(422, "an entry is an object")
    check_id(command.id)
    if command.merge and old is None:
        raise _missing(command.kind, command.id)
    stored = msgspec.to_builtins(old) if old else {}
    given = _with_secrets_kept(given, stored, shown(stored))
    fields = stored if command.merge else {}
    fields |= {("isGlobal" if key == "global" else key): value for key, value in given.items() if value is not None}
    fields |= {"id": command.id, "addedTime": old.added_time if old else now_ms, "updatedTime": now_ms}
    try:
        entry = msgspec.convert(fields, ENTRY_TYPES[command.kind], strict=False)
    except msgspec.ValidationError as error:
        raise Refusal(422, [from_validation(error, shape=ENTRY_TYPES[command.kind])]) from None
    if problems := [*_misspelt(fields, entry), *_problems(catalog, entry)]:
        raise Refusal(422, problems)
    if isinstance(entry, Shared):
        entry.allowed_customer_ids = [each.lower() for each in entry.allowed_customer_ids]
    if size_bytes(text := dump(entry)) > limits.request_bytes:
        raise Refusal.of(413, f"the entry is larger than {limits.request_bytes} bytes (limits.request_bytes)")
    return text


def check_removable(catalog: Catalog, kind: CatalogKind, entry_id: str) -> None:
    if entry_id not in catalog.entries[kind]:
        raise _missing(kind, entry_id)
    field = {"resourcepool": "resource_pool_id", "agendatemplate": "agenda_template_id"}.get(kind)
    for user_kind, entries in catalog.entries.items() if field else ():
        if users := sorted(each.id for each in entries.values() if getattr(each, field or "", None) == entry_id):
            raise Refusal.of(
                409, f"{kind} {entry_id!r} is in use by {len(users)} of kind {user_kind}; change those first"
            )


def _with_secrets_kept(given: Json, stored: Json, redacted: Json) -> Json:
    """An entry that was read, edited and sent back has *** where its secrets were."""
    if type(given) is type(stored) is dict:
        return {key: _with_secrets_kept(inner, stored.get(key), redacted.get(key)) for key, inner in given.items()}
    if type(given) is type(stored) is list:
        # Operations are matched by name, so that moving one does not give it another's secrets.
        earlier = {_identity(each, index): (each, redacted[index]) for index, each in enumerate(stored)}
        return [
            _with_secrets_kept(each, *earlier.get(_identity(each, index), (None, None)))
            for index, each in enumerate(given)
        ]
    return stored if type(given) is str and given == redacted else given


def _identity(member: Json, index: int) -> str | int:
    return name if type(member) is dict and type(name := member.get("name")) is str else index


def _missing(kind: CatalogKind, entry_id: str) -> Refusal:
    return Refusal.of(404, f"there is no {kind} {entry_id[:200]!r}")


def _misspelt(fields: dict[str, object], entry: Entry) -> Iterator[Problem]:
    """Unknown fields are dropped, as in POP, but not one that was surely meant to set a limit or the like."""
    known = entry.__struct_encode_fields__
    for key in fields:
        if key not in known and (meant := probably_meant(key[:100], known)) and meant not in fields:
            yield Problem(child_path("$", key), f"is not a field; did you mean {meant!r}?")


def _problems(catalog: Catalog, entry: Entry) -> Iterator[Problem]:
    if isinstance(entry, Customer | Insight):
        pool = entry.resource_pool_id
        if pool not in catalog.pools and (pool or isinstance(entry, Insight)):
            advice = did_you_mean(pool or "", sorted(catalog.pools))
            yield Problem("$.resourcePoolId", f"there is no resource pool {pool!r}{advice}" if pool else "is required")
    match entry:
        case Insight():
            for name in entry.mappers:
                if name.lower() not in map(str.lower, MAPPERS):
                    yield Problem(child_path("$.mappers", name), f"is not a mapper; use one of: {', '.join(MAPPERS)}")
        case Limit(maximum_running=None):
            yield Problem("$.maximumRunning", "is required")
        case Limit() if entry.id in SCHEDULER_TYPES:
            yield Problem("$.id", f"operations of type {entry.id!r} take no runner, so they cannot be limited")
        case Template():
            if not entry.agenda:
                yield Problem("$.agenda", "is required")
            for name in PAYLOAD_NAMES:
                if name in entry.static_parameters:
                    yield Problem(child_path("$.staticParameters", name), "is the name of a run's input")
        case Schedule():
            yield from _schedule_problems(catalog, entry)
        case Token(customer_ids=[], operation_types=[]):
            yield Problem("$.customerIds", "a token needs customerIds, operationTypes, or both")


def _schedule_problems(catalog: Catalog, schedule: Schedule) -> Iterator[Problem]:
    template = catalog.templates.get(schedule.agenda_template_id)
    if not schedule.customer_id:
        yield Problem("$.customerId", "is required")
    elif template is None or not template.is_visible_to(schedule.customer_id):
        yield Problem("$.agendaTemplateId", f"there is no template {schedule.agenda_template_id[:200]!r}")
    if bool(schedule.cron) == bool(schedule.stream):
        yield Problem("$.cron", "a schedule needs either a cron or a stream")
    elif schedule.cron and next(firings(schedule, schedule.updated_time), None) is None:
        yield Problem("$.cron", "never fires")
