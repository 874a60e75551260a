"""Events for the read model's tests, with only what matters spelt out."""

import json

from shoal.messages.events import AgendaAccepted, AgendaChanged, OperationChanged, OperationDetails


def accepted(progress_id, operations=1, customer_id="acme", added_ms=1000, agenda_id="", params=None, **fields):
    listed = [{"name": f"op{number}", "type": "work", "params": {"n": number}} for number in range(operations)]
    body = json.dumps({"customerId": customer_id, "operations": listed, "params": params})
    agenda_id = agenda_id or f"id-{progress_id}"
    return AgendaAccepted(progress_id, agenda_id, customer_id, added_ms, body, operations, 3, "cid", **fields)


def status(progress_id, state, **fields):
    return AgendaChanged(progress_id, state, fields.pop("run", 1), 2000, **fields)


def operation(progress_id, number, state, name="", type="work", output_json="", **details):
    extra = OperationDetails(**details) if details else None
    return OperationChanged(
        progress_id, number, name or f"op{number}", type, state, output_json=output_json, details=extra
    )
