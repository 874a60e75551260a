"""The operations that need no runner."""

from datetime import UTC, datetime

from msgspec import Raw

from shoal.domain import secrets
from shoal.domain.built_ins import UPDATE_TYPES, wake_time_ms
from shoal.domain.conditions import as_flag
from shoal.domain.params import Wanted
from shoal.domain.problems import Refusal, did_you_mean
from shoal.domain.values import Json, dump, load, load_untrusted, plain_text, preview, size_bytes
from shoal.messages.commands import CancelAgenda, DecideApproval, Parent, SubmitAgenda
from shoal.messages.events import AWAITS_APPROVAL
from shoal.messages.runners import AttemptFailed, AttemptSucceeded, LogLines
from shoal.messages.topics import COMMANDS, LOGS
from shoal_scheduler.core.model import Agenda, Operation
from shoal_scheduler.core.part import Part
from shoal_scheduler.core.resolving import shown_output_of

DEEPEST_CHILD = 20
LONGEST_LINE = 16_384


class BuiltIns(Part):
    def begin(self, operation: Operation) -> None:
        attempts = self.scheduler.attempts
        operation.state = "parked"
        attempt_id = attempts.launch(operation)
        payload, shown = load(operation.input_json), load(operation.shown_input_json or operation.input_json)
        try:
            output = self._do(operation, payload, shown)
        except Wanted as wanted:
            return attempts.fail(operation, f"{operation.type} needs {wanted}, not {preview(shown)}", "never")
        except Refusal as refusal:
            return attempts.fail(operation, str(refusal).removeprefix("$: "), "never")
        if operation.text:
            return self.book.changed(operation)
        return attempts.on_succeeded(operation, AttemptSucceeded(attempt_id, dump(output)))

    def _do(self, operation: Operation, payload: Json, shown: Json) -> Json:
        """Gives the output, unless the operation now waits, which its text then says."""
        if operation.type == "approval":
            operation.text = AWAITS_APPROVAL
            return self.scheduler.attempts.start_clock(operation)
        if operation.type == "sleep":
            wake_ms = min(max(wake_time_ms(payload, self.context.now_ms), self.context.now_ms), 10**14)
            operation.text = f"sleeping until {datetime.fromtimestamp(wake_ms // 1000, UTC).isoformat()}"
            return self.scheduler.attempts.wait_until(operation, wake_ms)
        if type(payload) is not dict:
            raise Wanted("an object")
        if operation.type == "agendaPost":
            return self._post(operation, payload)
        if operation.type in UPDATE_TYPES:
            return _updates(operation, payload)
        if operation.type == "logMessages":
            return self._log(operation, shown.get("logMessages", []))
        return {} if payload.get("resultPayload") is None else payload["resultPayload"]

    def _log(self, operation: Operation, messages: Json) -> Json:
        if type(messages) is not list:
            raise Wanted("a list in logMessages")
        lines = tuple(plain_text(each)[:LONGEST_LINE] for each in messages)
        entry = LogLines(
            operation.progress_id,
            operation.number,
            operation.attempt_id,
            operation.attempt,
            self.context.now_ms,
            lines,
            operation.name,
        )
        self.context.tell(LOGS, entry)
        return {}

    def _post(self, operation: Operation, payload: dict[str, Json]) -> None:
        agenda, child = operation.agenda, payload.get("postData")
        if type(child) is str:
            child = load_untrusted(child, self.scheduler.limits, "postData")
        if type(child) is not dict or type(child.get("id") or "") is not str:
            raise Wanted("an agenda in postData")
        if child.get("customerId") not in (None, agenda.customer_id):
            raise Refusal.of(403, "a child agenda belongs to its parent's customer")
        depth = agenda.parent.depth + 1 if agenda.parent else 1
        if depth > DEEPEST_CHILD:
            raise Refusal.of(422, f"child agendas nest at most {DEEPEST_CHILD} deep")
        operation.child_id = child.get("id") or operation.attempt_id
        operation.text = f"waiting for child agenda {operation.child_id[:200]!r}"
        parent = Parent(
            self.context.partition, operation.attempt_id, bool(as_flag(payload.get("wait"))), depth, operation.secrets
        )
        accepted, text = agenda.definition.accepted, dump(child | {"customerId": agenda.customer_id})
        self._to_child(
            operation, SubmitAgenda(operation.child_id, text, "", accepted.cid, accepted.traceparent, parent)
        )
        self.scheduler.attempts.start_clock(operation)

    def cancel_child(self, operation: Operation) -> None:
        if operation.child_id:
            self._to_child(operation, CancelAgenda(operation.child_id, operation.agenda.customer_id))

    def _to_child(self, operation: Operation, command: SubmitAgenda | CancelAgenda) -> None:
        self.context.send(COMMANDS, self.context.partition_of(operation.child_id), command)

    def tell_parent(self, parent: Parent, agenda: Agenda) -> None:
        """That the child exists or, if the parent awaits it, how it ended."""
        result: dict[str, Json] = {"id": agenda.id, "progressId": agenda.progress_id}
        if parent.awaits and agenda.state != "succeeded":
            why = f": {agenda.reason}" if agenda.reason else ""
            fate = "failed" if agenda.state == "failed" else f"is {agenda.state}"
            return self.fail_parent(parent, f"child agenda {agenda.id[:200]!r} {fate}{why}")
        if parent.awaits and parent.depth:
            most = self.scheduler.limits.payload_bytes
            outputs = shown_output_of(agenda.root, most)  # without secrets, which the parent could not tell
            if not outputs:
                return self.fail_parent(
                    parent, f"the child's outputs are larger than {most} bytes (limits.payload_bytes)"
                )
            result["outputs"] = Raw(outputs)
        return self.context.send(COMMANDS, parent.partition, AttemptSucceeded(parent.attempt_id, dump(result)))

    def fail_parent(self, parent: Parent, error: str) -> None:
        self.context.send(COMMANDS, parent.partition, AttemptFailed(parent.attempt_id, error, "never"))

    def decide(self, agenda: Agenda, decision: DecideApproval) -> None:
        parked = (each for each in agenda.operations.values() if each.state == "parked")
        waiting = {each.name: each for each in parked if each.type == "approval"}
        name = decision.operation or (next(iter(waiting)) if len(waiting) == 1 else "")
        if name not in waiting:
            advice = did_you_mean(name, waiting) or f"; these are: {', '.join(list(waiting)[:10]) or 'none'}"
            problem = f"{name[:200]!r} is not waiting for approval" if name else "name an approval that is waiting"
            raise Refusal.of(409, problem + advice)
        limits = self.scheduler.limits
        if size_bytes(decision.output_json) > limits.payload_bytes:
            raise Refusal.of(413, f"the body is larger than {limits.payload_bytes} bytes (limits.payload_bytes)")
        body = load_untrusted(decision.output_json or "{}", limits, "the body")
        if decision.approved:
            self.scheduler.attempts.on_succeeded(waiting[name], AttemptSucceeded("", dump(body)))
        else:
            self.scheduler.attempts.fail(
                waiting[name], f"rejected: {preview(secrets.shown(body), 1000)}" if body else "rejected", "never"
            )


def _updates(operation: Operation, payload: dict[str, Json]) -> Json:
    operations = payload.get("operations")
    if type(operations) is not list:
        raise Wanted("a list of operations")
    for each in operations:
        if type(each) is dict and type(each.get("params") or {}) is dict:
            each["params"] = (each.get("params") or {}) | {"generatedOperationParent": operation.name}
    return {"operations": operations, "params": payload.get("params") or {}}
