"""Carrying a failure, a cancel or a pause to each of an agenda's operations, a slice at a time.

Until a sweep has reached them all, `Flow.advance` starts nothing and keeps the agenda's queued work from runners.
"""

from itertools import islice

from shoal_scheduler.core.model import FINAL, ROOT, Agenda, Operation
from shoal_scheduler.core.part import Part


class Sweeps(Part):
    def cut_next(self, agenda: Agenda, at_most: int) -> int:
        """Cut short more members of a halted scope. Gives how many it looked at."""
        number = max(agenda.sweeping)  # the innermost, so that few are ever part-way
        scope = agenda.root if number == ROOT else agenda.operations[number]
        members = list(islice(scope.members.values(), scope.sweep_from, scope.sweep_from + at_most))
        scope.sweep_from += len(members)
        if scope.sweep_from == len(scope.members):
            scope.sweep_from = -1
            agenda.sweeping.remove(number)
        self.book.save(scope)
        for member in members:
            self.cut_short(member)
        return len(members)

    def cut_short(self, member: Operation) -> None:
        """Do to a member what its scope's halt means for it."""
        flow, why, stop = self.scheduler.flow, member.scope.halted, member.scope.stopping
        is_clean_up = member.run_on == "always" or (member.run_on == "failure" and not stop)
        if is_clean_up or member.state in FINAL or not member.is_counted:
            return
        if member.state == "open":
            flow.halt(member, why, stop)
        elif member.run_on == "failure" and member.state in ("pending", "ready") and not member.attempt:
            flow.conclude(member, "skipped", f"not needed: {why}")
        else:
            self.scheduler.attempts.cut_short(member, why, stop)

    def revisit(self, agenda: Agenda) -> None:
        """What its waiting operations wait for has changed: it was paused, or a type's runners came or went."""
        agenda.revisit_from = 0
        self.book.save(agenda.root)
        self.scheduler.flow.stirred[agenda] = None

    def revisit_next(self, agenda: Agenda, at_most: int) -> int:
        """Gives how many it looked at."""
        numbers = range(agenda.revisit_from, agenda.next_number)[:at_most]
        agenda.revisit_from = numbers.stop if numbers.stop < agenda.next_number else -1
        self.book.save(agenda.root)
        for operation in filter(None, map(agenda.operations.get, numbers)):
            if agenda.state == "paused":
                self.scheduler.attempts.hold(operation)
            if operation.state == "queued":
                self.scheduler.dispatch.explain(operation)
        return len(numbers)
