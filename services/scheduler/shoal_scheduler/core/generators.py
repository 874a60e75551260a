"""Operations that add operations to their running agenda."""

from collections.abc import Iterator

from shoal.domain.built_ins import UPDATE_TYPES
from shoal.domain.conditions import as_flag
from shoal.domain.operations import Names, OperationReader
from shoal.domain.params import Generator
from shoal.domain.problems import Refusal
from shoal.domain.references import NothingThere, Unresolvable, follow
from shoal.domain.secrets import redact
from shoal.domain.values import Json, dump, load, preview
from shoal.messages.base import Problem
from shoal_scheduler.core.model import FINAL, ROOT, Agenda, Definition, Operation
from shoal_scheduler.core.part import Part
from shoal_scheduler.core.telling import shown_definition

DEEPEST_SCOPE = 50
_WHOLE_UPDATE = Generator(("operations",), ("params",))


class Generators(Part):
    def add_from(self, generator: Operation, output: Json, secrets: dict[str, None]) -> None:
        """Add what the output lists, or raise and add nothing."""
        pointers = generator.plan.params.generator
        if (
            pointers is None
            and generator.type in UPDATE_TYPES
            and not as_flag(load(generator.input_json).get("logOnly"))
        ):
            pointers = _WHOLE_UPDATE
        if pointers is None:
            return
        operations, params = _at(output, pointers.operations), _at(output, pointers.params)
        if type(operations) is not list or type(params or {}) is not dict:
            wanted = (
                f"a list of operations at /{'/'.join(pointers.operations)}"
                if type(operations) is not list
                else "its params to be an object"
            )
            raise Unresolvable(f"a generator needs {wanted}, but its output is {preview(redact(output, secrets))}")
        agenda = generator.agenda
        merged = dump(load(agenda.added_params_json or "{}") | redact(params, secrets)) if params else ""
        if len(merged) > self.scheduler.limits.payload_bytes:
            raise Unresolvable(
                f"the added params pass {self.scheduler.limits.payload_bytes} bytes (limits.payload_bytes)"
            )
        if operations:
            self._add(generator, operations, secrets)
        if merged:
            agenda.added_params_json = merged
            self.book.agenda_changed(agenda)

    def _add(self, generator: Operation, operations: list[Json], secrets: dict[str, None]) -> None:
        flow, scope = self.scheduler.flow, generator.scope.scope if generator.is_item else generator.scope
        enclosing = list(_outward(scope))
        if len(enclosing) > DEEPEST_SCOPE:
            raise Unresolvable(f"a generator may be at most {DEEPEST_SCOPE} groups and items deep")
        reader = OperationReader(self.scheduler.limits)
        items = frozenset(name for each in enclosing if each.is_item for name in ("index", each.plan.params.item_name))
        ended_outside = {
            str(each.place)
            for outer in enclosing[1:]
            if outer.items < 0
            for each in outer.members.values()
            if each.state in FINAL
        }
        siblings = Names(scope.members, Names(ended_outside, None, items), items)
        plans = reader.read(operations, "$.operations", siblings, items, beside=True)
        if not hasattr(scope, "folded_names"):
            scope.folded_names = {str(name).lower() for name in scope.members}
        for index, plan in enumerate(plans):
            if plan.name.lower() in scope.folded_names or any(plan.name in outer.members for outer in enclosing):
                reader.problems.append(
                    Problem(f"$.operations[{index}].name", f"{plan.name!r} is already in the agenda")
                )
            for name in plan.needs:
                needed = scope.members.get(name)
                if needed and needed.run_on != "success" and needed.state in ("pending", "ready"):
                    cycle = f"waits for {name!r}, which has a runOn and has not started: that could make a cycle"
                    reader.problems.append(Problem(f"$.operations[{index}]", cycle))
        if reader.problems:
            raise Refusal(422, reader.problems)
        flow.reserve(scope.agenda, len(plans))
        self._learn_secrets(scope.agenda, secrets)
        members = [flow.add_member(scope, plan, plan.name) for plan in plans]
        for member, source in zip(members, operations, strict=True):
            member.generated_by, member.generated_json = generator.number, dump(member.plan)
            member.generation = generator.generation
            member.shown_source_json = dump(shown_definition(source, secrets))
            scope.folded_names.add(member.plan.name.lower())
            self.book.changed(member)
        flow.link(scope, members)
        if scope.halted and generator.run_on == "success":
            flow.halt(scope, scope.text or "the agenda is ending", scope.stopping)

    def _learn_secrets(self, agenda: Agenda, secrets: dict[str, None]) -> None:
        """They are now part of what the agenda says, as if it had been submitted so."""
        if secrets.keys() - agenda.secrets.keys():
            agenda.secrets |= secrets
            agenda.definition = Definition(
                agenda.definition.accepted, agenda.definition.agenda_json, tuple(agenda.secrets)
            )
            self.book.open(agenda)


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
