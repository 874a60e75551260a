"""What a replica does because it owns partitions of the registry's inbox."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from shoal.domain.problems import Refusal
from shoal.kafka.catalog import CatalogMirror
from shoal.kafka.outbox import KafkaUnavailable
from shoal.messages.base import Answer
from shoal.messages.events import CatalogChanged
from shoal.messages.hatchery import Removed, StreamChanged, SubscriptionChanged
from shoal_hatchery.core import REGISTRY_PARTITION
from shoal_hatchery.core.jobs import Job, TakeOver
from shoal_hatchery.directory import Change, Directory
from shoal_hatchery.keeper import Keeper
from shoal_hatchery.peers import Peers
from shoal_hatchery.streams.desk import Desk
from shoal_hatchery.streams.router import Router
from shoal_hatchery.streams.schedules import Schedules, subscription_id
from shoal_hatchery.tasks import Tasks

logger = logging.getLogger(__name__)

Work = Callable[[], Coroutine[Any, Any, None]]
RETRY_SECONDS = 5


class Duties:
    """The host's `Effects`."""

    def __init__(
        self,
        catalog: CatalogMirror,
        directory: Directory,
        keeper: Keeper,
        desk: Desk,
        router: Router,
        peers: Peers,
        schedules: Schedules,
    ) -> None:
        self._catalog, self._directory, self._keeper, self._desk = catalog, directory, keeper, desk
        self._router, self._peers, self._schedules = router, peers, schedules
        self._loop = asyncio.get_running_loop()
        self._owning, self._standing = Tasks(), Tasks()
        catalog.listeners.append(self._notice_catalog)
        directory.listeners.append(self._notice)

    def perform(self, partition: int, effects: list[Any]) -> None:
        self._loop.call_soon_threadsafe(self._perform, partition, effects)

    def drop(self, partition: int) -> None:
        self._loop.call_soon_threadsafe(self._drop, partition)

    def _perform(self, partition: int, effects: list[Job | TakeOver]) -> None:
        for effect in effects:
            if isinstance(effect, TakeOver):
                self._owning.start(partition, self._own(partition))
            else:
                self._keeper.perform(effect)

    def _drop(self, partition: int) -> None:
        self._owning.cancel(partition)
        self._desk.give_up(partition)
        if partition == REGISTRY_PARTITION:
            self._keeper.drop_all()
        self._review()

    async def _own(self, partition: int) -> None:
        await self._directory.reader.caught_up(None)  # it must know of the last owner's seeks
        self._desk.partitions.add(partition)
        self._review()
        await self._router.answer_calls(partition)

    def _notice_catalog(self, event: CatalogChanged | Answer) -> None:
        if isinstance(event, CatalogChanged) and event.kind == "schedule":
            self._review()

    def _notice(self, change: Change) -> None:
        match change:
            case StreamChanged() if change.peer and ("relay", change.topic) not in self._standing:
                self._review()
            case SubscriptionChanged() if change.terms.schedule_id and ("run", change.group) not in self._standing:
                self._review()
            case Removed(kind="stream" | "subscription"):
                self._review()

    def _review(self) -> None:
        """Start what is wanted and is not running, and cancel the opposite."""
        wanted = self._wanted() if self._desk.partitions else {}
        for name in self._standing:
            if name not in wanted:
                self._standing.cancel(name)
        for name, work in wanted.items():
            if name not in self._standing:
                self._standing.start(name, _persist(work))

    def _wanted(self) -> dict[tuple[Any, ...], Work]:
        directory, schedules, entries = self._directory, self._schedules, self._catalog.catalog.schedules
        wanted: dict[tuple[Any, ...], Work] = {}
        keeps_registry = REGISTRY_PARTITION in self._desk.partitions
        for stream in directory.streams.all():
            if stream.peer and self._desk.owns(stream):
                wanted["relay", stream.topic] = partial(self._peers.relay, stream)
        for row in directory.subscriptions.all():
            if not row.terms.schedule_id:
                continue
            if not schedules.is_wanted(row):
                if keeps_registry:
                    wanted["unsubscribe", row.group] = partial(self._unsubscribe, row)
            elif self._desk.owns(row) and not entries[row.terms.schedule_id].paused:
                wanted["run", row.group] = partial(schedules.run, row)
        for id, schedule in entries.items() if keeps_registry else ():
            if schedule.stream and not directory.subscriptions.get(schedule.customer_id or "", subscription_id(id)):
                wanted["subscribe", id, schedule.customer_id, schedule.stream] = partial(schedules.subscribe, schedule)
        return wanted

    async def _unsubscribe(self, row: SubscriptionChanged) -> None:
        await self._catalog.reader.caught_up()  # the schedule may only be too new to be known here
        if not self._schedules.is_wanted(row):
            await self._schedules.unsubscribe(row)


async def _persist(work: Work) -> None:
    while True:
        try:
            return await work()
        except (KafkaUnavailable, Refusal) as error:
            logger.warning("a schedule's subscription has to wait: %s", str(error) or "Kafka is away")
            await asyncio.sleep(RETRY_SECONDS)
