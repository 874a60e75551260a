"""Keeping every partition's copy of the catalog the same.

Partition 0 checks a change, and each partition passes it to the next. The last one answers, so that by then no
partition can still decide by the old entry.
"""

from shoal.core import View
from shoal.domain.catalog_rules import check_removable, checked_entry
from shoal.domain.problems import Refusal
from shoal.messages.base import Answer, Message
from shoal.messages.commands import DeleteCatalogEntry, PutCatalogEntry
from shoal.messages.events import CatalogChanged, insight_limit, type_limit
from shoal.messages.internal import CheckEntryUnused, SpreadCatalogEntry
from shoal.messages.topics import CATALOG, COMMANDS
from shoal_scheduler.core.part import Part


class Cataloguer(Part):
    def restore(self) -> None:
        self._is_last = self.context.partition == self.context.partitions - 1
        view = View[CatalogChanged](CATALOG, lambda entry: [entry]) if self._is_last else None
        self._entries = self.context.table("catalog", CatalogChanged, view)
        for entry in self._entries.values():
            self.scheduler.catalog.apply(entry.kind, entry.id, entry.entry_json)

    def put(self, command: PutCatalogEntry) -> None:
        text = checked_entry(self.scheduler.catalog, command, self.scheduler.limits, self.context.now_ms)
        self.spread(SpreadCatalogEntry(command.kind, command.id, text, command.request_id))

    def delete(self, command: DeleteCatalogEntry) -> None:
        check_removable(self.scheduler.catalog, command.kind, command.id)
        check = CheckEntryUnused(command.kind, command.id, command.request_id)
        if self._is_last or command.kind not in ("customer", "insight"):
            self.check_unused(check)
        else:
            self._pass(self.context.partitions - 1, check)

    def check_unused(self, check: CheckEntryUnused) -> None:
        for agenda in self.book.live.values() if check.kind in ("customer", "insight") else ():
            if check.id == (agenda.customer_id if check.kind == "customer" else agenda.definition.accepted.insight_id):
                raise Refusal.of(409, f"{check.kind} {check.id!r} has agendas that have not ended; cancel them first")
        if self.context.partition:
            return self._pass(self.context.partition - 1, check)
        check_removable(self.scheduler.catalog, check.kind, check.id)
        return self.spread(SpreadCatalogEntry(check.kind, check.id, "", check.request_id))

    def spread(self, change: SpreadCatalogEntry) -> None:
        scheduler, event = self.scheduler, CatalogChanged(change.kind, change.id, change.entry_json)
        limit = {"limit": type_limit, "insight": insight_limit}.get(change.kind, lambda _: "")(change.id)
        was_limited = limit and scheduler.slots.maximum(limit) is not None
        scheduler.catalog.apply(change.kind, change.id, change.entry_json)
        if change.entry_json:
            self._entries.put(f"{change.kind}/{change.id}", event)
        else:
            self._entries.delete(f"{change.kind}/{change.id}")
        if limit:
            scheduler.slots.stir(limit)
            if not was_limited and scheduler.slots.maximum(limit) is not None:
                scheduler.leases.impose(limit)
        elif change.kind == "schedule":
            scheduler.schedules.on_changed(change.id)
        if self._is_last:
            self.context.tell(CATALOG.events, event)
            self.answer(Answer(change.request_id, 200))
        else:
            self._pass(self.context.partition + 1, change)

    def answer(self, answer: Answer) -> None:
        if answer.request_id:
            self.context.tell(CATALOG.events, answer)

    def announce(self) -> None:
        for entry in self._entries.values() if self._is_last else ():
            self.context.tell(CATALOG.events, entry)

    def _pass(self, partition: int, message: Message) -> None:
        self.context.send(COMMANDS, partition, message)
