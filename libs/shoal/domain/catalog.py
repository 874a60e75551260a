"""The operator's catalog: customers, pools, insights, limits, templates, schedules and tokens."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from shoal.domain.access import Caller
from shoal.messages.commands import CatalogKind

Algorithm = Literal["FairShare", "RoundRobin", "FirstInFirstOut"]
Count = Annotated[int, Meta(ge=0, le=1_000_000_000)]


class Entry(Struct, kw_only=True, rename="camel", omit_defaults=True):
    id: str = ""
    cid: str | None = None
    customer_id: str | None = None
    title: str | None = None
    added_time: int = 0
    updated_time: int = 0


class Shared(Entry):
    """An entry that others than its owner may read."""

    allowed_customer_ids: list[str] = []
    is_global: bool = False

    def is_visible_to(self, customer_id: str) -> bool:
        return self.is_global or customer_id == self.customer_id or customer_id.lower() in self.allowed_customer_ids


class Customer(Entry):
    resource_pool_id: str | None = None
    billing_code: str | None = None
    weight: Annotated[float, Meta(ge=0.001, le=1_000_000)] = 1.0
    maximum_submissions_per_second: Annotated[float, Meta(gt=0)] | None = None
    maximum_backlog: Count | None = None
    """Agendas that have not ended."""


class ResourcePool(Entry):
    pass


class Insight(Shared):
    resource_pool_id: str | None = None
    mappers: dict[str, list[str]] = {}
    scheduling_algorithm: Algorithm = "FairShare"
    maximum_running: Count | None = None
    queue_name: str | None = None
    queue_size: Count = 0


class Limit(Entry):
    """Its id is an operation type."""

    maximum_running: Count | None = None
    scheduling_algorithm: Algorithm = "FairShare"


class Template(Shared):
    agenda: dict[str, Any] = {}
    static_parameters: dict[str, Any] = {}
    params: dict[str, Any] = {}
    is_default_template: bool = False


class Schedule(Entry):
    """Runs a template by the clock, or for each message of a stream."""

    agenda_template_id: str = ""
    cron: str | None = None
    time_zone: str = "UTC"
    stream: str | None = None
    """An agent's id."""
    payload: Any = None
    """`@<pop.payload>` for a firing by the clock."""
    overlap: Literal["allow", "skip"] = "allow"
    """'skip' drops a firing while the one before it has not ended."""
    missed: Literal["latest", "all"] = "latest"
    """Which of the firings that fell in an outage are made up for."""
    paused: bool = False


class Token(Entry):
    hash: str = ""
    customer_ids: list[str] = []
    operation_types: list[str] = []
    read_only: bool = False
    expires_time: int | None = None


ENTRY_TYPES: dict[CatalogKind, type[Entry]] = {
    "customer": Customer,
    "resourcepool": ResourcePool,
    "insight": Insight,
    "limit": Limit,
    "agendatemplate": Template,
    "schedule": Schedule,
    "token": Token,
}


class Catalog:
    def __init__(self) -> None:
        self.entries: dict[CatalogKind, dict[str, Any]] = {kind: {} for kind in ENTRY_TYPES}
        self.customers: dict[str, Customer] = self.entries["customer"]
        self.pools: dict[str, ResourcePool] = self.entries["resourcepool"]
        self.insights: dict[str, Insight] = self.entries["insight"]
        self.limits: dict[str, Limit] = self.entries["limit"]
        self.templates: dict[str, Template] = self.entries["agendatemplate"]
        self.schedules: dict[str, Schedule] = self.entries["schedule"]
        self.tokens: dict[str, Token] = self.entries["token"]
        self._callers: dict[str, tuple[Caller, int | None]] = {}

    def apply(self, kind: CatalogKind, entry_id: str, entry_json: str) -> None:
        """Take in a change that has been checked. Empty text deletes."""
        if isinstance(old := self.entries[kind].pop(entry_id, None), Token):
            self._callers.pop(old.hash, None)
        if entry_json:
            entry = self.entries[kind][entry_id] = msgspec.json.decode(entry_json, type=ENTRY_TYPES[kind])
            if isinstance(entry, Token):
                caller = Caller(frozenset(entry.customer_ids), frozenset(entry.operation_types), entry.read_only)
                self._callers[entry.hash] = caller, entry.expires_time

    def caller(self, token_hash: str, now_ms: int) -> Caller | None:
        caller, expires_ms = self._callers.get(token_hash, (None, None))
        return caller if expires_ms is None or now_ms < expires_ms else None
