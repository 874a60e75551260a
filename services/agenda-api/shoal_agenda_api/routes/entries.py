"""Who sees which catalog entries, and under what ids.

Customers make templates and schedules of their own. If these shared one space of ids, a clash would tell one customer
of another's, so what a customer's token creates is stored under its id and a tag of that customer.
"""

import hashlib
import re
from collections.abc import Collection
from typing import Any

import msgspec

from shoal.domain.catalog import ENTRY_TYPES, Customer, Entry, Limit, ResourcePool, Schedule, Shared, Token
from shoal.domain.problems import Refusal
from shoal.domain.secrets import shown
from shoal.messages.commands import CatalogKind
from shoal_agenda_api.http.call import Call

CUSTOMERS_KINDS: tuple[CatalogKind, ...] = ("agendatemplate", "schedule")
TAG = re.compile(r"~[0-9a-f]{24}\b")


def tagged(entry_id: str, customer_id: str) -> str:
    return f"{entry_id}~{hashlib.sha256(customer_id.encode()).hexdigest()[:24]}"


def public_id(entry: Entry) -> str:
    bare = entry.id.rpartition("~")[0]
    return bare if bare and entry.id == tagged(bare, entry.customer_id or "") else entry.id


def is_visible(customer_ids: Collection[str] | None, entry: Entry) -> bool:
    if customer_ids is None or isinstance(entry, Limit):
        return True
    if isinstance(entry, Shared):
        return any(map(entry.is_visible_to, customer_ids))
    return (entry.id if isinstance(entry, Customer) else entry.customer_id) in customer_ids


def named(call: Call, kind: CatalogKind, entry_id: str, customer_ids: Collection[str] | None) -> list[Any]:
    """These customers' own entries with this id; or else the operator's; or else those shared with them."""
    entries = call.backend.catalog.entries[kind]
    plain = [it for it in [entries.get(entry_id)] if it and public_id(it) == entry_id and is_visible(customer_ids, it)]
    if kind not in CUSTOMERS_KINDS:
        return plain
    own = [entries[key] for owner in customer_ids or () if (key := tagged(entry_id, owner)) in entries]
    others = (it for key, it in entries.items() if key.startswith(entry_id) and public_id(it) == entry_id)
    return own or plain or [entry for entry in others if is_visible(customer_ids, entry)]


async def refresh(call: Call) -> None:
    call.is_stale |= not await call.backend.catalog_freshness.catch_up()


async def find_known(call: Call, kind: CatalogKind, entry_id: str) -> Any:
    """Exactly one, as Kafka has it now."""
    await refresh(call)
    found = named(call, kind, entry_id, call.customer_ids)
    if not found:
        raise call.missing(f"{kind} {entry_id[:200]!r}")
    if len(found) > 1:
        raise Refusal.of(409, f"{len(found)} customers have a {kind} {entry_id[:200]!r}; add ?customerId=")
    return found[0]


def entry_shown(call: Call, entry: Entry) -> dict[str, Any]:
    """With its defaults spelt out, and without secrets or other customers' names."""
    names = type(entry).__struct_encode_fields__
    fields = {name: it for name, it in zip(names, msgspec.structs.astuple(entry), strict=True) if it is not None}
    catalog, caller = call.backend.catalog, call.caller
    fields["id"] = public_id(entry)
    if isinstance(entry, Shared):
        fields["global"] = entry.is_global
        if not caller.may_read(entry.customer_id or ""):
            mine = {customer_id.lower() for customer_id in caller.customer_ids}
            fields["allowedCustomerIds"] = [each for each in entry.allowed_customer_ids if each in mine]
    elif isinstance(entry, ResourcePool):
        insights = (each for each in catalog.insights.values() if each.resource_pool_id == entry.id)
        fields["insightIds"] = [insight.id for insight in insights if is_visible(call.customer_ids, insight)]
    elif isinstance(entry, Schedule) and (template := catalog.templates.get(entry.agenda_template_id)):
        fields["agendaTemplateId"] = public_id(template)
    elif isinstance(entry, Token):
        del fields["hash"]
    redacted: dict[str, Any] = shown(fields)
    return redacted


def field_names(kind: CatalogKind) -> dict[str, str]:
    """By their lower case."""
    return {name.lower(): name for name in ENTRY_TYPES[kind].__struct_encode_fields__ if name != "hash"}
