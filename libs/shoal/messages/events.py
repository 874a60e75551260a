"""What the scheduler tells. Each event holds the whole of what it describes, so the latest one is the truth."""

from typing import Literal

from shoal.messages.base import Message
from shoal.messages.commands import CatalogKind

AgendaState = Literal["stored", "waiting", "running", "paused", "succeeded", "failed", "cancelled"]
OperationState = Literal["waiting", "running", "succeeded", "failed", "skipped", "cancelled"]
AttemptEnd = Literal["succeeded", "failed", "lost", "timed out", "cancelled"]

ENDED: frozenset[AgendaState] = frozenset({"succeeded", "failed", "cancelled"})

AWAITS_APPROVAL, NOT_RUN = "waiting for approval", "not run"
"""An operation's text starts with one of these in those cases. The API and the console go by that."""


class AgendaAccepted(Message):
    """An agenda exists. Its operations are numbered from 0, and wait until an event says otherwise."""

    progress_id: str
    agenda_id: str
    customer_id: str
    added_ms: int
    agenda_json: str
    """As submitted, without secrets. The fields of this event replace those in it."""
    operations: int
    """How many it lists at the top."""
    maximum_attempts: int
    cid: str
    title: str = ""
    link_id: str = ""
    resource_pool_id: str = ""
    insight_id: str = ""
    priority: int = 0
    traceparent: str = ""


class AgendaChanged(Message):
    """An agenda's state. When it ends, this follows the last event of its operations."""

    progress_id: str
    state: AgendaState
    """'stored' is not meant to run until a rerun."""
    run: int
    """Counts from 1, and rises with each rerun."""
    updated_ms: int
    started_ms: int = 0
    completed_ms: int = 0
    attempts_completed: int = 0
    reason: str = ""
    """Why it waits, or why it failed."""
    limit: str = ""
    """The limit that it waits under."""
    added_params_json: str = ""
    """Params that its operations added."""


class Attempt(Message):
    """An attempt that has ended."""

    run: int
    attempt: int
    runner: str
    started_ms: int
    ended_ms: int
    end: AttemptEnd
    error: str = ""
    log_tail: str = ""


class OperationChanged(Message):
    """An operation's state, without secrets."""

    progress_id: str
    number: int
    """Its number within the agenda."""
    name: str
    """Its full name: encode[3] is an item of a forEach, and encode[3]/chunk a member of that group."""
    type: str
    state: OperationState
    ready_ms: int = 0
    """When its inputs were complete."""
    started_ms: int = 0
    completed_ms: int = 0
    input_json: str = ""
    """The resolved payload; empty if longer than 64 KiB."""
    output_json: str = ""
    """Empty until it succeeds, and for a forEach or group whose whole output is over the output limit."""
    attempt: int = 0
    """How many attempts this run has begun."""
    runner: str = ""
    """Who has, or had, the latest attempt."""
    details: "OperationDetails | None" = None
    """Absent for a top-level operation with nothing to add, such as one that succeeded at the first attempt."""


class OperationDetails(Message):
    """What only some operations have."""

    parent: int = -1
    """The number of the forEach or group that it belongs to."""
    percent: float = 0.0
    text: str = ""
    """Why it waits, its progress text, its error, or why it did not run."""
    limit: str = ""
    """The limit that it waits under."""
    attempts: tuple[Attempt, ...] = ()
    """Attempts that have ended, oldest first, except a success that this run still stands on."""
    items: int = -1
    """The length of a forEach's list."""
    items_done: int = 0
    cached: bool = False
    generated_json: str = ""
    """Its definition, if another operation added it."""


class OperationRemoved(Message):
    """A rerun dropped an operation that was generated, or an item that is no longer in its list."""

    progress_id: str
    number: int


class AgendaDeleted(Message):
    """An agenda was deleted or has expired."""

    progress_id: str


class Share(Message):
    """One customer's part of a limit."""

    customer_id: str
    holding: int
    waiting: int
    recent_slot_seconds: float
    """Slot-time held, with old use fading."""
    holders: tuple[str, ...]
    """Up to 20 ids of agendas that hold slots."""


class LimitChanged(Message):
    """Who holds and awaits a limit's slots; at most a few times a second."""

    limit: str
    maximum_running: int
    """-1 when the limit is gone."""
    shares: tuple[Share, ...]


def type_limit(operation_type: str) -> str:
    return f"type:{operation_type}"


def insight_limit(insight_id: str) -> str:
    return f"insight:{insight_id}"


class UsageCounted(Message):
    """The total so far that one partition's ended attempts held, for a customer, type and UTC day."""

    partition: int
    customer_id: str
    type: str
    day_ms: int
    slot_ms: int
    attempts: int


class CatalogChanged(Message):
    """A catalog entry as it now stands."""

    kind: CatalogKind
    id: str
    entry_json: str
    """Empty if it was deleted."""
