"""What the API answers. Times are epoch milliseconds."""

from typing import Any, Literal

import msgspec

from shoal.connection import ShoalError

AgendaState = Literal["stored", "waiting", "running", "paused", "succeeded", "failed", "cancelled"]
OperationState = Literal["waiting", "running", "succeeded", "failed", "skipped", "cancelled"]
DeliveryState = Literal["pending", "delivered", "failed"]


class Reply(msgspec.Struct, kw_only=True, rename="camel"):
    pass


class Problem(Reply):
    path: str
    text: str

    def __str__(self) -> str:
        return self.text if self.path in ("", "$") else f"{self.path}: {self.text}"


class Submitted(Reply):
    id: str
    progress_id: str
    customer_id: str
    warnings: list[Problem] = []


class Place(Reply):
    limit: str
    place: int | None = None


class Attempt(Reply):
    run: int = 1
    attempt: int = 0
    runner: str = ""
    started_time: int | None = None
    ended_time: int | None = None
    end: str = ""
    error: str = ""
    log_tail: str = ""


class OperationProgress(Reply):
    operation: str
    """Its full name, such as rendition[0]/chunk[3]."""
    type: str
    number: int
    state: OperationState
    agenda_progress_id: str = ""
    customer_id: str = ""
    parent: int | None = None
    """The number of the forEach or group that it is in."""
    percent_complete: float = 0
    reason: str = ""
    """Why it waits, its progress text, its error, or why it was skipped."""
    queue: Place | None = None
    input_payload: str | None = None
    result_payload: str | None = None
    cached: bool = False
    items: int | None = None
    items_done: int = 0
    ready_time: int | None = None
    started_time: int | None = None
    completed_time: int | None = None
    attempt_count: int = 0
    runner: str = ""
    attempts: list[Attempt] = []

    @property
    def input(self) -> Any:
        return msgspec.json.decode(self.input_payload or "null")

    @property
    def output(self) -> Any:
        return msgspec.json.decode(self.result_payload or "null")


class AgendaProgress(Reply):
    id: str
    """The progress id, which names the agenda even where two customers chose the same id."""
    agenda_id: str
    customer_id: str
    state: AgendaState
    title: str = ""
    link_id: str = ""
    cid: str = ""
    params: dict[str, Any] = {}
    agenda_insight: dict[str, str] = {}
    reason: str = ""
    """Why it waits, or why it failed."""
    queue: Place | None = None
    percent_complete: float = 0
    counts: dict[str, int] = {}
    run: int = 1
    version: int = 0
    attempts_completed: int = 0
    added_time: int | None = None
    updated_time: int | None = None
    started_time: int | None = None
    completed_time: int | None = None
    operation_progress: list[OperationProgress] = []

    @property
    def has_ended(self) -> bool:
        return self.state in ("succeeded", "failed", "cancelled")

    @property
    def operations(self) -> dict[str, OperationProgress]:
        """By full name."""
        return {each.operation: each for each in self.operation_progress}

    @property
    def outputs(self) -> dict[str, Any]:
        """Of the top-level operations that succeeded, by name."""
        done = (each for each in self.operation_progress if each.state == "succeeded" and each.parent is None)
        return {each.operation: each.output for each in done}


class AgendaFailed(ShoalError):
    """An agenda did not succeed."""

    def __init__(self, progress: AgendaProgress) -> None:
        how = {"cancelled": "was cancelled", "failed": "failed"}.get(progress.state, f"is {progress.state}")
        super().__init__(f"agenda {progress.agenda_id} {how}{progress.reason and ': '}{progress.reason}")
        self.progress = progress


class LogLine(Reply):
    operation: str
    attempt: int
    time: int
    text: str


class Share(Reply):
    customer_id: str
    holding: int = 0
    waiting: int = 0
    recent_slot_seconds: float = 0
    holders: list[str] = []


class Queue(Reply):
    limit: str
    maximum_running: int | None = None
    holding: int = 0
    waiting: int = 0
    shares: list[Share] = []


class Usage(Reply):
    customer_id: str
    type: str
    slot_seconds: float
    attempts: int
    billing_code: str = ""


class Token(Reply):
    id: str
    token: str | None = None
    """Shown only when it is made."""
    title: str = ""
    customer_ids: list[str] = []
    operation_types: list[str] = []
    read_only: bool = False
    expires_time: int | None = None
    added_time: int | None = None


class Try(Reply):
    number: int = 0
    time: int | None = None
    http_status: int | None = None
    duration_ms: int = 0
    error: str = ""


class Delivery(Reply):
    id: str
    url: str
    state: DeliveryState
    customer_id: str = ""
    kind: str = ""
    subject_id: str = ""
    """A trigger's job id, or a callback's agenda id."""
    created_time: int | None = None
    next_try_time: int | None = None
    tries: int = 0
    tried_time: int | None = None
    http_status: int | None = None
    error: str = ""
    history: list[Try] = []
    """Its latest tries; only `get` fills this in."""


class DeadLetter(Reply):
    id: str
    topic: str
    partition: int
    offset: int
    time: int
    reason: str
    bytes: int = 0
    messages: list[str] = []
    replayable: bool = False


class Replica(Reply):
    service: str
    instance: str
    version: str = ""
    started_time: int | None = None
    time: int | None = None
    ready: bool = False
    alive: bool = False
    details: Any = None
