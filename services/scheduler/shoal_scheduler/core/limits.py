"""Handing out the slots of the limits whose names belong to this partition."""

from collections import defaultdict
from heapq import nsmallest

from msgspec import Struct
from sortedcontainers import SortedList

from shoal.core import View
from shoal.domain.catalog import Insight, Limit
from shoal.messages.events import LimitChanged, Share
from shoal.messages.internal import LeaseGranted, ReleaseLease, RequestLease
from shoal.messages.topics import AGENDAS, COMMANDS
from shoal_scheduler.core.part import Part
from shoal_scheduler.core.shares import Use

TELL_AFTER_MS = 100
SHOWN_HOLDERS = 20

Rank = tuple[int, bool, int, int, str]


class Lease(Struct, array_like=True):
    request: RequestLease
    number: int
    granted_ms: int = 0

    @property
    def rank(self) -> Rank:
        """Its place among its own customer's requests."""
        request = self.request
        return -request.priority, not request.started, request.since_ms, self.number, request.lease_id


class Told(Struct):
    event: LimitChanged
    due_ms: int = 0


class Line:
    """Who holds and awaits one limit's slots, by customer. All of it follows from the live leases."""

    def __init__(self) -> None:
        self.holding: dict[str, set[str]] = {}
        self.waiting: dict[str, SortedList[Rank]] = {}

    @property
    def customers(self) -> list[str]:
        return sorted(self.holding.keys() | self.waiting.keys())

    def add(self, lease: Lease) -> None:
        customer_id = lease.request.customer_id
        if lease.granted_ms:
            self.holding.setdefault(customer_id, set()).add(lease.request.lease_id)
        elif customer_id in self.waiting:
            self.waiting[customer_id].add(lease.rank)
        else:
            self.waiting[customer_id] = SortedList([lease.rank])

    def remove(self, lease: Lease) -> None:
        customer_id = lease.request.customer_id
        if lease.granted_ms:
            self.holding[customer_id].remove(lease.request.lease_id)
        else:
            self.waiting[customer_id].remove(lease.rank)
        side = self.holding if lease.granted_ms else self.waiting
        if not side[customer_id]:
            del side[customer_id]

    def held_by(self, customer_id: str) -> int:
        return len(self.holding.get(customer_id, ()))


