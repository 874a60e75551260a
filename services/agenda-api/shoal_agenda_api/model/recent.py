"""The latest agendas, whole and in memory, so that a verdict or a `wait` is answered without SQL."""

import asyncio
from collections import Counter, OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from msgspec import Struct

from shoal.messages.events import (
    ENDED,
    AgendaAccepted,
    AgendaChanged,
    AgendaDeleted,
    OperationChanged,
    OperationRemoved,
)
from shoal_agenda_api.model.summary import EVENT_BYTES, bytes_of

BUDGET_BYTES = 32 << 20
LARGEST_BYTES = BUDGET_BYTES // 8
ANY_AGENDA = ""
"""Watch the changes of this to hear of all."""


class Whole(Struct, gc=False):
    accepted: AgendaAccepted
    size: int
    status: AgendaChanged | None = None
    operations: dict[int, OperationChanged] = {}

    @property
    def has_ended(self) -> bool:
        return self.status is not None and self.status.state in ENDED


class Watchers:
    """Those who wait for news of an agenda."""

    def __init__(self) -> None:
        self.waiting: dict[str, set[asyncio.Future[None]]] = {}

    @contextmanager
    def watch(self, progress_id: str, news: asyncio.Future[None] | None = None) -> Iterator[asyncio.Future[None]]:
        """Enter before looking, so that no news falls between the look and the wait."""
        news = news or asyncio.Future[None]()
        others = self.waiting.setdefault(progress_id, set())
        others.add(news)
        try:
            yield news
        finally:
            others.discard(news)
            if not others and self.waiting.get(progress_id) is others:
                del self.waiting[progress_id]

    def wake(self, progress_id: str) -> None:
        for news in self.waiting.pop(progress_id, ()):
            if not news.done():
                news.set_result(None)


class Recent:
    def __init__(self) -> None:
        self.agendas: OrderedDict[str, Whole] = OrderedDict()
        self.ends, self.changes = Watchers(), Watchers()
        self.ended = Counter[str]()
        """Runs, by state, since this replica became ready."""
        self._size = 0

    def take(self, event: Any) -> None:
        kind = type(event)
        if kind is OperationChanged:
            if whole := self.agendas.get(event.progress_id):
                whole.operations[event.number] = event
                self._grow(whole, bytes_of(event))
        elif kind is AgendaChanged:
            if whole := self.agendas.get(event.progress_id):
                whole.status = event
                self._grow(whole, len(event.added_params_json))
            if event.state in ENDED:
                self.ended[event.state] += 1
                self.ends.wake(event.progress_id)
        elif kind is AgendaAccepted:
            self._forget(event.progress_id)
            whole = self.agendas[event.progress_id] = Whole(event, 0)
            self._grow(whole, 3 * EVENT_BYTES + len(event.agenda_json))
        elif kind is OperationRemoved:
            self._forget(event.progress_id)
        elif kind is AgendaDeleted:
            self._forget(event.progress_id)
            self.ends.wake(event.progress_id)
        else:
            return
        if event.progress_id in self.changes.waiting:
            self.changes.wake(event.progress_id)

    def _grow(self, whole: Whole, size: int) -> None:
        whole.size += size
        self._size += size
        if whole.size > LARGEST_BYTES:
            self._forget(whole.accepted.progress_id)
        while self._size > BUDGET_BYTES:
            self._size -= self.agendas.popitem(last=False)[1].size

    def _forget(self, progress_id: str) -> None:
        if whole := self.agendas.pop(progress_id, None):
            self._size -= whole.size
