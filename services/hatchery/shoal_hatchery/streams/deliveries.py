"""Which message a subscription delivers next, and what becomes of those that it has delivered. Pure."""

from collections import deque
from collections.abc import Iterable, Sequence
from heapq import heappop, heappush
from itertools import count
from math import inf

from shoal.messages.hatchery import Terms
from shoal.stubs.scynet_pb2 import DataMessage
from shoal_hatchery.streams.progress import FEW_HOLES, Progress
from shoal_hatchery.streams.records import OFFSET_MASK, PARTITION_SHIFT, SEEKS_SHIFT, Entry

READY_BYTES = 4 << 20
"""Read ahead for each partition."""
OUTSTANDING_BYTES = 128 << 20
BATCH_BYTES = 3 << 20
"""Within what a gRPC client takes by default."""
READERS_REMEMBERED = 100
"""Of those that have left. Their calls outlive them only for a moment."""


class Lane:
    """One partition's messages that wait for their first delivery by this owner."""

    def __init__(self, progress: Progress) -> None:
        self.progress = progress
        self.ready: deque[Entry] = deque()
        self.ready_bytes = 0
        self.read_to = progress.committable
        self.seen_to = progress.frontier
        """An earlier owner delivered the messages before this."""

    @property
    def is_paused(self) -> bool:
        """Its next message would be more than a commit can tell of."""
        progress = self.progress
        is_crowded = len(progress.open) >= FEW_HOLES
        return is_crowded and self.ready[0][1] & OFFSET_MASK >= max(progress.frontier, progress.limit())

    def add(self, entries: Sequence[Entry], read_to: int) -> None:
        """Take all the messages that there are from `self.read_to` up to `read_to`."""
        progress = self.progress
        if self.read_to < progress.frontier:
            present = {entry[1] & OFFSET_MASK for entry in entries}
            for offset in [offset for offset in progress.open if self.read_to <= offset < read_to]:
                if offset not in present:  # it has expired
                    progress.acknowledge(offset)
            read_to = next((offset for offset in progress.open if offset >= read_to), max(read_to, progress.frontier))
        self.ready.extend(entries)
        self.ready_bytes += sum([entry[3] for entry in entries])
        self.read_to = read_to
        if not self.ready and not progress.open:
            progress.pass_to(read_to)


