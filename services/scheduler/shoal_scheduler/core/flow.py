"""An agenda's way through its graph: what becomes ready, what starts, and what an ending means for the rest."""

from collections.abc import Iterable
from heapq import heappop, heappush

from msgspec import UNSET

from shoal.domain.operations import OperationPlan
from shoal.domain.references import Unresolvable
from shoal_scheduler.core.book import attach
from shoal_scheduler.core.model import DONE, FINAL, LONGEST_TEXT, ROOT, Agenda, Operation, State, Stop, Tally
from shoal_scheduler.core.part import Part
from shoal_scheduler.core.resolving import NoOutput, Resolver, shown_output_of
from shoal_scheduler.core.telling import LONGEST_SHOWN_INPUT

SLICE = 100
"""How many operations one step may start or sweep. Other agendas get a turn before the next slice."""
BYTES_LIKE_AN_OPERATION = 4096
"""Resolving this much counts against a slice as one more operation."""
LONGEST_CAUSE = 200
"""Of a halt, which is repeated on every operation that it reaches."""


class Flow(Part):
    def restore(self) -> None:
        self.stirred: dict[Agenda, None] = {}
        """Those that may be able to advance once the present step is done."""
        self._left = 0
        """Of the present slice."""

    def revive(self, agenda: Agenda) -> None:
        """Work out again what is not stored."""
        for operation in (agenda.root, *agenda.operations.values()):
            if operation.state == "ready":
                heappush(agenda.ready, operation.number)
            elif operation.state == "open":
                operation.tally = Tally()
                self._count(operation, (each for each in operation.members.values() if each.is_counted))
                self._offer_items(operation)
                if operation.sweep_from >= 0:
                    agenda.sweeping.add(operation.number)
        if agenda.advance_ms:
            self.context.timers.set(("advance", agenda.progress_id), agenda.advance_ms)

    def advance(self, agenda: Agenda) -> None:
        """Do a slice of what there is to do, and end the agenda if nothing is left."""
        if not agenda.advance_ms and not self._do_slice(agenda):
            self._come_back_to(agenda)
        self.stirred.pop(agenda, None)
        if agenda.shelved != (bool(agenda.sweeping) or (agenda.state == "paused" and agenda.revisit_from >= 0)):
            self.scheduler.dispatch.shelve(agenda, not agenda.shelved)
        if agenda.root.tally.open == 0 and self.book.pack_some(agenda):
            self._come_back_to(agenda)
        elif agenda.root.tally.open == 0:
            self.scheduler.agendas.end(agenda)
        elif agenda.root.lease and agenda.busy == 0 and not self._can_start(agenda):
            self.scheduler.leases.release(agenda.root)

    def _come_back_to(self, agenda: Agenda) -> None:
        agenda.advance_ms = self.context.now_ms
        self.context.timers.set(("advance", agenda.progress_id), agenda.advance_ms)
        self.book.save(agenda.root)

    def next_slice(self, agenda: Agenda) -> None:
        agenda.advance_ms = 0
        self.book.save(agenda.root)
        self.stirred[agenda] = None

    def open_group(self, group: Operation) -> None:
        for plan in group.plan.members:
            if plan.name not in group.members:
                self.book.changed(self.add_member(group, plan, plan.name))
        self._open(group)
        self.link(group, list(group.members.values()))
        self._close_if_drained(group)

    def add_member(self, scope: Operation, plan: OperationPlan, place: str | int) -> Operation:
        agenda = scope.agenda
        name = f"{scope.name}[{place}]" if type(place) is int else f"{scope.name}/{place}" if scope.name else plan.name
        member = Operation(agenda.progress_id, agenda.next_number, scope.number, name, plan.type, place)
        member.run, member.generation = agenda.run, scope.generation
        agenda.next_number += 1
        self.book.save(agenda.root)
        attach(member, scope, plan)
        return member

    def link(self, scope: Operation, members: list[Operation]) -> None:
        """Take new members into an open group, and release those that wait for nothing."""
        self._count(scope, members)
        for member in members:
            if member.state != "pending":
                continue
            if not (scope.tally.open_ordinary if member.plan.runs_last else member.blockers):
                self.make_ready(member)

    def make_ready(self, operation: Operation) -> None:
        agenda = operation.agenda
        operation.state, operation.ready_ms = "ready", operation.ready_ms or self.context.now_ms
        heappush(agenda.ready, operation.number)
        self.stirred[agenda] = None
        if agenda.state == "paused" or agenda.plan.params.maximum_parallel:
            is_paused = agenda.state == "paused"
            operation.text = "the agenda is paused" if is_paused else "waiting its turn under maximumParallel"
            self.book.changed(operation)
        else:
            self.book.save(operation)

    def conclude(self, operation: Operation, state: State, text: str = "") -> None:
        """Record that an operation is over, and release whatever it was the last to block."""
        scope, tally = operation.scope, operation.scope.tally
        operation.state, operation.text, operation.percent = state, text[:LONGEST_TEXT], 0.0
        operation.completed_ms = 0 if state == "abandoned" else self.context.now_ms
        if len(operation.input_json) > LONGEST_SHOWN_INPUT:
            _forget_input(operation)
        self.book.changed(operation)
        self.stirred[operation.agenda] = None
        if state == "failed":
            tally.failed += 1
            if tally.failed == self._tolerance(scope) + 1:
                scope.text = operation.text if operation.halted else f"{operation.name} failed: {operation.text}"
                self.halt(scope, scope.text)
        elif state not in DONE:
            tally.cut_short += 1
        tally.open -= 1
        for dependent in operation.dependents:
            dependent.blockers -= 1
            if dependent.blockers == 0 and dependent.state == "pending":
                self.make_ready(dependent)
        if operation.run_on == "success":
            tally.open_ordinary -= 1
            if tally.open_ordinary == 0 and tally.open:
                for member in scope.members.values():
                    if member.state == "pending" and member.plan.runs_last:
                        self.make_ready(member)
        if scope.number != ROOT:
            self._note_progress(scope)
            self._close_if_drained(scope)

    def halt(self, scope: Operation, why: str, stop: Stop = "") -> None:
        """Let nothing new start in a scope, but for clean-up. With `stop`, also stop what has begun."""
        if stop or not scope.stopping:
            scope.halted, scope.stopping = why[:LONGEST_CAUSE], stop
        scope.sweep_from = 0
        scope.agenda.sweeping.add(scope.number)
        self.book.save(scope)
        self.stirred[scope.agenda] = None
        self._offer_items(scope)
        self._close_if_drained(scope)

    def reserve(self, agenda: Agenda, more: int) -> None:
        """Count operations against the limit as soon as it is known that they will exist."""
        most = self.scheduler.limits.operations
        if agenda.size + more > most:
            raise Unresolvable(f"{more} more would give the agenda over {most} operations (limits.operations)")
        agenda.size += more
        self.book.save(agenda.root)

    def _do_slice(self, agenda: Agenda) -> bool:
        """Says whether that was all that can be done now."""
        self._left = SLICE
        while self._left > 0:
            if agenda.sweeping:
                self._left -= self.scheduler.sweeps.cut_next(agenda, self._left)
            elif self._can_start(agenda) and self.scheduler.leases.admit(agenda):
                self._left -= 1
                if agenda.ready:
                    self._start(agenda.operations[heappop(agenda.ready)])
                else:  # the innermost, so that groups finish early
                    self._start_item(agenda.operations[max(agenda.expanding)])
            elif agenda.revisit_from >= 0:
                self._left -= self.scheduler.sweeps.revisit_next(agenda, self._left)
            else:
                return True
        return False

    def _can_start(self, agenda: Agenda) -> bool:
        while agenda.ready and agenda.operations[agenda.ready[0]].state != "ready":
            heappop(agenda.ready)
        if not (agenda.ready or agenda.expanding) or agenda.state == "paused":
            return False
        most = agenda.plan.params.maximum_parallel
        # Large payloads are made as runners get through them, so that a long queue of them does not fill memory.
        return (most is None or agenda.under_way < most) and 4 * agenda.busy_bytes < self.scheduler.limits.agenda_bytes

    def _start(self, operation: Operation) -> None:
        operation.text = ""
        if operation.input_json:  # it has begun before
            return self.scheduler.attempts.begin(operation)
        resolver = Resolver(operation, self.scheduler.limits)
        try:
            if reason := self._reason_to_skip(operation, resolver):
                return self.conclude(operation, "skipped", reason)
            if operation.is_for_each:
                return self._open_for_each(operation, resolver)
            if operation.type == "group":
                new = [each for each in operation.plan.members if each.name not in operation.members]
                self.reserve(operation.agenda, len(new))
                return self.open_group(operation)
            resolver.prepare_input()
        except NoOutput as reason:
            return self.conclude(operation, "skipped", str(reason))
        except Unresolvable as error:
            return self.conclude(operation, "failed", str(error))
        finally:
            self._left -= resolver.read_bytes // BYTES_LIKE_AN_OPERATION
        return self.scheduler.attempts.begin(operation)

    def _reason_to_skip(self, operation: Operation, resolver: Resolver) -> str:
        plan, scope = operation.plan, operation.scope
        if plan.params.run_on == "failure" and not operation.is_item:
            ordinary = (each for each in scope.members.values() if each.run_on == "success")
            if all(each.state in DONE for each in [scope.members[name] for name in plan.needs] or ordinary):
                return "nothing failed"
        is_asked = plan.params.when is not UNSET and operation.is_item == plan.asks_each_item
        if is_asked and not resolver.condition_holds():
            return "its condition is false"
        return ""

    def _open_for_each(self, operation: Operation, resolver: Resolver) -> None:
        operation.item_values = resolver.items()
        count = len(operation.item_values[0])
        self.reserve(operation.agenda, count - len(operation.members))
        for item in [item for item in operation.members.values() if int(item.place) >= count]:
            self.book.remove(item)
        operation.items = count
        self._open(operation)
        self._offer_items(operation)
        self._close_if_drained(operation)

    def _start_item(self, for_each: Operation) -> None:
        index = for_each.next_item
        for_each.next_item += 1
        self.book.save(for_each)
        item = for_each.members.get(index) or self.add_member(for_each, for_each.plan, index)
        self._count(for_each, [item])
        self._offer_items(for_each)
        if item.state in FINAL:  # kept from an earlier run
            self._note_progress(for_each)
            self._close_if_drained(for_each)
        else:
            item.ready_ms = self.context.now_ms
            self._start(item)

    def _open(self, scope: Operation) -> None:
        scope.state, scope.started_ms, scope.tally = "open", self.context.now_ms, Tally()
        self.book.changed(scope)
        self.stirred[scope.agenda] = None

    def _count(self, scope: Operation, members: Iterable[Operation]) -> None:
        tally = scope.tally
        for member in members:
            if member.state in FINAL:
                tally.failed += member.state == "failed"
                tally.cut_short += member.state in ("cancelled", "abandoned")
                continue
            tally.open += 1
            tally.open_ordinary += member.run_on == "success"
            member.blockers = 0
            for name in () if member.is_item else member.plan.needs:
                if (needed := scope.members[name]).state not in FINAL:
                    needed.dependents.append(member)
                    member.blockers += 1

    def _offer_items(self, scope: Operation) -> None:
        most = scope.plan.params.maximum_parallel
        if scope.next_item < scope.items and not scope.halted and (most is None or scope.tally.open < most):
            scope.agenda.expanding.add(scope.number)
        else:
            scope.agenda.expanding.discard(scope.number)

    def _note_progress(self, scope: Operation) -> None:
        if scope.items >= 0:
            scope.items_done = scope.next_item - scope.tally.open - scope.tally.cut_short
            scope.percent = 100 * scope.items_done / scope.items
            self._offer_items(scope)
        else:
            scope.percent = 100 - 100 * scope.tally.open / len(scope.members)
        self.book.changed(scope)

    def _close_if_drained(self, scope: Operation) -> None:
        """The root is left to `advance`, which ends the agenda."""
        tally, has_more = scope.tally, scope.next_item < scope.items
        if scope.number == ROOT or scope.state != "open" or tally.open or (has_more and not scope.halted):
            return
        scope.sweep_from = -1
        scope.agenda.sweeping.discard(scope.number)
        if tally.failed > self._tolerance(scope):
            self.conclude(scope, "failed", scope.text)
        elif tally.cut_short or has_more:
            self.conclude(scope, "cancelled" if scope.stopping else "abandoned", "not all of it ran")
        else:
            scope.output_json = shown_output_of(scope, self.scheduler.limits.payload_bytes)
            scope.agenda.held_bytes += len(scope.output_json)
            self.conclude(scope, "succeeded", f"{tally.failed} of {scope.items} items failed" if tally.failed else "")

    def _tolerance(self, scope: Operation) -> int:
        return scope.plan.params.maximum_failures if scope.items >= 0 else 0


def _forget_input(operation: Operation) -> None:
    """It has ended, and its payload is too long to be shown."""
    operation.agenda.held_bytes -= len(operation.input_json)
    operation.input_json, operation.secrets, operation.secret_slots = "", (), ()
    if len(operation.shown_input_json or "") > LONGEST_SHOWN_INPUT:
        operation.shown_input_json = None
