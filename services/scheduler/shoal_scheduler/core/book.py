"""Where agendas are kept: a row for each operation while they live, and packed on disk once they have ended."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from copy import copy
from hashlib import blake2b

from msgspec import Raw, Struct, json, msgpack

from shoal.core import Context, View
from shoal.domain.agenda import Plan, read_agenda
from shoal.domain.operations import OperationPlan
from shoal.domain.params import OperationParams
from shoal.domain.settings import Limits
from shoal.domain.values import load
from shoal.messages.base import Message
from shoal.messages.events import AgendaDeleted, OperationRemoved
from shoal.messages.runners import WorkspaceReleased
from shoal.messages.topics import AGENDAS, WORKSPACES
from shoal_scheduler.core.model import ROOT, Agenda, Definition, Operation, agenda_key
from shoal_scheduler.core.telling import agenda_changed, operation_changed

PACKED_AT_A_TIME = 1000
PAGE_BYTES = 1 << 19
_ALREADY_CHECKED = Limits(payload_bytes=1 << 40, operations=1 << 40)
"""What was accepted under one setting must still be read under another."""

Page = Raw
"""Operations that have ended, encoded at once: as objects they would crowd the cache until the next checkpoint."""
_encode = msgpack.Encoder().encode
_operations_on = msgpack.Decoder(list[Operation]).decode


class Closed(Struct, array_like=True):
    """An agenda that is not running, with the last page of its operations."""

    agenda: Agenda
    definition: Definition
    operations: Page


class Book:
    def __init__(self, context: Context) -> None:
        self._context = context
        self.live = context.table("agendas", Agenda, View(AGENDAS, lambda agenda: [agenda_changed(agenda)]))
        self._definitions = context.table("definitions", Definition, View(AGENDAS, lambda row: [row.accepted]))
        self._operations = context.table("operations", Operation, View(AGENDAS, lambda row: [operation_changed(row)]))
        self._closed = context.archive("closed", Closed, View(AGENDAS, _closed_events, True), self.forget)
        self._pages = context.archive("pages", Page, View(AGENDAS, _page_events, True))
        self._untold: dict[Operation, None] = {}
        self._untold_agendas: dict[Agenda, None] = {}
        self._by_key: dict[str, Agenda] = {}
        rows = defaultdict(list)
        for operation in self._operations.values():
            rows[operation.progress_id].append(operation)
        for agenda in self.live.values():
            assemble(agenda, self._definitions[agenda.progress_id], [*self._packed(agenda), *rows[agenda.progress_id]])
            self._by_key[agenda_key(agenda.customer_id, agenda.id)] = agenda

    def find(self, key: str) -> Agenda | Closed | None:
        return self._by_key.get(key) or self._closed.get(key)

    def open(self, agenda: Agenda) -> None:
        self._by_key[agenda_key(agenda.customer_id, agenda.id)] = agenda
        self._definitions.put(agenda.progress_id, agenda.definition)
        self.agenda_changed(agenda)

    def save(self, operation: Operation) -> None:
        """For a change that is not worth an event."""
        if operation.number == ROOT:
            self.live.put(operation.progress_id, operation.agenda)
        elif not operation.agenda.packed:
            self._operations.put(operation.key, operation)

    def changed(self, operation: Operation) -> None:
        self.save(operation)
        if operation.number != ROOT:
            self._untold[operation] = None

    def agenda_changed(self, agenda: Agenda) -> None:
        agenda.updated_ms = self._context.now_ms
        self.live.put(agenda.progress_id, agenda)
        self._untold_agendas[agenda] = None

    def remove(self, operation: Operation) -> None:
        for member in list(getattr(operation, "members", {}).values()):
            self.remove(member)
        del operation.agenda.operations[operation.number], operation.scope.members[operation.place]
        self._operations.delete(operation.key)
        self._untold.pop(operation, None)
        self.tell(OperationRemoved(operation.progress_id, operation.number))

    def tell(self, event: Message) -> None:
        self.tell_changes()
        self._context.tell(AGENDAS.events, event)

    def tell_changes(self) -> None:
        """One event for each thing that has changed, however often it did."""
        if self._untold or self._untold_agendas:
            events = [*map(operation_changed, self._untold), *map(agenda_changed, self._untold_agendas)]
            self._context.tell_all(AGENDAS.events, events)
            self._untold.clear()
            self._untold_agendas.clear()

    def pack_some(self, agenda: Agenda) -> bool:
        """Of an agenda with nothing left to run. Says False when the rest is small enough to close in one step."""
        if agenda.next_number - agenda.packed <= PACKED_AT_A_TIME:
            return False
        self._add_pages(agenda, _paged(self._take(agenda, agenda.packed + PACKED_AT_A_TIME)))
        self.save(agenda.root)
        return True

    def close(self, agenda: Agenda, expires_ms: int) -> Closed:
        """Move it to the archive. Only its stored fields can be read after this."""
        self.tell_changes()
        key = agenda_key(agenda.customer_id, agenda.id)
        *earlier, last = _paged(self._take(agenda, agenda.next_number))
        self._add_pages(agenda, earlier)
        self._closed.put(key, closed := Closed(agenda, agenda.definition, last), expires_ms)
        del self._by_key[key]
        self.live.delete(agenda.progress_id)
        self._definitions.delete(agenda.progress_id)
        for operation in agenda.operations.values():
            operation.__dict__.clear()  # leaves no cycles for the collector to find
        agenda.root.__dict__.clear()
        agenda.__dict__.clear()
        return closed

    def unpack(self, closed: Closed) -> Agenda:
        """A working copy. The book knows nothing of it until `reopen`."""
        agenda = copy(closed.agenda)
        agenda.root, agenda.tickets = copy(agenda.root), {}
        agenda.packed = agenda.pages = 0
        assemble(agenda, closed.definition, [*self._packed(closed.agenda), *_operations_on(closed.operations)])
        return agenda

    def reopen(self, closed: Closed, agenda: Agenda) -> None:
        self._drop(closed)
        self.open(agenda)
        for operation in agenda.operations.values():
            self.save(operation)

    def forget(self, _: str, closed: Closed) -> None:
        self._drop(closed)
        self.tell(AgendaDeleted(closed.agenda.progress_id))
        self._context.send(WORKSPACES, 0, WorkspaceReleased(closed.agenda.progress_id))

    def _take(self, agenda: Agenda, below: int) -> list[Operation]:
        taken = [each for number in range(agenda.packed, below) if (each := agenda.operations.get(number))]
        agenda.packed = below
        for operation in taken:
            self._operations.delete(operation.key)
        return taken

    def _add_pages(self, agenda: Agenda, pages: Iterable[Page]) -> None:
        for page in pages:
            self._pages.put(f"{agenda.progress_id}/{agenda.pages}", page)
            agenda.pages += 1

    def _packed(self, agenda: Agenda) -> Iterator[Operation]:
        for number in range(agenda.pages):
            if page := self._pages.get(f"{agenda.progress_id}/{number}"):
                yield from _operations_on(page)

    def _drop(self, closed: Closed) -> None:
        self._closed.delete(agenda_key(closed.agenda.customer_id, closed.agenda.id))
        for number in range(closed.agenda.pages):
            self._pages.delete(f"{closed.agenda.progress_id}/{number}")


def assemble(agenda: Agenda, definition: Definition, rows: Iterable[Operation], plan: Plan | None = None) -> None:
    """Join an agenda's rows into its tree. A top-level operation that nothing has happened to has no row."""
    plan = plan or read_agenda(load(definition.agenda_json or definition.accepted.agenda_json), _ALREADY_CHECKED)
    agenda.definition, agenda.plan, agenda.secrets = definition, plan, dict.fromkeys(definition.secrets)
    agenda.operations, agenda.ready, agenda.expanding, agenda.sweeping = {}, [], set(), set()
    agenda.under_way = agenda.busy = agenda.busy_bytes = 0
    root = agenda.root
    root.agenda, root.members, root.tag = agenda, {}, "root"
    root.plan = OperationPlan("", "group", "", {}, OperationParams(), True, (), plan.operations)
    stored = {row.number: row for row in rows}
    for number, each in enumerate(plan.operations):
        row = stored.pop(number, None) or Operation(agenda.progress_id, number, ROOT, each.name, each.type, each.name)
        attach(row, root, each)
    member_plans: dict[int, dict[str | int, OperationPlan]] = {}
    for _, row in sorted(stored.items()):
        scope = root if row.parent == ROOT else agenda.operations[row.parent]
        if row.generated_json:
            attach(row, scope, json.decode(row.generated_json, type=OperationPlan))
        elif row.is_item:
            attach(row, scope, scope.plan)
        else:
            if id(scope.plan) not in member_plans:
                member_plans[id(scope.plan)] = {each.name: each for each in scope.plan.members}
            attach(row, scope, member_plans[id(scope.plan)][row.place])
    agenda.weigh()


