"""What is known of one agenda, as values."""

from collections.abc import Container, Iterable
from typing import Any

import msgspec
from msgspec import Raw, Struct

from shoal.messages.events import ENDED, AgendaAccepted, AgendaChanged, AgendaState, OperationChanged, OperationDetails

NO_DETAILS = OperationDetails()
TOP = -1
"""The parent of a top-level operation."""
SMALL_PARAMS_BYTES = 8192
EVENT_BYTES = 400
"""About what an event takes in memory, beside its long texts."""


class Listed(Struct, gc=False):
    name: Any = ""
    type: Any = ""
    params: Raw = Raw()


class Outline(Struct, rename="camel", gc=False):
    """The parts of an accepted agenda that its progress shows. Payloads are skipped, not parsed."""

    operations: list[Listed] = []
    params: Raw = Raw()
    job_id: Any = None


class _Params(Struct, rename="camel"):
    external_id: Any = None


outline_of = msgspec.json.Decoder(Outline).decode
listed_from = msgspec.json.Decoder(Listed).decode
_params_from = msgspec.json.Decoder(_Params | None).decode


class Summary(Struct, gc=False, array_like=True):
    """An agenda without its operations. Its size does not depend on theirs."""

    accepted: AgendaAccepted
    """Without agenda_json. Its customer is empty while only later events have been seen, as in a rebuild."""
    status: AgendaChanged
    params_json: bytes = b""
    """Empty if they are large."""
    job_id: str = ""
    external_id: str = ""
    size: int = 0
    """Of the agenda's JSON."""
    counts: dict[str, int] = {}
    """Top-level operations, by state."""
    points: int = 0
    """The sum of `points_of` over them."""
    version: int = 0

    @classmethod
    def unknown(cls, progress_id: str) -> "Summary":
        return cls(AgendaAccepted(progress_id, "", "", 0, "", 0, 0, ""), AgendaChanged(progress_id, "waiting", 1, 0))

    @property
    def id(self) -> str:
        return self.accepted.progress_id

    @property
    def state(self) -> AgendaState:
        return self.status.state

    @property
    def has_ended(self) -> bool:
        return self.status.state in ENDED

    def accept(self, accepted: AgendaAccepted, outline: Outline) -> None:
        self.accepted, self.size = msgspec.structs.replace(accepted, agenda_json=""), len(accepted.agenda_json)
        self.job_id = _short_text(outline.job_id)
        if outline.params:
            self.params_json = bytes(outline.params) if len(outline.params) <= SMALL_PARAMS_BYTES else b""
            params = _params_from(outline.params)
            self.external_id = _short_text(params and params.external_id)

    def recount(self, operations: Iterable[OperationChanged]) -> None:
        self.counts, self.points = {}, 0
        self.count(operations)

    def count(self, operations: Iterable[OperationChanged]) -> None:
        counts = self.counts
        for operation in operations:
            if operation.details is None or operation.details.parent == TOP:
                counts[operation.state] = counts.get(operation.state, 0) + 1
                self.points += points_of(operation)

    def discount(self, state: str, points: int) -> None:
        self.counts[state] -= 1
        self.points -= points
        if not self.counts[state]:
            del self.counts[state]


def points_of(operation: OperationChanged) -> int:
    """Hundredths of a percent: whole numbers, so that sums can be taken back exactly."""
    if operation.state not in ("waiting", "running"):
        return 10_000
    details = operation.details or NO_DETAILS
    percent = 100 * details.items_done / details.items if details.items > 0 else details.percent
    return round(100 * min(percent, 100)) if percent > 0 else 0


def bytes_of(operation: OperationChanged) -> int:
    size = EVENT_BYTES + len(operation.input_json) + len(operation.output_json)
    if details := operation.details:
        size += len(details.text) + len(details.generated_json)
        size += sum(EVENT_BYTES + len(attempt.error) + len(attempt.log_tail) for attempt in details.attempts)
    return size


def unannounced(progress_id: str, outline: Outline, known: Container[int]) -> list[OperationChanged]:
    """The listed operations whose numbers are not in `known`. They wait until an event says otherwise."""
    return [
        OperationChanged(progress_id, number, str(listed.name), str(listed.type), "waiting")
        for number, listed in enumerate(outline.operations)
        if number not in known
    ]


def _short_text(value: Any) -> str:
    return str(value)[:2048] if type(value) in (str, int) else ""
