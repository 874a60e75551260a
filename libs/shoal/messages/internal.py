"""What the scheduler's partitions tell themselves and each other."""

from shoal.messages.base import Message
from shoal.messages.commands import CatalogKind


class Configure(Message):
    """The operator's settings, as a record, so that a replay decides as the first run did."""

    settings_json: str


class SpreadCatalogEntry(Message):
    """A checked change, passed from each partition to the next. The last one answers."""

    kind: CatalogKind
    id: str
    entry_json: str
    """Empty for a deletion."""
    request_id: str = ""


class CheckEntryUnused(Message):
    """A deletion, passed from the last partition down to the first. One with an agenda that uses the entry refuses."""

    kind: CatalogKind
    id: str
    request_id: str = ""


class RequestLease(Message):
    """Ask a limit's partition for a slot."""

    limit: str
    """'type:' and an operation type, or 'insight:' and an insight's id."""
    lease_id: str
    partition: int
    """Where the grant goes."""
    customer_id: str
    agenda_id: str
    priority: int
    since_ms: int
    """When the agenda was accepted."""
    started: bool
    """The agenda has already run something."""
    held: bool = False
    """The work was running before the limit existed, so it counts at once."""


class LeaseGranted(Message):
    """The slot is the asker's until it releases it."""

    limit: str
    lease_id: str


class ReleaseLease(Message):
    """Give a slot back, or stop waiting for it."""

    limit: str
    lease_id: str


class LookUpResult(Message):
    """Ask a cache key's partition for a recent result."""

    key: str
    attempt_id: str
    partition: int
    not_before_ms: int


class ResultLookedUp(Message):
    """The cache's answer."""

    attempt_id: str
    output_json: str
    """Empty if there is none."""


class RememberResult(Message):
    """Keep a result for later operations."""

    key: str
    output_json: str
    until_ms: int