def attach(operation: Operation, scope: Operation, plan: OperationPlan) -> None:
    operation.agenda, operation.scope, operation.plan = scope.agenda, scope, plan
    operation.key, operation.dependents = f"{operation.progress_id}/{operation.number}", []
    if operation.number < len(scope.agenda.plan.operations):
        operation.tag = str(operation.number)
    else:
        operation.tag = blake2b(f"{scope.tag}/{operation.place!r}".encode(), digest_size=8).hexdigest()
    if operation.type == "group" or operation.is_for_each:
        operation.members = {}
    scope.members[operation.place] = scope.agenda.operations[operation.number] = operation


def _paged(operations: list[Operation]) -> Iterator[Page]:
    whole = _encode(operations)
    if len(whole) <= PAGE_BYTES or len(operations) == 1:
        yield Page(whole)
        return
    step = max(1, len(operations) * PAGE_BYTES // len(whole) // 2)
    del whole
    for start in range(0, len(operations), step):
        yield from _paged(operations[start : start + step])


def _closed_events(closed: Closed) -> list[Message]:
    return [closed.definition.accepted, *_page_events(closed.operations), agenda_changed(closed.agenda)]


def _page_events(page: Page) -> list[Message]:
    return [operation_changed(operation) for operation in _operations_on(page)]
