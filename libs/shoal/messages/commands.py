"""What clients ask of the scheduler. A command about an agenda goes to the partition of the agenda's id."""

from typing import Literal

from shoal.messages.base import Message

CatalogKind = Literal["customer", "resourcepool", "insight", "limit", "agendatemplate", "schedule", "token"]


class Parent(Message):
    """The operation that posted a child agenda."""

    partition: int
    attempt_id: str
    awaits: bool
    depth: int
    secrets: tuple[str, ...] = ()


class SubmitAgenda(Message):
    """Accept an agenda. The same customer, id and body again is the same agenda."""

    agenda_id: str
    agenda_json: str
    """The agenda as it would be POSTed. Any id in it is replaced by agenda_id."""
    request_id: str = ""
    """If set, an Answer with this id follows on the events topic."""
    cid: str = ""
    """Used if the agenda has none."""
    traceparent: str = ""
    parent: Parent | None = None


class AgendaCommand(Message):
    """Names an existing agenda."""

    agenda_id: str
    customer_id: str
    request_id: str = ""


class CancelAgenda(AgendaCommand):
    """Stop what is running, run the `always` operations, and end."""


class PauseAgenda(AgendaCommand):
    """Start nothing more. What is running finishes."""


class ResumeAgenda(AgendaCommand):
    """Undo a pause."""


class DeleteAgenda(AgendaCommand):
    """Stop what is running and forget the agenda."""


class RerunAgenda(AgendaCommand):
    """Run an agenda that is not running, reusing what succeeded and is not reset."""

    params: tuple[str, ...] = ()
    """resetAll, operationsToReset=a,b, continue, skipExecution."""


class DecideApproval(AgendaCommand):
    """End an `approval` operation that is waiting."""

    operation: str = ""
    """Its full name. May be empty if only one is waiting."""
    approved: bool = True
    output_json: str = "{}"


class PutCatalogEntry(Message):
    """Create or replace a catalog entry. Goes to partition 0."""

    kind: CatalogKind
    id: str
    entry_json: str
    request_id: str = ""
    merge: bool = False
    """Replace only the top-level fields that are given; the entry must exist."""


class DeleteCatalogEntry(Message):
    """Remove a catalog entry that nothing uses. Goes to partition 0."""

    kind: CatalogKind
    id: str
    request_id: str = ""


class BackfillSchedule(Message):
    """Submit a schedule's firings over a range of time; those that have run are not repeated. Goes to partition 0."""

    id: str
    from_ms: int
    to_ms: int
    """Not included."""
    request_id: str = ""