class Slots(Part):
    def restore(self) -> None:
        self._leases = self.context.table("leases", Lease)
        self._uses = self.context.table("uses", Use)
        self._told = self.context.table("limits", Told, View(AGENDAS, lambda told: [told.event]))
        self._lines: dict[str, Line] = defaultdict(Line)
        self._stirred: dict[str, None] = {}
        for lease in self._leases.values():
            self._lines[lease.request.limit].add(lease)
        for limit, told in self._told.items():
            if told.due_ms:
                self.context.timers.set(("limit", limit), told.due_ms)

    def maximum(self, limit: str) -> int | None:
        entry = self._entry(limit)
        return entry.maximum_running if entry else None

    def on_request(self, request: RequestLease) -> None:
        lease = self._leases.get(request.lease_id)
        if lease is None:
            self._arrive(request.limit, request.customer_id)
            self._leases.put(request.lease_id, lease := Lease(request, self.scheduler.next_number()))
            self._lines[request.limit].add(lease)
        if lease.granted_ms:
            self._tell_grant(lease)
        elif request.held:
            self._grant(lease)
        self.stir(request.limit)

    def on_release(self, release: ReleaseLease) -> None:
        if lease := self._leases.get(release.lease_id):
            use = self._use(lease.request.limit, lease.request.customer_id)
            if lease.granted_ms:
                held_ms = self.context.now_ms - lease.granted_ms
                use.typical_ms = (3 * use.typical_ms + held_ms) / 4 if use.typical_ms else float(held_ms)
            self._lines[lease.request.limit].remove(lease)
            self._leases.delete(release.lease_id)
            self.stir(lease.request.limit)

    def stir(self, limit: str) -> None:
        if self.context.partition_of(limit) == self.context.partition:
            self._stirred[limit] = None

    def hand_out(self) -> None:
        """At the end of a record, so that a release and the same agenda's next request are weighed together."""
        for limit in self._stirred:
            line, maximum = self._lines[limit], self.maximum(limit)
            held = sum(map(len, line.holding.values()))
            while line.waiting and (maximum is None or held < maximum):
                self._grant(self._leases[line.waiting[self._next_customer(limit)][0][-1]])
                held += 1
            told = self._told.get(limit) or Told(LimitChanged(limit, -1, ()))
            if not told.due_ms:
                told.due_ms = self.context.now_ms + TELL_AFTER_MS
                self._told.put(limit, told)
                self.context.timers.set(("limit", limit), told.due_ms)
        self._stirred.clear()

    def on_timer(self, limit: str) -> None:
        maximum = self.maximum(limit)
        shares = tuple(self._share(limit, customer_id) for customer_id in self._lines[limit].customers)
        self.book.tell(event := LimitChanged(limit, -1 if maximum is None else maximum, shares))
        if maximum is None:
            self._told.delete(limit)
        else:
            self._told.put(limit, Told(event))

    def announce(self) -> None:
        for lease in self._leases.values():
            if lease.granted_ms:
                self._tell_grant(lease)
        for limit, _ in self._told.items():
            self.stir(limit)

    def _share(self, limit: str, customer_id: str) -> Share:
        line = self._lines[limit]
        agenda_ids = {self._leases[each].request.agenda_id for each in line.holding.get(customer_id, ())}
        waiting, slot_seconds = len(line.waiting.get(customer_id, ())), self._slot_ms(limit, customer_id) / 1000
        holders = tuple(nsmallest(SHOWN_HOLDERS, agenda_ids))
        return Share(customer_id, line.held_by(customer_id), waiting, slot_seconds, holders)

    def _next_customer(self, limit: str) -> str:
        line, entry = self._lines[limit], self._entry(limit)
        if len(line.waiting) == 1 or entry is None:
            return min(line.waiting)

        def order(customer_id: str) -> tuple[float, int, int, str]:
            _, _, since_ms, number, _ = line.waiting[customer_id][0]
            use = self._uses[_use_key(limit, customer_id)]
            if entry.scheduling_algorithm == "FirstInFirstOut":
                return since_ms, 0, number, customer_id
            if entry.scheduling_algorithm == "RoundRobin":
                return 0, use.turn, number, customer_id
            # What it holds now will be used for a while yet. Counting that keeps long jobs from taking every slot.
            expected_ms = self._slot_ms(limit, customer_id) + line.held_by(customer_id) * max(use.typical_ms / 2, 1)
            return expected_ms / self._weight(customer_id), use.turn, number, customer_id

        return min(map(order, line.waiting))[-1]

    def _arrive(self, limit: str, customer_id: str) -> None:
        """A customer who was away starts level with the least served: next in line, but with no credit to hoard."""
        line = self._lines[limit]
        if customer_id not in line.holding and customer_id not in line.waiting:
            least = min((self._slot_ms(limit, each) / self._weight(each) for each in line.customers), default=0.0)
            use = self._use(limit, customer_id)
            use.slot_ms = max(use.slot_ms, least * self._weight(customer_id))

    def _grant(self, lease: Lease) -> None:
        request = lease.request
        self._use(request.limit, request.customer_id).turn = self.scheduler.next_number()
        self._lines[request.limit].remove(lease)
        lease.granted_ms = self.context.now_ms
        self._lines[request.limit].add(lease)
        self._leases.put(request.lease_id, lease)
        self._tell_grant(lease)

    def _tell_grant(self, lease: Lease) -> None:
        self.context.send(COMMANDS, lease.request.partition, LeaseGranted(lease.request.limit, lease.request.lease_id))

    def _use(self, limit: str, customer_id: str) -> Use:
        """Brought up to now, as it must be before what the customer holds changes."""
        key = _use_key(limit, customer_id)
        use = self._uses.get(key) or Use(limit, customer_id, self.context.now_ms)
        self._uses.put(key, use)
        use.slot_ms, use.as_of_ms = self._slot_ms(limit, customer_id), self.context.now_ms
        return use

    def _slot_ms(self, limit: str, customer_id: str) -> float:
        holding = self._lines[limit].held_by(customer_id)
        half_life_ms = self.scheduler.settings.fair_share_half_life_seconds * 1000
        return self._uses[_use_key(limit, customer_id)].slot_ms_at(self.context.now_ms, holding, half_life_ms)

    def _weight(self, customer_id: str) -> float:
        customer = self.scheduler.catalog.customers.get(customer_id)
        return customer.weight if customer else 1.0

    def _entry(self, limit: str) -> Limit | Insight | None:
        kind, _, name = limit.partition(":")
        return self.scheduler.catalog.limits.get(name) if kind == "type" else self.scheduler.catalog.insights.get(name)


def _use_key(limit: str, customer_id: str) -> str:
    return f"{len(limit)}:{limit}:{customer_id}"
