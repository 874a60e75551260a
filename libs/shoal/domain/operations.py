"""Reading and checking a list of operations."""

import re
from collections.abc import Callable, Collection, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any

from msgspec import UNSET, Struct

from shoal.domain.built_ins import REQUIRED_FIELDS, SCHEDULER_TYPES, wake_time_ms
from shoal.domain.conditions import condition_problems
from shoal.domain.params import OPERATION_PARAMS, OperationParams, Wanted, probably_meant, read_params
from shoal.domain.problems import MOST_PROBLEMS, Refusal, child_path, did_you_mean, json_path
from shoal.domain.references import Path, Reference, marked_strings, parts_of, references_in
from shoal.domain.settings import Limits
from shoal.domain.values import Json, dump, preview, size_bytes
from shoal.messages.base import Problem

LONGEST_NAME = 256
OWN_NAMES = ("pop.agendaId", "pop.operationName")
_FIELDS = ("name", "type", "payload", "params", "id", "operations")
_SECRET = re.compile(r"@<secret\.([A-Za-z0-9_][A-Za-z0-9_.-]{0,199})>")
_DOTTED = re.compile(r"(.+?)\.out\.(.+)")
_PLAIN = OperationParams()
_SUGGESTIONS = 10
"""Finding a near miss is slow, so only this many problems get one."""


class OperationPlan(Struct, gc=False):
    """An operation as its author wrote it."""

    name: str
    type: str
    id: str
    payload: Json
    params: OperationParams
    is_literal: bool
    """The payload needs no resolving."""
    needs: tuple[str, ...] = ()
    """The siblings that it, or any of its members, waits for."""
    members: tuple["OperationPlan", ...] = ()
    asks_each_item: bool = False
    """Its `when` refers to its own forEach's item."""

    @property
    def runs_last(self) -> bool:
        """It has a `runOn` and names no sibling, so it is about all of them."""
        return self.params.run_on != "success" and not self.needs


class Names:
    """What one list of operations can refer to."""

    def __init__(self, operations: Collection[Any], outer: "Names | None", items: frozenset[str]) -> None:
        self.operations, self.outer, self.items = operations, outer, items
        self.needed: dict[str, None] = {}
        """The siblings that the operation being read has referred to so far."""

    def need(self, name: str) -> bool:
        if name in self.operations:
            self.needed[name] = None
            return True
        return self.outer is not None and self.outer.need(name)

    def all_operations(self) -> list[str]:
        return [*self.operations, *(self.outer.all_operations() if self.outer else ())]


