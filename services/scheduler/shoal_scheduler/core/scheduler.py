"""Routes each message and timer to the part that decides it."""

from collections.abc import Callable
from typing import Any

from msgspec import json

from shoal.core import Context, Core, Timer
from shoal.domain.catalog import Catalog
from shoal.domain.problems import Refusal
from shoal.messages import commands, internal, runners
from shoal.messages.base import Answer, Message, Problem
from shoal.messages.topics import COMMANDS, SCHEDULER_STATE
from shoal_scheduler.core.agendas import Agendas
from shoal_scheduler.core.attempts import Attempts
from shoal_scheduler.core.book import Book
from shoal_scheduler.core.built_ins import BuiltIns
from shoal_scheduler.core.cache import Cache
from shoal_scheduler.core.catalog import Cataloguer
from shoal_scheduler.core.dispatch import Dispatch
from shoal_scheduler.core.flow import Flow
from shoal_scheduler.core.generators import Generators
from shoal_scheduler.core.leases import Leases
from shoal_scheduler.core.limits import Slots
from shoal_scheduler.core.model import ROOT, Agenda, Operation, agenda_key
from shoal_scheduler.core.schedules import FIRING, Schedules
from shoal_scheduler.core.settings import Settings
from shoal_scheduler.core.sweeps import Sweeps
from shoal_scheduler.core.usage import Usage

AboutAgenda = commands.SubmitAgenda | commands.AgendaCommand


