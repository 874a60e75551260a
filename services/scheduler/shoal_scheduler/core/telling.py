"""What the world is told of an agenda. Only what is fit to be shown is read here."""

from datetime import UTC, datetime

from shoal.domain.secrets import redact
from shoal.domain.values import Json, dump
from shoal.messages.events import AgendaChanged, OperationChanged, OperationDetails, OperationState, type_limit
from shoal.messages.runners import CallbackWanted
from shoal_scheduler.core.model import ROOT, Agenda, Operation, State

LONGEST_SHOWN_INPUT = 64 << 10

_PUBLIC: dict[State, OperationState] = {
    "open": "running",
    "running": "running",
    "succeeded": "succeeded",
    "skipped": "skipped",
    "failed": "failed",
    "cancelled": "cancelled",
}


def operation_changed(operation: Operation) -> OperationChanged:
    details = None
    if operation.parent != ROOT or operation.text or operation.history or _has_rarer_details(operation):
        details = OperationDetails(
            operation.parent,
            operation.percent,
            operation.text,
            type_limit(operation.type) if operation.state == "limited" else "",
            operation.history,
            operation.items,
            operation.items_done,
            operation.cached,
            operation.shown_source_json,
        )
    shown_input = operation.shown_input_json or operation.input_json
    return OperationChanged(
        operation.progress_id,
        operation.number,
        operation.name,
        operation.type,
        _PUBLIC.get(operation.state, "waiting"),
        operation.ready_ms,
        operation.started_ms,
        operation.completed_ms,
        shown_input if len(shown_input) <= LONGEST_SHOWN_INPUT else "",
        operation.shown_output_json or operation.output_json,
        operation.attempt,
        operation.runner,
        details,
    )


def _has_rarer_details(operation: Operation) -> bool:
    return bool(operation.percent or operation.items >= 0 or operation.cached or operation.generated_json)


def agenda_changed(agenda: Agenda) -> AgendaChanged:
    return AgendaChanged(
        agenda.progress_id,
        agenda.state,
        agenda.run,
        agenda.updated_ms,
        agenda.started_ms,
        agenda.completed_ms,
        agenda.attempts_completed,
        agenda.reason,
        agenda.limit,
        agenda.added_params_json,
    )


def callback(agenda: Agenda) -> CallbackWanted:
    accepted = agenda.definition.accepted
    outcome = {
        "agendaId": agenda.id,
        "progressId": agenda.progress_id,
        "customerId": agenda.customer_id,
        "linkId": accepted.link_id or None,
        "cid": accepted.cid,
        "run": agenda.run,
        "processingState": "COMPLETE",
        "processingStateMessage": agenda.state,
        "reason": agenda.reason or None,
    }
    timestamp = datetime.fromtimestamp(agenda.completed_ms / 1000, UTC)
    body = dump({"type": f"agenda.{agenda.state}", "timestamp": timestamp, "data": outcome})
    url, delivery_id = agenda.plan.params.callback_url, f"{agenda.progress_id}-{agenda.run}"
    return CallbackWanted(delivery_id, agenda.customer_id, agenda.id, url, body, accepted.traceparent)


def shown_definition(definition: Json, secrets: dict[str, None]) -> Json:
    """An agenda or an operation without its secrets. Names and types stay whole, since events are matched to them."""
    shown = redact(definition, secrets)
    _restore_names(definition, shown)
    return shown


def _restore_names(definition: Json, shown: Json) -> None:
    if type(definition) is dict:
        shown.update((key, definition[key]) for key in ("name", "type") if type(definition.get(key)) is str)
        if definition.get("type") == "group" and "operations" not in definition:
            definition, shown = definition["payload"], shown["payload"]
        if type(definition.get("operations")) is list:
            for pair in zip(definition["operations"], shown["operations"], strict=True):
                _restore_names(*pair)
