"""How long each customer's attempts have held runners, by type and day."""

from msgspec import Struct
from msgspec.structs import replace

from shoal.core import View
from shoal.messages.events import UsageCounted
from shoal.messages.topics import AGENDAS, DAY_MS
from shoal_scheduler.core.model import Operation
from shoal_scheduler.core.part import Part

TELL_AFTER_MS = 500
KEPT_MS = 400 * DAY_MS


class Untold(Struct):
    customer_id: str
    type: str
    since_ms: int
    slot_ms: int = 0
    attempts: int = 0


class Usage(Part):
    def restore(self) -> None:
        self._untold = self.context.table("untold-usage", Untold)
        self._totals = self.context.archive("usage", UsageCounted, View(AGENDAS, lambda total: [total]))
        for key, untold in self._untold.items():
            self.context.timers.set(("usage", key), untold.since_ms + TELL_AFTER_MS)

    def count(self, operation: Operation) -> None:
        if not operation.started_ms or operation.type == "awaitJob":
            return
        now_ms, customer_id = self.context.now_ms, operation.agenda.customer_id
        key = f"{len(customer_id)}:{customer_id}:{operation.type}"
        untold = self._untold.get(key)
        if untold is None:
            untold = Untold(customer_id, operation.type, now_ms)
            self.context.timers.set(("usage", key), now_ms + TELL_AFTER_MS)
        untold.slot_ms += now_ms - operation.started_ms
        untold.attempts += 1
        self._untold.put(key, untold)

    def on_timer(self, key: str) -> None:
        untold = self._untold[key]
        self._untold.delete(key)
        day_ms = untold.since_ms - untold.since_ms % DAY_MS
        nothing = UsageCounted(self.context.partition, untold.customer_id, untold.type, day_ms, 0, 0)
        total = self._totals.get(f"{day_ms}:{key}") or nothing
        total = replace(total, slot_ms=total.slot_ms + untold.slot_ms, attempts=total.attempts + untold.attempts)
        self._totals.put(f"{day_ms}:{key}", total, day_ms + KEPT_MS)
        self.book.tell(total)
