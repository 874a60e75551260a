"""Asking for slots and giving them back. An operation holds its type's slot, and an agenda's root its insight's."""

from msgspec import Struct

from shoal.messages.events import insight_limit, type_limit
from shoal.messages.internal import LeaseGranted, ReleaseLease, RequestLease
from shoal.messages.topics import COMMANDS
from shoal_scheduler.core.model import ROOT, Agenda, Operation
from shoal_scheduler.core.part import Part


class LateRelease(Struct):
    """A slot whose work nobody has seen end."""

    limit: str
    due_ms: int


class Leases(Part):
    def restore(self) -> None:
        self._late = self.context.table("late-releases", LateRelease)
        self._holders: dict[str, Operation] = {}
        for agenda in self.book.live.values():
            self._holders |= {each.lease: each for each in (agenda.root, *agenda.operations.values()) if each.lease}
        for lease_id, late in self._late.items():
            self.context.timers.set(("lease", lease_id), late.due_ms)

    def claim(self, operation: Operation) -> bool:
        """Says whether it may go on now. If not, it does when the slot is granted."""
        if operation.type not in self.scheduler.catalog.limits:
            return True
        operation.state, operation.text = "limited", f"waiting for a slot under the limit on {operation.type!r}"
        self._request(operation)
        self.book.changed(operation)
        return False

    def admit(self, agenda: Agenda) -> bool:
        """Says whether the agenda may start something now."""
        root, insight_id = agenda.root, agenda.definition.accepted.insight_id
        if not insight_id or root.has_lease:
            return True
        if not root.lease:
            if self.scheduler.slots.maximum(insight_limit(insight_id)) is None:
                return True
            self._request(root)
            title = self.scheduler.catalog.insights[insight_id].title or insight_id
            agenda.limit, agenda.reason = _limit_of(root), f"waiting for a slot in insight {title!r}"
            self.book.agenda_changed(agenda)
        return False

    def release(self, holder: Operation) -> None:
        limit = _limit_of(holder)
        if holder.has_lease and holder.unsafe_until_ms > self.context.now_ms:
            self._late.put(holder.lease, LateRelease(limit, holder.unsafe_until_ms))
            self.context.timers.set(("lease", holder.lease), holder.unsafe_until_ms)
        else:
            self._send(ReleaseLease(limit, holder.lease))
        del self._holders[holder.lease]
        holder.lease, holder.has_lease = "", False
        self._stop_waiting(holder)

    def on_granted(self, grant: LeaseGranted) -> None:
        holder = self._holders.get(grant.lease_id)
        if holder is None:
            if grant.lease_id not in self._late:
                self._send(ReleaseLease(grant.limit, grant.lease_id))
        elif not holder.has_lease:
            holder.has_lease = True
            self._stop_waiting(holder)
            self.scheduler.flow.stirred[holder.agenda] = None
            if holder.number != ROOT:
                holder.text = ""
                self.scheduler.dispatch.enqueue(holder)
                self.book.changed(holder)

    def on_timer(self, lease_id: str) -> None:
        self._send(ReleaseLease(self._late[lease_id].limit, lease_id))
        self._late.delete(lease_id)

    def impose(self, limit: str) -> None:
        """Count the work that began before there was a limit."""
        for agenda in self.book.live.values():
            if _limit_of(agenda.root) == limit and agenda.busy and not agenda.root.lease:
                self._request(agenda.root, held=True)
            for operation in agenda.operations.values() if limit.startswith("type:") else ():
                if _limit_of(operation) == limit and not operation.lease:
                    if operation.state in ("offered", "running") or operation.left_by:
                        self._request(operation, held=True)
                    elif operation.state == "queued":
                        self.scheduler.dispatch.take_back(operation)
                        self.claim(operation)

    def announce(self) -> None:
        for _, holder in sorted(self._holders.items()):
            self._ask(holder)

    def _request(self, holder: Operation, held: bool = False) -> None:
        holder.lease, holder.has_lease = f"{holder.progress_id}-{holder.tag}-{self.scheduler.next_number()}", held
        self._holders[holder.lease] = holder
        self.book.save(holder)
        self._ask(holder)

    def _ask(self, holder: Operation) -> None:
        agenda = holder.agenda
        self._send(
            RequestLease(
                _limit_of(holder),
                holder.lease,
                self.context.partition,
                agenda.customer_id,
                agenda.id,
                agenda.plan.params.priority,
                agenda.definition.accepted.added_ms,
                started=agenda.started_ms > 0,
                held=holder.has_lease,
            )
        )

    def _stop_waiting(self, holder: Operation) -> None:
        self.book.save(holder)
        if holder.number == ROOT and holder.agenda.limit:
            holder.agenda.limit = holder.agenda.reason = ""
            self.book.agenda_changed(holder.agenda)

    def _send(self, message: RequestLease | ReleaseLease) -> None:
        self.context.send(COMMANDS, self.context.partition_of(message.limit), message)


def _limit_of(holder: Operation) -> str:
    if holder.number == ROOT:
        return insight_limit(holder.agenda.definition.accepted.insight_id)
    return type_limit(holder.type)
