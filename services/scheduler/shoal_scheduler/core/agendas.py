"""Requests about an agenda, and its beginning and end."""

from hashlib import blake2b

from msgspec import json

from shoal.domain.agenda import LONGEST_ID, SERVER_FIELDS, Plan, check_id, parse_agenda
from shoal.domain.built_ins import BUILT_IN_TYPES
from shoal.domain.insights import choose_insight
from shoal.domain.operations import OperationPlan
from shoal.domain.problems import Refusal
from shoal.domain.secrets import may_hold_secrets, scrub, secrets_in
from shoal.domain.values import Json, dump, load
from shoal.messages.base import Answer, Problem
from shoal.messages.commands import AgendaCommand, DecideApproval, RerunAgenda, SubmitAgenda
from shoal.messages.events import ENDED, AgendaAccepted, AgendaState
from shoal.messages.topics import OARFISH_COMMANDS
from shoal_scheduler.core.book import Closed, assemble
from shoal_scheduler.core.model import FINAL, ROOT, Agenda, Definition, Operation, Stop, agenda_key
from shoal_scheduler.core.part import Part
from shoal_scheduler.core.reruns import changes_for, clear, read_rerun
from shoal_scheduler.core.telling import callback, shown_definition


class Agendas(Part):
    """Each request gives its Answer, or raises a Refusal before it has changed anything."""

    def submit(self, command: SubmitAgenda) -> Answer:
        plan = parse_agenda(command.agenda_json, self.scheduler.limits)
        check_id(command.agenda_id)
        key = agenda_key(plan.customer_id, command.agenda_id)
        if known := self.book.find(key):
            return self._submitted_again(known, plan, command)
        # Made of the record alone, so that any version replays it the same. Time is first, so that indexes append.
        digest = blake2b(f"{key}:{self.context.offset}".encode(), digest_size=10).hexdigest()
        progress_id = f"{self.context.now_ms:012x}{digest}"
        definition, count = self._define(progress_id, plan, command), len(plan.operations)
        root = Operation(progress_id, ROOT, ROOT, "", "group", "")
        agenda = Agenda(progress_id, command.agenda_id, plan.customer_id, root, count, count, parent=command.parent)
        assemble(agenda, definition, (), plan)
        self.book.tell(definition.accepted)
        self.book.open(agenda)
        if command.parent and not command.parent.awaits:
            self.scheduler.built_ins.tell_parent(command.parent, agenda)
        self._run(agenda, not plan.params.do_not_run)
        warnings = (*plan.warnings, *self._unserved(plan.operations, "$")[:20])
        return Answer(command.request_id, 201, (), warnings, progress_id)

    def cancel(self, command: AgendaCommand) -> Answer:
        found = self._find(command)
        if isinstance(found, Agenda):
            self.stop(found, "cancelled", "the agenda was cancelled")
        elif found.agenda.state == "stored":
            self.book.reopen(found, agenda := self.book.unpack(found))
            self.abort(agenda, "cancelled", "the agenda was cancelled")
        elif found.agenda.state != "cancelled":
            raise _not_running(found)
        return _done(command, found)

    def pause(self, command: AgendaCommand) -> Answer:
        agenda = self._live(command)
        if agenda.state != "paused":
            self._enter(agenda, "paused")
            self.scheduler.sweeps.revisit(agenda)
        return _done(command, agenda)

    def resume(self, command: AgendaCommand) -> Answer:
        self._unpause(agenda := self._live(command))
        return _done(command, agenda)

    def decide(self, command: DecideApproval) -> Answer:
        self.scheduler.built_ins.decide(agenda := self._live(command), command)
        return _done(command, agenda)

    def delete(self, command: AgendaCommand) -> Answer:
        found = self._find(command)
        if isinstance(found, Agenda):
            self._drop_work(found)  # with no event for each operation, since none will be left to show
            found = self._close(found, "cancelled", "the agenda was deleted")
        self.book.forget("", found)
        return _done(command, found)

    def rerun(self, command: RerunAgenda) -> Answer:
        closed = self._find(command)
        if isinstance(closed, Agenda):
            raise Refusal.of(409, f"agenda {command.agenda_id!r} has not ended; wait for it, or cancel it first")
        agenda = self.book.unpack(closed)
        rerun = read_rerun(agenda, command.params)
        changes = changes_for(agenda, rerun.reset)
        agenda.run, agenda.parent = agenda.run + 1, None
        agenda.state, agenda.reason, agenda.started_ms, agenda.completed_ms = "waiting", "", 0, 0
        self.book.reopen(closed, agenda)
        for operation in changes.repeated:
            if operation.number == ROOT or operation.number in agenda.operations:
                clear(operation, operation in changes.reset)
                self.book.changed(operation)
                if operation in changes.removed:
                    self.book.remove(operation)
        agenda.size = len(agenda.operations)
        agenda.weigh()
        self._run(agenda, rerun.runs)
        return _done(command, closed)

    def note_start(self, agenda: Agenda) -> None:
        agenda.started_ms = agenda.started_ms or self.context.now_ms
        if agenda.state == "waiting":
            agenda.state = "running"
        self.book.agenda_changed(agenda)

    def stop(self, agenda: Agenda, cause: Stop, why: str) -> None:
        """Stop all but the clean-up. Asking again changes nothing, so a repeated cancel cannot cut that short."""
        root = agenda.root
        if not root.stopping:
            self.scheduler.attempts.wait_until(root, 0)
            root.text = why
            self._unpause(agenda)
            self._cancel_children(agenda)
            self.scheduler.flow.halt(root, why, cause)

    def time_out(self, agenda: Agenda) -> None:
        self.stop(agenda, "timed out", f"the agenda timed out after {agenda.plan.params.timeout_seconds:g} s")

    def end(self, agenda: Agenda) -> None:
        root = agenda.root
        has_failed = root.stopping or root.tally.failed or root.tally.cut_short
        state: AgendaState = "cancelled" if root.stopping == "cancelled" else "failed" if has_failed else "succeeded"
        self._close(agenda, state, root.text)

    def abort(self, agenda: Agenda, state: AgendaState, why: str) -> None:
        """End it now, with no clean-up, and without waiting for its runners."""
        for operation in self._drop_work(agenda):
            operation.state, operation.text, operation.completed_ms = "cancelled", why, self.context.now_ms
            self.book.changed(operation)
        self._close(agenda, state, why)

    def _drop_work(self, agenda: Agenda) -> list[Operation]:
        """Free all that it holds. Gives the operations that had not ended."""
        self._cancel_children(agenda)
        unfinished = [each for each in agenda.operations.values() if each.state not in FINAL]
        for operation in unfinished:
            self.scheduler.attempts.drop(operation)
        return unfinished

    def _define(self, progress_id: str, plan: Plan, command: SubmitAgenda) -> Definition:
        insight, text = choose_insight(self.scheduler.catalog, plan), command.agenda_json.removeprefix("\ufeff")
        secrets = dict.fromkeys(command.parent.secrets if command.parent else ())
        if may_hold_secrets(text):
            secrets |= dict.fromkeys(secrets_in(plan.document))
        accepted = AgendaAccepted(
            progress_id,
            command.agenda_id,
            plan.customer_id,
            self.context.now_ms,
            dump(shown_definition(plan.document, secrets)) if secrets else text,
            len(plan.operations),
            plan.params.maximum_attempts,
            plan.cid or command.cid[:LONGEST_ID] or progress_id,
            scrub(plan.title, secrets) if secrets else plan.title,
            plan.link_id,
            (insight and insight.resource_pool_id) or "",
            insight.id if insight else "",
            plan.params.priority,
            command.traceparent[:128],
        )
        return Definition(accepted, text if secrets else None, tuple(secrets))

    def _submitted_again(self, known: Agenda | Closed, plan: Plan, command: SubmitAgenda) -> Answer:
        definition = known.definition
        if _essence(load(definition.agenda_json or definition.accepted.agenda_json)) != _essence(plan.document):
            raise Refusal.of(409, f"agenda {command.agenda_id!r} exists with another body; use a new id", "$.id")
        if (parent := command.parent) and parent.awaits and isinstance(known, Agenda):
            if known.parent and known.parent.awaits and known.parent.attempt_id != parent.attempt_id:
                raise Refusal.of(409, f"agenda {command.agenda_id!r} is already awaited by another", "$.id")
            known.parent = parent
            self.book.save(known.root)
        elif parent:
            child = known if isinstance(known, Agenda) else self.book.unpack(known)
            self.scheduler.built_ins.tell_parent(parent, child)
        return Answer(command.request_id, 200, (), plan.warnings, definition.accepted.progress_id)

    def _unserved(self, plans: tuple[OperationPlan, ...], path: str) -> list[Problem]:
        found: dict[str, Problem] = {}
        for index, plan in enumerate(plans):
            if plan.members:
                found |= {each.text: each for each in self._unserved(plan.members, f"{path}.operations[{index}]")}
            elif not self.scheduler.dispatch.serves(plan.type) and plan.type not in BUILT_IN_TYPES:
                text = f"nothing serves type {plan.type!r} now, so it will wait until its queue time-out"
                found.setdefault(text, Problem(f"{path}.operations[{index}].type", text))
        return list(found.values())

    def _run(self, agenda: Agenda, runs: bool) -> None:
        if not runs:
            self._close(agenda, "stored", "")
            return
        if seconds := agenda.plan.params.timeout_seconds:
            self.scheduler.attempts.wait_until(agenda.root, self.context.now_ms + round(seconds * 1000))
        self.scheduler.flow.open_group(agenda.root)

    def _close(self, agenda: Agenda, state: AgendaState, reason: str) -> Closed:
        now_ms = self.context.now_ms
        if agenda.root.lease:
            self.scheduler.leases.release(agenda.root)
        if agenda.root.due_ms:
            self.scheduler.attempts.wait_until(agenda.root, 0)
        agenda.reason, agenda.advance_ms, agenda.revisit_from, agenda.shelved = reason, 0, -1, False
        self._enter(agenda, state)
        self.context.timers.cancel(("advance", agenda.progress_id))
        del self.scheduler.flow.stirred[agenda]
        if state in ENDED:
            agenda.completed_ms = now_ms
            used = (each.failures + (each.state == "succeeded") for each in agenda.operations.values())
            agenda.attempts_completed = max(used, default=0) or 1
            if agenda.plan.params.callback_url:
                call = callback(agenda)
                self.context.send(OARFISH_COMMANDS, self.context.partition_of(call.delivery_id), call)
        if agenda.parent and agenda.parent.awaits:
            self.scheduler.built_ins.tell_parent(agenda.parent, agenda)
        return self.book.close(agenda, now_ms + round(self.scheduler.settings.retention_seconds * 1000))

    def _enter(self, agenda: Agenda, state: AgendaState) -> None:
        agenda.state = state
        self.book.agenda_changed(agenda)
        self.scheduler.flow.stirred[agenda] = None

    def _unpause(self, agenda: Agenda) -> None:
        if agenda.state == "paused":
            self._enter(agenda, "running" if agenda.started_ms else "waiting")

    def _cancel_children(self, agenda: Agenda) -> None:
        for operation in agenda.operations.values():
            if operation.run_on != "always":
                self.scheduler.built_ins.cancel_child(operation)

    def _find(self, command: AgendaCommand) -> Agenda | Closed:
        found = self.book.find(agenda_key(command.customer_id, command.agenda_id))
        if found is None:
            raise Refusal.of(404, f"there is no agenda {command.agenda_id[:200]!r}")
        return found

    def _live(self, command: AgendaCommand) -> Agenda:
        found = self._find(command)
        if isinstance(found, Closed):
            raise _not_running(found)
        return found


def _done(command: AgendaCommand, found: Agenda | Closed) -> Answer:
    agenda = found if isinstance(found, Agenda) else found.agenda
    return Answer(command.request_id, 200, progress_id=agenda.progress_id)


def _not_running(closed: Closed) -> Refusal:
    return Refusal.of(409, f"agenda {closed.agenda.id!r} is not running: its state is {closed.agenda.state}")


def _essence(document: dict[str, Json]) -> bytes:
    """What makes two bodies the same."""
    own = {key: value for key, value in document.items() if value is not None and key not in ("id", *SERVER_FIELDS)}
    return json.encode(own, order="sorted")
