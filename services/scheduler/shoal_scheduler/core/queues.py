"""The operations of one type that wait for a runner.

Customers take turns. Within a customer the highest priority goes first, and agendas of one priority take turns, so
that a huge fan-out holds up nobody. The order follows from stored tickets alone.
"""

from collections import OrderedDict

from sortedcontainers import SortedDict, SortedList

from shoal_scheduler.core.model import Agenda, Operation

Turn = tuple[int, int, str]


class Queue:
    def __init__(self, operation_type: str) -> None:
        self._type = operation_type
        self._turns: SortedDict[str, SortedList[Turn]] = SortedDict()
        self._lanes: dict[str, OrderedDict[int, Operation]] = {}

    def __bool__(self) -> bool:
        return bool(self._lanes)

    def __len__(self) -> int:
        return sum(map(len, list(self._lanes.values())))

    @property
    def has_next(self) -> bool:
        """A shelved agenda's operations wait here, but it has no turn."""
        return bool(self._turns)

    @property
    def progress_ids(self) -> list[str]:
        return sorted(self._lanes)

    def add(self, operation: Operation) -> None:
        """A negative ticket goes to the front of its agenda's lane."""
        agenda = operation.agenda
        if agenda.progress_id not in self._lanes:
            self._lanes[agenda.progress_id] = OrderedDict()
            agenda.tickets.setdefault(self._type, operation.ticket)
            if not agenda.shelved:
                self.give_turn(agenda)
        lane = self._lanes[agenda.progress_id]
        lane[operation.number] = operation
        lane.move_to_end(operation.number, last=operation.ticket > 0)

    def remove(self, operation: Operation) -> None:
        agenda = operation.agenda
        del self._lanes[agenda.progress_id][operation.number]
        if not self._lanes[agenda.progress_id]:
            if not agenda.shelved:
                self.withdraw_turn(agenda)
            del self._lanes[agenda.progress_id], agenda.tickets[self._type]

    def give_turn(self, agenda: Agenda) -> None:
        if agenda.customer_id not in self._turns:
            self._turns[agenda.customer_id] = SortedList()
        self._turns[agenda.customer_id].add(self._turn(agenda))

    def withdraw_turn(self, agenda: Agenda) -> None:
        self._turns[agenda.customer_id].remove(self._turn(agenda))
        if not self._turns[agenda.customer_id]:
            del self._turns[agenda.customer_id]

    def take(self, last_customer_id: str, ticket: int) -> Operation:
        """The next operation. Its agenda goes to the back, with this ticket."""
        _, turns = self._turns.peekitem(self._turns.bisect_right(last_customer_id) % len(self._turns))
        operation = next(iter(self._lanes[turns[0][2]].values()))
        self.remove(operation)
        if operation.progress_id in self._lanes:
            turns.pop(0)
            operation.agenda.tickets[self._type] = ticket
            turns.add(self._turn(operation.agenda))
        return operation

    def _turn(self, agenda: Agenda) -> Turn:
        return -agenda.plan.params.priority, agenda.tickets[self._type], agenda.progress_id