class Scheduler(Core):
    NAME = "scheduler"
    INBOX = COMMANDS
    STATE = SCHEDULER_STATE
    VERSION = 3

    def __init__(self, context: Context) -> None:
        self.context, self.book, self.catalog = context, Book(context), Catalog()
        self._settings = context.table("settings", Settings)
        self._counters = context.table("counters", int)
        self._use(self._settings.get("") or Settings())
        self.flow, self.attempts, self.dispatch = Flow(self), Attempts(self), Dispatch(self)
        self.agendas, self.built_ins, self.generators = Agendas(self), BuiltIns(self), Generators(self)
        self.leases, self.slots, self.cache, self.usage = Leases(self), Slots(self), Cache(self), Usage(self)
        self.sweeps, self.cataloguer, self.schedules = Sweeps(self), Cataloguer(self), Schedules(self)
        for agenda in self.book.live.values():
            self.flow.revive(agenda)
            self.attempts.revive(agenda)
        self._reports: dict[type, Callable[[Operation, Any], None]] = {
            runners.AttemptSucceeded: self.attempts.on_succeeded,
            runners.AttemptFailed: self.attempts.on_failed,
            runners.AttemptStarted: self.attempts.on_started,
            runners.AttemptProgressed: self.attempts.on_progressed,
            runners.AttemptWaiting: self.attempts.on_waiting,
            runners.AttemptDeclined: self.attempts.on_declined,
            internal.ResultLookedUp: self.cache.on_answer,
        }
        self._requests: dict[type, Callable[[Any], Answer | None]] = {
            commands.SubmitAgenda: self.agendas.submit,
            commands.CancelAgenda: self.agendas.cancel,
            commands.PauseAgenda: self.agendas.pause,
            commands.ResumeAgenda: self.agendas.resume,
            commands.DeleteAgenda: self.agendas.delete,
            commands.RerunAgenda: self.agendas.rerun,
            commands.DecideApproval: self.agendas.decide,
            commands.PutCatalogEntry: self.cataloguer.put,
            commands.DeleteCatalogEntry: self.cataloguer.delete,
            commands.BackfillSchedule: self.schedules.backfill,
            internal.CheckEntryUnused: self.cataloguer.check_unused,
        }
        self._notices: dict[type, Callable[[Any], None]] = {
            runners.RunnerAlive: self.dispatch.on_alive,
            runners.RunnerLeft: self.dispatch.on_left,
            internal.RequestLease: self.slots.on_request,
            internal.ReleaseLease: self.slots.on_release,
            internal.LeaseGranted: self.leases.on_granted,
            internal.LookUpResult: self.cache.on_look_up,
            internal.RememberResult: self.cache.on_remember,
            internal.SpreadCatalogEntry: self.cataloguer.spread,
            internal.Configure: self._configure,
        }
        self._timers: dict[str, Callable[..., None]] = {
            "operation": self._operation_is_due,
            "advance": lambda progress_id: self.flow.next_slice(self.book.live[progress_id]),
            "runner": self.dispatch.on_timer,
            "lease": self.leases.on_timer,
            "limit": self.slots.on_timer,
            "usage": self.usage.on_timer,
            "schedule": self.schedules.on_timer,
        }

    def handle(self, message: Any) -> None:
        if on_report := self._reports.get(type(message)):
            # A report for any other attempt is a repeat, or was superseded.
            if operation := self.attempts.flying.get(message.attempt_id):
                on_report(operation, message)
            elif message.attempt_id.startswith(FIRING):
                self.schedules.on_ended(message.attempt_id)
        elif on_notice := self._notices.get(type(message)):
            on_notice(message)
        else:
            self._handle_request(message)
        self._advance()

    def wake(self, timer: Timer) -> None:
        self._timers[timer[0]](*timer[1:])
        self._advance()

    def end_record(self) -> None:
        self.slots.hand_out()
        self.dispatch.offer_queued()
        self.book.tell_changes()

    def announce(self) -> None:
        for agenda in self.book.live.values():
            self.book.tell(agenda.definition.accepted)
            self.book.agenda_changed(agenda)
            for operation in agenda.operations.values():
                self.book.changed(operation)
                if operation.state in ("offered", "running"):
                    self.dispatch.send_task(operation, adopt=True)
        self.leases.announce()
        self.slots.announce()
        self.cataloguer.announce()
        self.end_record()

    def abandon(self, cause: Message | Timer, reason: str) -> None:
        why = f"the scheduler could not go on ({reason}); see the dead letters"
        if agenda := self._agenda_of(cause):
            self.agendas.abort(agenda, "failed", why)
        if isinstance(cause, Message) and type(cause) in self._requests:
            self._refuse(cause, Refusal(500, [Problem("$", why)]))

    def next_number(self) -> int:
        """Never the same twice on this partition."""
        self._counters.put("", number := (self._counters.get("") or 0) + 1)
        return number

    def park(self, command: Message, reason: str) -> None:
        """For a refusal that has nobody to go to."""
        self.context.parked.append((command, reason))

    def _handle_request(self, request: Any) -> None:
        partition = self.context.partition_of(request.agenda_id) if isinstance(request, AboutAgenda) else 0
        if partition != self.context.partition and not isinstance(request, internal.CheckEntryUnused):
            return self.context.send(COMMANDS, partition, request)  # its sender partitions in some other way
        try:
            answer = self._requests[type(request)](request)
        except Refusal as refusal:
            if isinstance(request, commands.SubmitAgenda) and not request.request_id and refusal.status != 409:
                self.park(request, f"agenda {request.agenda_id[:200]!r} was refused: {refusal}")
            return self._refuse(request, refusal)
        self._advance()
        return self._answer(request, answer) if answer else None

    def _refuse(self, request: Any, refusal: Refusal) -> None:
        if isinstance(request, commands.SubmitAgenda) and request.parent:
            self.built_ins.fail_parent(request.parent, f"the child agenda was refused: {refusal}")
        self._answer(request, Answer(request.request_id, refusal.status, refusal.problems))

    def _answer(self, request: Message, answer: Answer) -> None:
        if not isinstance(request, AboutAgenda):
            self.cataloguer.answer(answer)
        elif answer.request_id:
            self.book.tell(answer)

    def _advance(self) -> None:
        while self.flow.stirred:
            self.flow.advance(next(iter(self.flow.stirred)))

    def _operation_is_due(self, progress_id: str, number: int) -> None:
        agenda = self.book.live[progress_id]
        if number == ROOT:
            self.agendas.time_out(agenda)
        else:
            self.attempts.on_timer(agenda.operations[number])

    def _agenda_of(self, cause: Message | Timer) -> Agenda | None:
        match cause:
            case ("operation" | "advance", progress_id, *_):
                return self.book.live.get(progress_id)
            case commands.AgendaCommand():
                found = self.book.find(agenda_key(cause.customer_id, cause.agenda_id))
                return found if isinstance(found, Agenda) else None
            case internal.LeaseGranted():
                return self.book.live.get(cause.lease_id.partition("-")[0])
        operation = self.attempts.flying.get(getattr(cause, "attempt_id", "")) if type(cause) in self._reports else None
        return operation.agenda if operation else None

    def _configure(self, command: internal.Configure) -> None:
        self._settings.put("", settings := json.decode(command.settings_json, type=Settings))
        self._use(settings)

    def _use(self, settings: Settings) -> None:
        self.limits, self.settings = settings.limits, settings.scheduler