class Deliveries:
    def __init__(self, terms: Terms, seeks: int, progress: Iterable[Progress]) -> None:
        self.terms, self.seeks = terms, seeks
        self.lanes = [Lane(each) for each in progress]
        self.leases: dict[int, tuple[float, Entry, str]] = {}
        """By place: the deadline and the reader of each message that is out."""
        self.failures: dict[int, int] = {}
        self.dead: list[Entry] = []
        """For the shell to move to the dead-letter stream, and then acknowledge."""
        self._left: deque[str] = deque(maxlen=READERS_REMEMBERED)
        self._returned: list[tuple[int, int, Entry]] = []
        self._turn = count()
        self._leased_bytes = 0
        self._earliest_deadline = inf

    def change_terms(self, terms: Terms) -> None:
        self.terms = terms
        while self.dead and not terms.dead_letter_stream:
            self._return(self.dead.pop())

    def has_room(self, reader: str) -> bool:
        if reader in self._left:
            return False
        if self.terms.ordered and self.leases:  # one reader has them all, and meanwhile no other gets any
            _, _, holder = next(reversed(self.leases.values()))
            if reader != holder:
                return False
        return len(self.leases) < self.terms.buffer_size and self._leased_bytes < OUTSTANDING_BYTES

    def take(self, most: int, ends: Sequence[int], now: float, reader: str = "") -> list[DataMessage]:
        """Deliver the oldest messages. `ends` has each partition's next offset."""
        if not self.has_room(reader):
            return []
        most = min(most, self.terms.buffer_size - len(self.leases))
        deadline, full_bytes = now + self.terms.acknowledge_seconds, self._leased_bytes + BATCH_BYTES
        batch: list[DataMessage] = []
        while self._returned and len(batch) < most:
            entry = self._returned[0][2]
            if batch and self._leased_bytes + entry[3] > full_bytes:
                break
            heappop(self._returned)
            if self._is_open(entry[1]):
                self.leases[entry[1]] = deadline, entry, reader
                self._leased_bytes += entry[3]
                batch.append(entry[2])
        if not self._returned:
            while len(batch) < most and self._take_run(batch, most, full_bytes, ends, deadline, reader):
                pass
        if batch:
            self._earliest_deadline = min(self._earliest_deadline, deadline)
        return batch

    def _take_run(
        self, batch: list[DataMessage], most: int, full_bytes: int, ends: Sequence[int], deadline: float, reader: str
    ) -> bool:
        """Take from the lane with the oldest message, until another's is older. Says whether to go on."""
        oldest, oldest_order, bound = None, inf, inf
        for lane, end in zip(self.lanes, ends, strict=True):
            if not lane.ready:
                if self.terms.ordered and lane.read_to < end:
                    return False  # what it has not read yet may be older
            elif self.terms.ordered or not lane.is_paused:
                order = lane.ready[0][0]
                if order < oldest_order:
                    oldest, oldest_order, bound = lane, order, oldest_order
                elif order < bound:
                    bound = order
        if oldest is None:
            return False
        ready, progress, leases = oldest.ready, oldest.progress, self.leases
        limit, is_plain = progress.limit(), not self.seeks
        while ready and len(batch) < most:
            order, place, message, size = entry = ready[0]
            offset = place & OFFSET_MASK
            if order > bound:
                break
            is_new = offset >= progress.frontier
            if is_new and len(progress.open) >= FEW_HOLES and offset >= limit:
                return not self.terms.ordered
            if batch and self._leased_bytes + size > full_bytes:
                return False
            ready.popleft()
            oldest.ready_bytes -= size
            if is_new:
                if offset > progress.frontier:
                    progress.pass_to(offset)
                progress.open[offset] = None
                progress.frontier = offset + 1
            elif offset not in progress.open:
                continue
            if not is_plain or offset < oldest.seen_to:
                entry = self._own_copy(entry, offset < oldest.seen_to)
                message = entry[2]
            leases[place] = deadline, entry, reader
            self._leased_bytes += size
            batch.append(message)
        return True

    def acknowledge(self, places: Iterable[int]) -> bool:
        """False if some message was too far ahead of those delivered to be recorded."""
        lanes, leases, failures, all_recorded = self.lanes, self.leases, self.failures, True
        for place in places:
            if lease := leases.pop(place, None):
                self._leased_bytes -= lease[1][3]
            if failures:
                failures.pop(place, None)
            if not lanes[place >> PARTITION_SHIFT].progress.acknowledge(place & OFFSET_MASK):
                all_recorded = False
        return all_recorded

    def extend(self, places: Iterable[int], deadline: float) -> None:
        for place in places:
            if lease := self.leases.get(place):
                self.leases[place] = deadline, lease[1], lease[2]
        self._earliest_deadline = min(self._earliest_deadline, deadline)

    def expire(self, now: float) -> bool:
        """Take back what is overdue, and say whether there was any."""
        if now < self._earliest_deadline:
            return False
        overdue = [place for place, (deadline, _, _) in self.leases.items() if deadline <= now]
        self.take_back(overdue, has_failed=True)
        self._earliest_deadline = min((deadline for deadline, _, _ in self.leases.values()), default=inf)
        return bool(overdue)

    def take_back(self, places: Iterable[int], has_failed: bool) -> None:
        entries = [self.leases[place][1] for place in set(places) if place in self.leases]
        blamed = entries if has_failed else []
        if entries and self.terms.ordered:
            # All later ones follow it again. They only waited behind it, so that does not count against them.
            first = min(entries, key=lambda entry: entry[0])
            entries = [entry for _, entry, _ in self.leases.values() if entry[0] >= first[0]]
            blamed = [first] if has_failed else []
        most = self.terms.maximum_deliveries
        for entry in blamed if most else ():
            self.failures[entry[1]] = self.failures.get(entry[1], 0) + 1
        for entry in sorted(entries, key=lambda entry: entry[0]):
            del self.leases[entry[1]]
            self._leased_bytes -= entry[3]
            if most and self.failures.get(entry[1], 0) >= most:
                self.dead.append(entry)
            else:
                self._return(entry)

    def rewind(self, reader: str) -> None:
        """A reader has gone, so the next one need not wait for the deadline."""
        if self.terms.ordered:
            self._release(reader)

    def leave(self, reader: str) -> None:
        """A call of its own may still be waiting, and must not take what it gives back."""
        self._left.append(reader)
        self._release(reader)

    def _release(self, reader: str) -> None:
        self.take_back([place for place, (_, _, holder) in self.leases.items() if holder == reader], has_failed=False)

    def _return(self, entry: Entry) -> None:
        heappush(self._returned, (entry[0], next(self._turn), self._own_copy(entry, True)))

    def _is_open(self, place: int) -> bool:
        return place & OFFSET_MASK in self.lanes[place >> PARTITION_SHIFT].progress.open

    def _own_copy(self, entry: Entry, was_delivered: bool) -> Entry:
        """A stream's subscriptions share its entries, which are made for a first delivery before any seek."""
        order, place, shared, size = entry
        message = DataMessage()
        message.CopyFrom(shared)
        message.index, message.redelivary = str(self.seeks << SEEKS_SHIFT | place), was_delivered
        return order, place, message, size
