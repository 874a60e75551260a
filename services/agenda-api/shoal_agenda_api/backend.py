"""All that the routes work with: the feeds, the read model, and the way to send a command."""

import asyncio
import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from confluent_kafka.admin import OffsetSpec

from shoal.clock import now_ms
from shoal.kafka.catalog import CatalogMirror
from shoal.kafka.reader import Reader
from shoal.kafka.requests import Requests
from shoal.messages.base import Answer, Message, ServiceStatus
from shoal.messages.events import AgendaAccepted
from shoal.messages.topics import AGENDAS, COMMANDS, DEAD_LETTERS, HATCHERY, LOGS, OARFISH, STATUS, Topic
from shoal.service import Service
from shoal_agenda_api.caps import Account, Accounts, BacklogFull
from shoal_agenda_api.model import agenda_queries, agendas, dead_letters, deliveries, logs, registry, tables
from shoal_agenda_api.model.database import Database, url_of
from shoal_agenda_api.model.freshness import Freshness
from shoal_agenda_api.model.projection import Projection
from shoal_agenda_api.model.recent import ANY_AGENDA, Recent, Watchers

STATUS_LIFE_MS = 120_000
"""How long a replica that has gone silent is still shown."""


class Backend:
    def __init__(self, service: Service) -> None:
        self._service, self.config, self.cluster, self.outbox = service, service.config, service.cluster, service.outbox
        self.stopping = service.stopping
        self.is_ready = False
        self.requests = Requests(service.outbox)
        self.mirror = CatalogMirror(self.cluster, self.config.token)
        self.mirror.listeners.append(lambda event: self._take_answers([event]))
        self.catalog = self.mirror.catalog
        self.catalog_freshness = Freshness(self.mirror.reader)
        self.database = Database(url_of(self.config))
        self.recent, self.log_watchers = Recent(), Watchers()
        self.statuses: dict[tuple[str, str], ServiceStatus] = {}
        self._accounts = Accounts()

        project = partial(Projection, self.cluster, self.database)
        log_batch = partial(logs.LogBatch, self.config.api.log_bytes)
        self.agendas = project(AGENDAS, agendas.TABLES, agendas.AgendaBatch, self._take_events)
        self.logs = project(LOGS, logs.TABLES, log_batch, self._take_logs)
        self.deliveries = project(OARFISH, deliveries.TABLES, deliveries.DeliveryBatch, self._take_answers)
        self.registry = project(HATCHERY, [tables.registry], registry.RegistryBatch)
        self.dead_letters = project(DEAD_LETTERS, [tables.dead_letters], dead_letters.LetterBatch)

    async def start(self) -> None:
        """Return once the catalog and the agendas are known, however long a rebuild takes."""
        spawn = self._service.spawn
        others = (self.logs, self.deliveries, self.registry, self.dead_letters)
        spawn(self.mirror.run())
        spawn(self._follow_statuses())
        async with self.database.building(self.cluster.layout.id):
            for projection in (self.agendas, *others):
                spawn(projection.write_lazily())
            await asyncio.gather(*(projection.prepare() for projection in (self.agendas, *others)))
        spawn(self.agendas.follow())
        await self.agendas.reader.caught_up(None)
        # Only now, or logs could be taken for those of deleted agendas.
        for projection in others:
            spawn(projection.follow())
        await self.mirror.loaded.wait()
        self.recent.ended.clear()
        self.is_ready = True

    def release_waiters(self) -> None:
        for watchers in (self.recent.ends, self.recent.changes, self.log_watchers):
            for progress_id in list(watchers.waiting):
                watchers.wake(progress_id)

    async def ask(self, partition: int, command: Callable[[str], Message], topic: Topic = COMMANDS) -> Answer:
        """`command` takes a request id. A refusal is raised."""
        request_id = self.requests.new_id()
        return await self.requests.ask(topic, partition, request_id, command(request_id))

    async def admit(self, customer_id: str) -> Account:
        """Raises TooMuch if the customer is at a cap. The caller counts its command in `undecided` at once."""
        customer, defaults = self.catalog.customers.get(customer_id), self.config.api
        rate = (customer and customer.maximum_submissions_per_second) or defaults.maximum_submissions_per_second
        cap = defaults.maximum_backlog if not customer or customer.maximum_backlog is None else customer.maximum_backlog
        account = self._accounts.of(customer_id, time.monotonic())
        if account.backlog_bound >= cap:
            account.check_rate(rate, time.monotonic())
            await self._count_backlog(account, customer_id, cap, exactly=False)
            if account.backlog_bound >= cap:
                await self._count_backlog(account, customer_id, cap, exactly=True)
            if account.backlog_bound >= cap:
                raise BacklogFull(429, f"the customer may have {cap} agendas that have not ended (maximumBacklog)", 2)
        account.check_rate(rate, time.monotonic())
        return account

    async def _count_backlog(self, account: Account, customer_id: str, cap: int, exactly: bool) -> None:
        """Far below the cap, it will do to take every message that SQL lacks for a new agenda."""
        opened, unwritten = account.opened, 0 if exactly else self.agendas.unwritten_messages
        if exactly:
            await self.agendas.flush()
        stored = await self.database.read(agenda_queries.backlog, customer_id, cap)
        # A count that stopped at the cap bounds nothing.
        account.others_open = stored + unwritten - opened if stored < cap else math.inf

    def _take_events(self, events: list[Any]) -> None:
        take = self.recent.take
        self.recent.changes.wake(ANY_AGENDA)
        for event in events:
            if type(event) is Answer:
                self.requests.answered(event)
            else:
                take(event)
                if type(event) is AgendaAccepted:
                    self._accounts.accepted(event.customer_id)

    def _take_answers(self, events: list[Any]) -> None:
        for event in events:
            if type(event) is Answer:
                self.requests.answered(event)

    def _take_logs(self, batches: list[Any]) -> None:
        for batch in batches:
            self.log_watchers.wake(batch.progress_id)

    async def _follow_statuses(self) -> None:
        def take(_partition: int, _key: str, statuses: list[Any]) -> None:
            oldest_ms = now_ms() - STATUS_LIFE_MS
            heard = self.statuses | {(status.service, status.instance): status for status in statuses}
            self.statuses = {name: status for name, status in heard.items() if status.time_ms > oldest_ms}

        reader = Reader(self.cluster, STATUS, take)
        starts, ends = await reader.cursors_at(OffsetSpec.for_timestamp(now_ms() - STATUS_LIFE_MS)), await reader.ends()
        await reader.run(starts if starts[0].next_offset >= 0 else ends)
