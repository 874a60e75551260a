"""Which operations a rerun resets, and what a reset leaves of them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from shoal.domain.operations import OperationPlan
from shoal.domain.problems import Refusal, did_you_mean, which_of
from shoal.domain.references import references_in
from shoal.messages.base import Problem
from shoal_scheduler.core.model import DONE, ROOT, Agenda, Operation

PARAMS = ("resetAll", "operationsToReset", "continue", "skipExecution")
_LASTING = (
    "progress_id",
    "number",
    "parent",
    "name",
    "type",
    "place",
    "history",
    "generation",
    "generated_by",
    "generated_json",
    "shown_source_json",
    "source_secrets",
)
_CLEARED = [name for name in Operation.__struct_fields__ if name not in _LASTING]
_BLANK = Operation("", 0, 0, "", "", "")


class Rerun(NamedTuple):
    reset: list[Operation]
    runs: bool


class Changes(NamedTuple):
    repeated: list[Operation]
    """All that go back to waiting, the root too."""
    reset: set[Operation]
    """Those among them that start afresh, with a new idempotency key."""
    removed: set[Operation]


def read_rerun(agenda: Agenda, params: Sequence[str]) -> Rerun:
    by_name = {operation.name: operation for operation in agenda.operations.values()}
    problems, given, named = [], set(), []
    for index, param in enumerate(params):
        key, equals, value = (part.strip() for part in param.partition("="))
        path = f"$.params[{index}]"
        if key not in PARAMS:
            advice = which_of(key, PARAMS)
            problems.append(Problem(path, f"{key[:100]!r} is not a rerun param{advice}"))
        elif key == "operationsToReset":
            names = [name.strip() for name in value.split(",") if name.strip()]
            unknown = [name for name in names if name not in by_name][:10]
            problems += [
                Problem(path, f"there is no operation {name[:200]!r}{did_you_mean(name, by_name)}") for name in unknown
            ]
            if not names:
                problems.append(Problem(path, "name the operations, as in operationsToReset=a,b"))
            named += [by_name[name] for name in names if name in by_name]
        elif equals and value.lower() not in ("true", "false", ""):
            problems.append(Problem(path, f"{key} takes no value"))
        if value.lower() != "false" or key == "operationsToReset":
            given.add(key)
    if problems:
        raise Refusal(422, problems)
    if "resetAll" in given or not given & {"operationsToReset", "continue"}:
        named = list(agenda.root.members.values())
    return Rerun(named, "skipExecution" not in given and not agenda.plan.params.do_not_run)


def changes_for(agenda: Agenda, named: list[Operation]) -> Changes:
    dependents, generated, inner_generators = defaultdict(list), defaultdict(list), defaultdict(list)
    for operation in agenda.operations.values():
        generated[operation.generated_by].append(operation)
        for name in () if operation.is_item else operation.plan.needs:
            dependents[operation.scope.members[name]].append(operation)
        if operation.generated_by is not None:
            for needed in _needed_outside(operation):
                inner_generators[needed].append(agenda.operations[operation.generated_by])
    marked: dict[str, set[Operation]] = {"repeat": set(), "reset": set(), "remove": set()}
    work = [("repeat", agenda.root), *(("reset", operation) for operation in named)]
    while work:
        mark, operation = work.pop()
        if operation in marked[mark]:
            continue
        marked[mark].add(operation)
        members = list(getattr(operation, "members", {}).values())
        if mark == "remove":
            work += [("reset", operation), *(("remove", member) for member in members)]
            # What another generator added cannot outlive an operation that it refers to.
            work += [
                ("reset", agenda.operations[each.generated_by])
                for each in dependents[operation]
                if each.generated_by is not None
            ]
        elif mark == "reset":
            work += [("repeat", operation), *(("reset", each) for each in (*members, *dependents[operation]))]
            work += [("remove", each) for each in generated[operation.number]]
        else:
            work += [("reset", each) for each in members if each.run_on != "success"]
            work += [("repeat", each) for each in members if each.state not in DONE]
            work += [("reset", each) for each in dependents[operation] if operation.state in DONE or each.state in DONE]
            # What was generated inside a group cannot wait for an operation outside it, so it is generated anew.
            work += [("reset", each) for each in inner_generators[operation]]
            if operation.number != ROOT:
                work.append(("repeat", operation.scope))
    return Changes(sorted(marked["repeat"], key=lambda each: each.number), marked["reset"], marked["remove"])


def _needed_outside(generated: Operation) -> Iterator[Operation]:
    """Those beyond its group that it refers to. They had ended when it was added, so no plan's `needs` has them."""
    scope = generated.scope
    names = set() if scope.number == ROOT else _named_by(generated.plan).difference(generated.plan.needs)
    while names and scope.number != ROOT:
        scope = scope.scope
        found = {name for name in names if name in scope.members}
        yield from (scope.members[name] for name in found)
        names -= found


def _named_by(plan: OperationPlan) -> set[str]:
    """The operations that it or its members refer to, but for those members."""
    params = plan.params
    values = [None if plan.is_literal else plan.payload, params.for_each, params.when, params.profile]
    parts = (reference.name.rpartition(".") for _, reference in references_in(values))
    inner = {name for member in plan.members for name in _named_by(member)} - {member.name for member in plan.members}
    return {*params.depends_on, *(name for name, _, field in parts if field in ("out", "error")), *inner}


def clear(operation: Operation, is_reset: bool) -> None:
    """Make it wait again, in the agenda's new run. Its attempts stay on record."""
    if operation.state == "succeeded" and operation.attempt:
        operation.remember("succeeded", operation.completed_ms)
    for name in _CLEARED:
        setattr(operation, name, getattr(_BLANK, name))
    operation.run = operation.agenda.run
    if is_reset:
        operation.generation = operation.run
