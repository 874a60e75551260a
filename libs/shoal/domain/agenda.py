"""Reading and checking a whole agenda."""

from msgspec import Struct

from shoal.domain.operations import OperationPlan, OperationReader
from shoal.domain.params import AGENDA_PARAMS, AgendaParams, probably_meant, read_params
from shoal.domain.problems import MOST_PROBLEMS, Refusal, child_path
from shoal.domain.settings import Limits
from shoal.domain.values import Json, load_untrusted, size_bytes
from shoal.messages.base import Problem

LONGEST_ID = 1024
SERVER_FIELDS = ("addedTime", "updatedTime", "progressId", "agendaInsight")
_FIELDS = ("id", "cid", "customerId", "title", "linkId", "jobId", "operations", "params", *SERVER_FIELDS)


class Plan(Struct):
    """An agenda as its author wrote it."""

    document: dict[str, Json]
    id: str
    customer_id: str
    cid: str
    title: str
    link_id: str
    params: AgendaParams
    operations: tuple[OperationPlan, ...]
    warnings: tuple[Problem, ...]


def check_id(id: str) -> None:
    if not id.strip() or len(id) > LONGEST_ID or "\0" in id:
        raise Refusal.of(422, f"must be 1 to {LONGEST_ID} characters, none of them NUL", "$.id")


def parse_agenda(text: str, limits: Limits) -> Plan:
    """Raises a Refusal with every problem found."""
    if size_bytes(text) > limits.request_bytes:
        raise Refusal.of(413, f"the agenda is larger than {limits.request_bytes} bytes (limits.request_bytes)")
    return read_agenda(load_untrusted(text.removeprefix("\ufeff"), limits, "the agenda"), limits)


def read_agenda(document: Json, limits: Limits) -> Plan:
    if type(document) is not dict:
        raise Refusal.of(422, "an agenda is an object with a customerId and a list of operations")
    reader = OperationReader(limits)
    problems, warnings = reader.problems, reader.warnings
    customer_id = reader.text(document, "customerId", "$", LONGEST_ID, required=True)
    agenda_id, cid, title, link_id = (
        reader.text(document, key, "$", LONGEST_ID) for key in ("id", "cid", "title", "linkId")
    )
    params = AgendaParams(**read_params(document.get("params"), AGENDA_PARAMS, "$.params", problems, warnings))
    for key in document:
        if key in AGENDA_PARAMS:
            problems.append(Problem(child_path("$", key), "belongs in the agenda's params"))
        elif key not in _FIELDS and (meant := probably_meant(key[:100], _FIELDS)):
            warnings.append(Problem(child_path("$", key), f"is ignored; did you mean {meant!r}?"))
    operations = reader.read(document.get("operations"), "$.operations", None, frozenset())
    if problems:
        raise Refusal(422, problems)
    return Plan(document, agenda_id, customer_id, cid, title, link_id, params, operations, (*warnings[:MOST_PROBLEMS],))
