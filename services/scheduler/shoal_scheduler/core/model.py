"""Agendas and operations as the scheduler holds them.

The fields of these Structs are stored, by position: add new ones at the end. The attributes under TYPE_CHECKING are
not stored, and follow from the fields (see `book.assemble` and `Flow.link`).
"""

from typing import TYPE_CHECKING, Any, Literal

from msgspec import Struct

from shoal.domain.agenda import Plan
from shoal.domain.operations import OperationPlan
from shoal.domain.params import RunOn
from shoal.domain.values import Json
from shoal.messages.commands import Parent
from shoal.messages.events import AgendaAccepted, AgendaState, Attempt, AttemptEnd
from shoal.messages.runners import RunnerService, SecretSlot

State = Literal[
    "pending",  # for the operations that it needs
    "ready",  # for its turn: see Flow.advance
    "open",  # a group or forEach whose members have begun
    "asking",  # the cache
    "limited",  # for a slot
    "queued",  # for a runner
    "offered",  # to a runner, which has not yet said that it has started
    "running",
    "parked",  # a sleep, an approval or a child agenda
    "resting",  # between attempts
    "succeeded",
    "skipped",
    "failed",
    "cancelled",
    "abandoned",  # something else failed first
]
UNDER_WAY: frozenset[State] = frozenset({"asking", "limited", "queued", "offered", "running", "parked"})
DONE: frozenset[State] = frozenset({"succeeded", "skipped"})
FINAL: frozenset[State] = DONE | {"failed", "cancelled", "abandoned"}
Stop = Literal["", "cancelled", "timed out"]
ROOT = -1
KEPT_ATTEMPTS = 100
LONGEST_TEXT = 4000
DERIVED: Any = None


class Address(Struct, frozen=True, array_like=True):
    runner: str
    service: RunnerService
    task_partition: int


class Operation(Struct, array_like=True, omit_defaults=True, dict=True, eq=False):
    """An operation, a group, a forEach or one of its items. The agenda's own list is a group too: its root."""

    progress_id: str
    number: int
    parent: int
    name: str
    """In full."""
    type: str
    place: str | int
    """Its name among its siblings, or an item's index."""
    state: State = "pending"
    ready_ms: int = 0
    started_ms: int = 0
    completed_ms: int = 0
    attempt: int = 0
    runner: str = ""
    input_json: str = ""
    output_json: str = ""
    """For a group or forEach, only what is shown: its value is built from its members'."""
    shown_input_json: str | None = None
    """None where there is nothing to hide."""
    shown_output_json: str | None = None
    due_ms: int = 0
    """When its present wait ends."""
    text: str = ""
    percent: float = 0.0
    ticket: int = 0
    """Its place in its agenda's queue."""
    lease: str = ""
    has_lease: bool = False
    # Its input, beyond the payload
    secrets: tuple[str, ...] = ()
    secret_slots: tuple[SecretSlot, ...] = ()
    profile: str = ""
    carry: str = ""
    # Its attempts
    failures: int = 0
    losses: int = 0
    history: tuple[Attempt, ...] = ()
    run: int = 1
    """The run that its attempts belong to."""
    generation: int = 0
    """The run that last reset it."""
    stopping: Stop = ""
    left_by: Address | None = None
    """The runner that went silent with this attempt."""
    unsafe_until_ms: int = 0
    """Work that nobody has seen end may go on until then."""
    cached: bool = False
    child_id: str = ""
    # As a group or forEach
    halted: str = ""
    """Why nothing new may start in it."""
    items: int = -1
    next_item: int = 0
    items_done: int = 0
    # If it was generated
    generated_by: int | None = None
    generated_json: str = ""
    """Its checked plan."""
    shown_source_json: str = ""
    source_secrets: dict[str, None] | None = None
    """What `shown_source_json` hides."""
    sweep_from: int = -1
    """The first of its members that its halt has yet to reach."""
    left_earlier_by: tuple[Address, ...] = ()
    """Those that went silent with this attempt before `left_by` did."""
    input_digest: int = 0
    """Of what is shown of its input, since it is part of ids that anyone may see."""

    if TYPE_CHECKING:
        agenda: "Agenda" = DERIVED
        plan: OperationPlan = DERIVED
        scope: "Operation" = DERIVED
        key: str = DERIVED
        tag: str = DERIVED
        """Names it in ids. Unlike its number, this does not depend on the order in which operations were made."""
        blockers: int = DERIVED
        dependents: list["Operation"] = DERIVED
        members: dict[str | int, "Operation"] = DERIVED
        tally: "Tally" = DERIVED
        values: tuple[Json, Json] = DERIVED
        """Its output, real and shown, where that is worth keeping parsed."""
        item_values: tuple[list[Json], list[Json]] = DERIVED
        folded_names: set[str] = DERIVED

    @property
    def is_item(self) -> bool:
        return type(self.place) is int

    @property
    def is_counted(self) -> bool:
        """An item from an earlier run is not in its forEach's tally until its turn comes."""
        return type(self.place) is not int or self.place < self.scope.next_item

    @property
    def is_for_each(self) -> bool:
        return self.plan.params.for_each is not None and type(self.place) is not int

    @property
    def run_on(self) -> RunOn:
        return "success" if type(self.place) is int else self.plan.params.run_on

    @property
    def attempt_id(self) -> str:
        """After a crash, a new version may come to another input. The old attempt's result must not count for that."""
        return f"{self.progress_id}-{self.run}-{int(self.tag, 16) ^ self.input_digest << 32:x}-{self.attempt}"

    def remember(self, end: AttemptEnd, ended_ms: int, error: str = "", log_tail: str = "") -> None:
        attempt = Attempt(self.run, self.attempt, self.runner, self.started_ms, ended_ms, end, error, log_tail)
        self.history = (*self.history[1 - KEPT_ATTEMPTS :], attempt)


