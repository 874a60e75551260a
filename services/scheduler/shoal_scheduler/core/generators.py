"""Operations that add operations to their running agenda."""

from collections.abc import Collection, Iterator

from shoal.domain.built_ins import UPDATE_TYPES
from shoal.domain.conditions import as_flag
from shoal.domain.operations import Names, OperationPlan, OperationReader
from shoal.domain.params import Generator
from shoal.domain.problems import Refusal
from shoal.domain.references import NothingThere, Unresolvable, follow
from shoal.domain.secrets import hidden_in, redact
from shoal.domain.values import Json, dump, load, opening, preview
from shoal.messages.base import Problem
from shoal_scheduler.core.model import FINAL, ROOT, Operation
from shoal_scheduler.core.part import Part
from shoal_scheduler.core.telling import shown_definition

DEEPEST_SCOPE = 50
LONGEST_ADDED_PARAMS = 64 << 10
"""They are in each of the agenda's events."""
_WHOLE_UPDATE = Generator(("operations",), ("params",))


class Generators(Part):
    def add_from(self, generator: Operation, output: Json, secrets: dict[str, None]) -> None:
        """Add what the output lists, or raise and add nothing."""
        if (pointers := _pointers(generator)) is None:
            return
        operations, params = _at(output, pointers.operations), _at(output, pointers.params)
        if type(operations) is not list or type(params or {}) is not dict:
            wanted = f"a list of operations at /{'/'.join(pointers.operations)}"
            wanted = "its params to be an object" if type(operations) is list else wanted
            met = preview(redact(opening(output), secrets))
            raise Unresolvable(f"a generator needs {wanted}, but its output is {met}")
        agenda = generator.agenda
        merged = dump(load(agenda.added_params_json or "{}") | redact(params, secrets)) if params else ""
        if len(merged) > LONGEST_ADDED_PARAMS:
            raise Unresolvable(f"the params added to an agenda may come to at most {LONGEST_ADDED_PARAMS} bytes")
        if operations:
            self._add(generator, operations, secrets)
        if merged and merged != agenda.added_params_json:
            agenda.added_params_json = merged
            self.book.agenda_changed(agenda)

    def _add(self, generator: Operation, operations: list[Json], secrets: dict[str, None]) -> None:
        flow, author = self.scheduler.flow, generator.scope if generator.is_item else generator
        scope = author.scope
        plans = self._read(operations, scope)
        flow.reserve(scope.agenda, len(plans))
        members = [flow.add_member(scope, plan, plan.name) for plan in plans]
        for member, source in zip(members, operations, strict=True):
            shown = shown_definition(source, secrets)
            member.generated_by, member.generation = generator.number, generator.generation
            member.generated_json, member.shown_source_json = dump(member.plan), dump(shown)
            member.source_secrets = dict.fromkeys(hidden_in(source, shown)) or None
            scope.folded_names.add(member.plan.name.lower())
            self.book.changed(member)
        flow.link(scope, members)
        if scope.halted and author.run_on == "success":
            for member in members:
                self.scheduler.sweeps.cut_short(member)

    def _read(self, operations: list[Json], scope: Operation) -> tuple[OperationPlan, ...]:
        """Check them like a submission, as new members of the scope."""
        enclosing = list(_outward(scope))
        if len(enclosing) > DEEPEST_SCOPE:
            raise Unresolvable(f"a generator may be at most {DEEPEST_SCOPE} groups and items deep")
        advice = "; an operation outside the group counts only once it has ended" if scope.number != ROOT else ""
        reader = OperationReader(self.scheduler.limits, advice)
        items = frozenset(name for each in enclosing if each.is_item for name in ("index", each.plan.params.item_name))
        siblings = Names(scope.members, Names(_Ended(enclosing[1:]), None, items), items)
        plans = reader.read(operations, "$.operations", siblings, items, beside=True)
        if not hasattr(scope, "folded_names"):
            scope.folded_names = {str(name).lower() for name in scope.members}
        for index, plan in enumerate(plans):
            path = f"$.operations[{index}]"
            if plan.name.lower() in scope.folded_names or any(plan.name in outer.members for outer in enclosing):
                reader.problems.append(Problem(f"{path}.name", f"{plan.name!r} is already in the agenda"))
            for needed in filter(None, map(scope.members.get, plan.needs)):
                if needed.run_on != "success" and needed.state in ("pending", "ready"):
                    cycle = (
                        f"waits for {needed.place!r}, which has a runOn and has not started: that could make a cycle"
                    )
                    reader.problems.append(Problem(path, cycle))
        if reader.problems:
            raise Refusal(422, reader.problems)
        return plans


class _Ended(Collection[str]):
    """The names of these scopes' operations that have ended. To list them would cost each generator a pass."""

    def __init__(self, scopes: list[Operation]) -> None:
        self._groups = [scope.members for scope in scopes if scope.items < 0]

    def __contains__(self, name: object) -> bool:
        nearest = next((group[name] for group in self._groups if isinstance(name, str) and name in group), None)
        return nearest is not None and nearest.state in FINAL

    def __iter__(self) -> Iterator[str]:
        return (str(name) for group in self._groups for name in group if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)


def _pointers(operation: Operation) -> Generator | None:
    if operation.plan.params.generator or operation.type not in UPDATE_TYPES:
        return operation.plan.params.generator
    return None if as_flag(load(operation.input_json).get("logOnly")) else _WHOLE_UPDATE


def _at(output: Json, pointer: tuple[str, ...] | None) -> Json:
    try:
        return None if pointer is None else follow(output, pointer)
    except NothingThere:
        return None


def _outward(scope: Operation) -> Iterator[Operation]:
    while scope.number != ROOT:
        yield scope
        scope = scope.scope
    yield scope