class OperationReader:
    """Collects every problem rather than stopping at the first."""

    def __init__(self, limits: Limits, unknown_name_advice: str = "") -> None:
        self.problems: list[Problem] = []
        self.warnings: list[Problem] = []
        self._limits, self._unknown_name_advice, self._count = limits, unknown_name_advice, 0

    def read(
        self, operations: Json, path: str, outer: Names | None, items: frozenset[str], beside: bool = False
    ) -> tuple[OperationPlan, ...]:
        """With `beside`, they join the operations in `outer` instead of being a group inside it."""
        if type(operations) is not list or not operations:
            self._refuse(path, "must be a list of at least one operation")
            return ()
        self._count += len(operations)
        if self._count > self._limits.operations:
            limit = self._limits.operations
            raise Refusal.of(422, f"an agenda may have at most {limit} operations (limits.operations)", path)
        places = self._places(operations, path)
        names = Names(places, outer, items)
        plans, refers_forward = [], False
        for index, operation in enumerate(operations):
            if type(operation) is dict:
                plans.append(plan := self._operation(operation, f"{path}[{index}]", names))
                for name in plan.needs:
                    refers_forward |= places[name] >= index
                if beside and outer:
                    plan.needs, outer.needed = (*plan.needs, *outer.needed), {}
        if refers_forward or any(plan.params.run_on != "success" for plan in plans):
            self._check_order(plans, places, path)
        return tuple(plans)

    def text(self, fields: dict[str, Json], key: str, path: str, longest: int, required: bool = False) -> str:
        """A field that names something. A number, as YAML makes of `id: 7`, is taken as its text."""
        value = fields.get(key)
        if type(value) is str and len(value) <= longest and "\0" not in value and (value.strip() or not required):
            return value
        if type(value) is int and not required and abs(value) < 10**30:
            return str(value)
        if value is not None or required:
            blank = value is None or (type(value) is str and not value.strip())
            wanted = f"must be a string of at most {longest} characters, none of them NUL"
            if type(value) in (int, float, bool):
                wanted = f"must be a string, not {preview(value, 60)}"
            self._refuse(f"{path}.{key}", "is required" if blank else wanted)
        return ""

    def _places(self, operations: list[Json], path: str) -> dict[str, int]:
        places: dict[str, int] = {}
        folded: dict[str, int] = {}
        for index, operation in enumerate(operations):
            if type(operation) is not dict:
                self._refuse(f"{path}[{index}]", "must be an object with a name and a type")
            elif type(name := operation.get("name")) is str:
                places[name] = index
                if (first := folded.setdefault(name.lower(), index)) != index:
                    clash = f"{name[:100]!r} is already the name of {path}[{first}] (case is ignored)"
                    self._refuse(f"{path}[{index}].name", clash)
        return places

    def _operation(self, fields: dict[str, Json], path: str, names: Names) -> OperationPlan:
        name = self.text(fields, "name", path, LONGEST_NAME, required=True)
        kind = self.text(fields, "type", path, LONGEST_NAME, required=True)
        own_id = self.text(fields, "id", path, 1024) if "id" in fields else ""
        payload = fields.get("payload")
        plan = OperationPlan(name, kind, own_id, {} if payload is None else payload, _PLAIN, True)
        names.needed, items = {}, names.items
        if fields.get("params") is not None:
            items = self._params(plan, fields["params"], f"{path}.params", names)
        for key in fields:
            if key not in _FIELDS:
                self._stray_field(key, path)
        if kind == "group":
            self._members(plan, fields, path, names, items)
        else:
            self._payload(plan, f"{path}.payload", names, items)
            if fields.get("operations") is not None:
                self._refuse(f"{path}.operations", "only an operation of type 'group' holds operations")
        plan.needs = tuple(names.needed)
        return plan

    def _params(self, plan: OperationPlan, fields: Json, path: str, names: Names) -> frozenset[str]:
        """Gives the item names that the operation's payload or members can use."""
        params = plan.params = OperationParams(
            **read_params(fields, OPERATION_PARAMS, path, self.problems, self.warnings)
        )
        for name in params.depends_on:
            if not names.need(name):
                advice = self._suggest(name, names.all_operations)
                self._refuse(f"{path}.dependsOn", f"there is no operation named {name[:100]!r}{advice}")
        if type(params.for_each) is list and len(params.for_each) >= (most := self._limits.operations):
            self._refuse(f"{path}.forEach", f"would give the agenda over {most} operations (limits.operations)")
        self._references(params.for_each, f"{path}.forEach", names, names.items)
        own = frozenset(() if params.for_each is None else (params.item_name, "index"))
        if params.when is not UNSET:
            self.problems += condition_problems(params.when, f"{path}.when")
            self._references(params.when, f"{path}.when", names, names.items | own)
            plan.asks_each_item = any(reference.name in own for _, reference in references_in(params.when))
        self._references(params.profile, f"{path}.profile", names, names.items | own)
        return names.items | own

    def _members(
        self, plan: OperationPlan, fields: dict[str, Json], path: str, names: Names, items: frozenset[str]
    ) -> None:
        if "operations" not in fields and type(plan.payload) is dict and "operations" in plan.payload:
            fields, path = plan.payload, f"{path}.payload"
        plan.payload, plan.members = {}, self.read(fields.get("operations"), f"{path}.operations", names, items)

    def _payload(self, plan: OperationPlan, path: str, names: Names, items: frozenset[str]) -> None:
        takes_secrets = plan.type not in SCHEDULER_TYPES
        plan.is_literal = not self._references(plan.payload, path, names, items, takes_secrets)
        if plan.is_literal and size_bytes(dump(plan.payload)) > self._limits.payload_bytes:
            self._refuse(path, f"is larger than {self._limits.payload_bytes} bytes (limits.payload_bytes)")
        if (field := REQUIRED_FIELDS.get(plan.type)) and type(plan.payload) is dict and plan.payload.get(field) is None:
            self._refuse(f"{path}.{field}", f"is required for an operation of type {plan.type!r}")
        if plan.is_literal and plan.type == "sleep":
            try:
                wake_time_ms(plan.payload, 0)
            except Wanted as wanted:
                self._refuse(path, f"a sleep needs {wanted}")

    def _references(
        self, value: Json, path: str, names: Names, items: frozenset[str], takes_secrets: bool = False
    ) -> bool:
        """Says whether the value has anything to resolve."""
        marked = marked_strings(value)
        for steps, text in marked:
            for part in parts_of(text):
                if type(part) is Reference:
                    operation, _, field = part.name.rpartition(".")
                    if not (field in ("out", "error") and names.need(operation)):
                        self._other_reference(part, path, steps, names, items, takes_secrets)
        return bool(marked)

    def _other_reference(
        self, reference: Reference, path: str, steps: Path, names: Names, items: frozenset[str], takes_secrets: bool
    ) -> None:
        if reference.name in items or reference.name in OWN_NAMES:
            return
        if secret_name(reference):
            if takes_secrets:
                return
            complaint = "is filled in by a runner, so it can only be in the payload of an operation that has one"
        elif (dotted := _DOTTED.fullmatch(reference.name[:300])) and names.need(dotted[1]):
            complaint = f"needs a pointer; write @<{dotted[1]}.out::/{dotted[2].replace('.', '/')}>"
        else:

            def known() -> list[str]:
                field = "error" if reference.name.endswith(".error") else "out"
                return [*sorted(items), *OWN_NAMES, *(f"{name}.{field}" for name in names.all_operations())]

            name = reference.name
            advice = self._suggest(name if "." in name else f"{name}.out", known) or "; write @@< for a literal @<"
            complaint = f"names nothing in this agenda{advice}"
        self._refuse(json_path(path, steps), f"@<{reference.name[:100]}> {complaint}")

    def _stray_field(self, key: str, path: str) -> None:
        if key in OPERATION_PARAMS:  # dropping it, as POP would, could run the operation too early
            self._refuse(child_path(path, key), "belongs in the operation's params")
        elif meant := probably_meant(key[:100], _FIELDS):
            self.warnings.append(Problem(child_path(path, key), f"is ignored; did you mean {meant!r}?"))

    def _check_order(self, plans: Sequence[OperationPlan], places: dict[str, int], path: str) -> None:
        ordinary = [plan.name for plan in plans if plan.params.run_on == "success"]
        all_ordinary = "\0"  # stands between them and those that run last, and can be nobody's name
        graph = {plan.name: [all_ordinary] if plan.runs_last else list(plan.needs) for plan in plans}
        try:
            TopologicalSorter(graph | {all_ordinary: ordinary}).prepare()
        except CycleError as error:
            cycle = [name for name in reversed(error.args[1][1:]) if name != all_ordinary]
            chain = " → ".join([*cycle[:20], cycle[0] if len(cycle) <= 20 else "…"])
            why = "; one with a runOn that names no other waits for all" if all_ordinary in error.args[1] else ""
            self._refuse(f"{path}[{places.get(cycle[0], 0)}]", f"these wait for each other in a cycle: {chain}{why}")

    def _suggest(self, word: str, known: Callable[[], list[str]]) -> str:
        return (did_you_mean(word, known()) if len(self.problems) < _SUGGESTIONS else "") + self._unknown_name_advice

    def _refuse(self, path: str, text: str) -> None:
        self.problems.append(Problem(path, text))
        if len(self.problems) >= MOST_PROBLEMS:
            raise Refusal(422, self.problems)


def secret_name(reference: Reference) -> str:
    """The NAME of `@<secret.NAME>`, if it is one."""
    named = _SECRET.fullmatch(reference.text)
    return named[1] if named else ""
