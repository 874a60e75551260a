"""Agendas and their progress, in the shapes that POP's clients know."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Raw, Struct

from shoal.domain.values import load
from shoal.messages.events import AgendaAccepted, AgendaState, AttemptEnd, OperationChanged, OperationState
from shoal_agenda_api.model.recent import Whole
from shoal_agenda_api.model.summary import TOP, Outline, Summary, listed_from, outline_of, points_of, unannounced

Time = Annotated[int, Meta(ge=0, le=253_402_300_799_999)]
"""Epoch milliseconds, up to the year 9999."""
ProcessingState = Literal["WAITING", "EXECUTING", "COMPLETE"]
PROCESSING_STATES: dict[str, ProcessingState] = {
    "stored": "WAITING",
    "waiting": "WAITING",
    "running": "EXECUTING",
    "paused": "EXECUTING",
    "succeeded": "COMPLETE",
    "failed": "COMPLETE",
    "cancelled": "COMPLETE",
    "skipped": "COMPLETE",
}

_NULL = Raw(b"null")
_fields_of = msgspec.json.Decoder(dict[str, Raw]).decode


class Shape(Struct, rename="camel", omit_defaults=True, gc=False):
    pass


class AgendaInsight(Shape):
    resource_pool_id: str = ""
    insight_id: str = ""


class Queue(Shape):
    limit: str
    place: int | None = None


class DiagnosticEvent(Shape):
    message: str
    time: int
    status_code: str = ""
    payload: str = ""


class EndedAttempt(Shape):
    run: int
    attempt: int
    runner: str
    started_time: int
    ended_time: int
    end: AttemptEnd
    error: str = ""
    log_tail: str = ""


class OperationProgress(Shape):
    id: str
    agenda_progress_id: str
    customer_id: str
    operation: str
    type: str
    number: int
    state: OperationState
    processing_state: ProcessingState
    percent_complete: float
    attempt_count: int
    processing_state_message: str = ""
    ready_time: int = 0
    started_time: int = 0
    completed_time: int = 0
    input_payload: str = ""
    result_payload: str = ""
    runner: str = ""
    params: Any = None
    parent: int = TOP
    reason: str = ""
    queue: Queue | None = None
    cached: bool = False
    items: int | None = None
    items_done: int | None = None
    attempts: list[EndedAttempt] | None = None
    diagnostic_events: list[DiagnosticEvent] | None = None


class AgendaProgress(Shape):
    id: str
    agenda_id: str
    customer_id: str
    cid: str
    state: AgendaState
    processing_state: ProcessingState
    percent_complete: float
    counts: dict[str, int]
    run: int
    version: int
    attempts_completed: int
    maximum_attempts: int
    added_time: int
    updated_time: int
    started_time: int = 0
    completed_time: int = 0
    processing_state_message: str = ""
    reason: str = ""
    title: str = ""
    link_id: str = ""
    external_id: str = ""
    agenda_insight: AgendaInsight | None = None
    params: Any = None
    queue: Queue | None = None
    diagnostic_events: list[DiagnosticEvent] | None = None
    operation_progress: list[OperationProgress] | None = None


def agenda_shown(accepted: AgendaAccepted, agenda_json: str) -> dict[str, Any]:
    fields: dict[str, Any] = {"params": {}}
    fields.update((name, value) for name, value in _fields_of(agenda_json).items() if value != _NULL)
    fields.pop("agendaInsight", None)
    if insight := _insight(accepted):
        fields["agendaInsight"] = insight
    return fields | {
        "id": accepted.agenda_id,
        "customerId": accepted.customer_id,
        "progressId": accepted.progress_id,
        "cid": accepted.cid,
        "addedTime": accepted.added_ms,
        "updatedTime": accepted.added_ms,
    }


def agenda_progress(summary: Summary, outline: Outline | None = None, place: int | None = None) -> AgendaProgress:
    """Without the outline, large params are left out."""
    accepted, status = summary.accepted, summary.status
    processing = PROCESSING_STATES[status.state]
    message: str = status.state
    if processing == "WAITING":
        message = status.reason or ("pending" if status.run > 1 else "")
    elif status.state == "running":
        message = "Running Operations"
    params = _params(outline.params if outline else Raw(summary.params_json))
    if status.added_params_json:
        params = (load(params) if params else {}) | load(status.added_params_json)
    total = sum(summary.counts.values())
    return AgendaProgress(
        id=accepted.progress_id,
        agenda_id=accepted.agenda_id,
        customer_id=accepted.customer_id,
        cid=accepted.cid,
        state=status.state,
        processing_state=processing,
        percent_complete=100.0 if status.state == "succeeded" else summary.points // max(total, 1) / 100,
        counts=summary.counts,
        run=status.run,
        version=summary.version,
        attempts_completed=status.attempts_completed,
        maximum_attempts=accepted.maximum_attempts,
        added_time=accepted.added_ms,
        updated_time=status.updated_ms or accepted.added_ms,
        started_time=status.started_ms,
        completed_time=status.completed_ms,
        processing_state_message=message,
        reason=status.reason,
        title=accepted.title,
        link_id=accepted.link_id,
        external_id=summary.external_id,
        agenda_insight=_insight(accepted),
        params=params,
        queue=Queue(status.limit, place) if status.limit else None,
        diagnostic_events=[DiagnosticEvent(status.reason, status.updated_ms)] if status.state == "failed" else None,
    )


def operation_progress(
    event: OperationChanged, summary: Summary, outline: Outline, place: int | None = None
) -> OperationProgress:
    processing = PROCESSING_STATES[event.state]
    shown = OperationProgress(
        f"{event.progress_id}-{event.name}",
        event.progress_id,
        summary.accepted.customer_id,
        event.name,
        event.type,
        event.number,
        event.state,
        processing,
        points_of(event) / 100,
        event.attempt,
        event.state if processing == "COMPLETE" else "",
        event.ready_ms,
        event.started_ms,
        event.completed_ms,
        event.input_json,
        event.output_json,
        event.runner,
    )
    if event.number < len(outline.operations):
        shown.params = _params(outline.operations[event.number].params)
    if details := event.details:
        shown.parent, shown.reason, shown.cached = details.parent, details.text, details.cached
        shown.processing_state_message = shown.processing_state_message or details.text
        if details.generated_json:
            shown.params = _params(listed_from(details.generated_json).params)
        if details.limit:
            shown.queue = Queue(details.limit, place)
        if details.items >= 0:
            shown.items, shown.items_done = details.items, details.items_done
        shown.attempts = [EndedAttempt(*msgspec.structs.astuple(each)) for each in details.attempts] or None
        faults = [DiagnosticEvent(it.error, it.ended_ms, it.end, it.log_tail) for it in details.attempts if it.error]
        if event.state == "failed" and details.text and not (faults and faults[-1].message in details.text):
            faults.append(DiagnosticEvent(details.text, event.completed_ms, "failed"))
        shown.diagnostic_events = faults or None
    if processing == "WAITING" and summary.status.run > 1:
        shown.processing_state_message = shown.processing_state_message or "pending"
    return shown


def whole_progress(whole: Whole) -> AgendaProgress:
    """Of an agenda that has ended and is still in memory."""
    assert whole.status
    accepted, outline = whole.accepted, outline_of(whole.accepted.agenda_json)
    events = [*whole.operations.values(), *unannounced(accepted.progress_id, outline, whole.operations)]
    events.sort(key=lambda event: event.number)
    summary = Summary(accepted, whole.status)
    summary.accept(accepted, outline)
    summary.count(events)
    progress = agenda_progress(summary, outline)
    progress.operation_progress = [operation_progress(event, summary, outline) for event in events]
    return progress


def _params(params: Raw) -> Any:
    return params if params and params != _NULL else None


def _insight(accepted: AgendaAccepted) -> AgendaInsight | None:
    has_one = accepted.resource_pool_id or accepted.insight_id
    return AgendaInsight(accepted.resource_pool_id, accepted.insight_id) if has_one else None
