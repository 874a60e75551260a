"""The contract between the scheduler and a runner: take a task, report on it."""

from typing import Literal

from shoal.messages.base import Message

RunnerService = Literal["pod-launcher", "oarfish", "hatchery", "external"]

HEARTBEAT_MS = 1000
CUT_OFF_MS = 30_000
"""A runner that cannot reach the broker for this long stops the attempts that hold a slot under a limit."""


class Task(Message):
    """One attempt, offered to the runner that the record's key names."""

    attempt_id: str
    """Quote it in every report. At most 63 of a-z, 0-9 and '-'."""
    partition: int
    """The partition of the commands topic that takes the reports."""
    type: str
    payload_json: str
    """References are resolved."""
    customer_id: str
    agenda_id: str
    progress_id: str
    """Unique over all customers and all time; names the agenda's workspace."""
    operation: str
    """The operation's full name, such as encode[3]/chunk."""
    number: int
    """The operation's number within its agenda."""
    attempt: int
    """Counts from 1 in each run."""
    idempotency_key: str
    """The same on every attempt, and new after a rerun resets the operation."""
    extras: "TaskExtras | None" = None


class SecretSlot(Message):
    """Where a named secret belongs in a payload."""

    path_json: str
    """The keys and indexes that lead to the string, as a JSON list."""
    parts: tuple[str, ...]
    """Text and secret names in turn, text first and last. Joined, they are that string."""


class TaskExtras(Message):
    """What only some tasks carry."""

    adopt: bool = False
    """The attempt was offered before. Take it over if it is still alive, or report it lost."""
    limited: bool = False
    """It holds a slot under a limit: stop it after 30 seconds without contact with the broker."""
    profile: str = ""
    carry: str = ""
    """What an earlier attempt's failure left for the later ones."""
    secrets: tuple[str, ...] = ()
    """Values in the payload to keep out of logs."""
    secret_slots: tuple[SecretSlot, ...] = ()
    cid: str = ""
    operation_id: str = ""
    """The id that the author gave the operation."""
    traceparent: str = ""


class StopAttempt(Message):
    """Stop this attempt, then report it lost. Report it also if it is unknown."""

    attempt_id: str
    partition: int
    type: str


class ServedType(Message):
    """An operation type that a runner serves."""

    type: str
    version: str = ""
    """Changes when the handler does, so that cached results are not reused."""


class RunnerAlive(Message):
    """A heartbeat, sent every second to every partition of the commands topic."""

    runner: str
    """An id that is new for each start."""
    service: RunnerService
    """Tasks go to this service's tasks topic, keyed by the runner's id."""
    types: tuple[ServedType, ...]
    window: int
    """How many attempts each scheduler partition may give it at once. Zero drains it."""
    task_partition: int = 0


class RunnerLeft(Message):
    """A runner is gone, and its attempts can be offered to others at once."""

    runner: str
    work_stopped: bool = False
    """Nothing that it started can still be running."""


class AttemptStarted(Message):
    """The attempt is running, and its time-out counts from now. One that ends at once need not say so."""

    attempt_id: str


class AttemptWaiting(Message):
    """The runner has the attempt but cannot start it yet."""

    attempt_id: str
    reason: str


class AttemptProgressed(Message):
    """How far a running attempt has come."""

    attempt_id: str
    percent: float
    text: str = ""


class AttemptSucceeded(Message):
    """The attempt's result."""

    attempt_id: str
    output_json: str = "{}"


Retry = Literal["counted", "lost", "never"]


class AttemptFailed(Message):
    """The attempt ended without a result."""

    attempt_id: str
    error: str
    retry: Retry = "counted"
    """'counted' uses up an attempt, 'lost' (the system's fault) does not, and 'never' fails the operation."""
    log_tail: str = ""
    carry: str = ""
    """If set, later attempts get this."""


class AttemptDeclined(Message):
    """The runner hands back an attempt that it has not started. It gets no more until it reports again."""

    attempt_id: str
    runner: str


Outcome = AttemptSucceeded | AttemptFailed
Report = Outcome | AttemptStarted | AttemptProgressed | AttemptWaiting | AttemptDeclined


class LogLines(Message):
    """What an attempt printed, without secrets."""

    progress_id: str
    number: int
    """The operation's number within its agenda."""
    attempt_id: str
    attempt: int
    time_ms: int
    lines: tuple[str, ...]
    operation: str = ""
    """Its full name."""


class WorkspaceReleased(Message):
    """An agenda was deleted or has expired, so its files can go."""

    progress_id: str


class CallbackWanted(Message):
    """An agenda with a callbackUrl has ended."""

    delivery_id: str
    customer_id: str
    agenda_id: str
    url: str
    body_json: str
    traceparent: str = ""