class Tally(Struct, gc=False):
    """An open group's or forEach's count of its members."""

    open: int = 0
    open_ordinary: int = 0
    """Those without a runOn."""
    failed: int = 0
    cut_short: int = 0


class Agenda(Struct, array_like=True, omit_defaults=True, dict=True, eq=False):
    progress_id: str
    id: str
    customer_id: str
    root: Operation
    next_number: int
    size: int
    """How many operations it has, with the items that are yet to be made."""
    state: AgendaState = "waiting"
    updated_ms: int = 0
    started_ms: int = 0
    completed_ms: int = 0
    attempts_completed: int = 0
    run: int = 1
    reason: str = ""
    limit: str = ""
    """The one that it is waiting under."""
    advance_ms: int = 0
    """Set while there is more to do than one step could."""
    tickets: dict[str, int] = {}
    """For each type that it has queued: its turn among its customer's agendas."""
    parent: Parent | None = None
    added_params_json: str = ""
    revisit_from: int = -1
    """The first operation that `Sweeps.revisit` has yet to reach."""
    shelved: bool = False
    """Its queued operations are kept from runners, since a sweep may be about to take them back."""
    packed: int = 0
    """Once nothing is left to run: the operations below this number have moved to pages of the archive."""
    pages: int = 0

    if TYPE_CHECKING:
        definition: "Definition" = DERIVED
        plan: Plan = DERIVED
        secrets: dict[str, None] = DERIVED
        operations: dict[int, Operation] = DERIVED
        ready: list[int] = DERIVED
        """A heap. An entry counts only while its operation is ready."""
        expanding: set[int] = DERIVED
        """The forEach operations that may start another item."""
        sweeping: set[int] = DERIVED
        """The scopes whose halt has not reached all their members."""
        held_bytes: int = DERIVED
        under_way: int = DERIVED
        busy: int = DERIVED
        """Those under way that need the agenda's slot."""
        busy_bytes: int = DERIVED
        """Their payloads."""

    def weigh(self) -> None:
        self.held_bytes = sum(len(each.input_json) + len(each.output_json) for each in self.operations.values())


class Definition(Struct, array_like=True, omit_defaults=True, frozen=True):
    """What never changes, and so is stored once."""

    accepted: AgendaAccepted
    agenda_json: str | None = None
    """None where the event had nothing to hide."""
    secrets: tuple[str, ...] = ()


def agenda_key(customer_id: str, agenda_id: str) -> str:
    return f"{len(customer_id)}:{customer_id}:{agenda_id}"
