"""Runs a schedule's template for each message of its stream.

An agenda's id comes from its message's place, and the message is acknowledged only once the broker has the submission.
A crash can therefore repeat a submission, which the scheduler takes for the same agenda, but cannot lose one.
"""

import asyncio
import logging
from collections.abc import Awaitable

from shoal.clock import now_ms
from shoal.config import Config
from shoal.domain.catalog import Catalog, Schedule
from shoal.domain.problems import Refusal
from shoal.domain.templates import expand_for
from shoal.domain.values import dump, load_untrusted
from shoal.kafka.cluster import Cluster
from shoal.kafka.outbox import KafkaUnavailable, Outbox
from shoal.messages.base import DeadLetter
from shoal.messages.commands import SubmitAgenda
from shoal.messages.hatchery import OpenStream, Remove, Subscribe, SubscriptionChanged, Terms
from shoal.messages.topics import COMMANDS, DEAD_LETTERS
from shoal.stubs.scynet_pb2 import DataMessage, PullRequest
from shoal.stubs.streams_pb2 import Settlement
from shoal_hatchery.directory import Directory
from shoal_hatchery.streams.records import OFFSET_MASK, encode
from shoal_hatchery.streams.router import Router

logger = logging.getLogger(__name__)

BATCH = 200
RETRY_SECONDS = 1


def subscription_id(schedule_id: str) -> str:
    return f"schedule:{schedule_id}"


class Schedules:
    def __init__(
        self, config: Config, cluster: Cluster, outbox: Outbox, catalog: Catalog, directory: Directory, router: Router
    ) -> None:
        self._limits, self._cluster, self._outbox = config.limits, cluster, outbox
        self._catalog, self._directory, self._router = catalog, directory, router

    def is_wanted(self, row: SubscriptionChanged) -> bool:
        schedule = self._catalog.schedules.get(row.terms.schedule_id)
        return schedule is not None and (schedule.customer_id, schedule.stream) == (row.customer_id, row.stream)

    async def subscribe(self, schedule: Schedule) -> None:
        customer_id, stream = schedule.customer_id or "", schedule.stream or ""
        terms = Terms(True, BATCH, 0, 60, schedule_id=schedule.id)
        await self._directory.ask(OpenStream("", customer_id, stream))
        await self._directory.ask(Subscribe("", customer_id, subscription_id(schedule.id), stream, terms))

    async def unsubscribe(self, row: SubscriptionChanged) -> None:
        await self._directory.ask(Remove("", row.customer_id, row.id, "subscription"))

    async def run(self, row: SubscriptionChanged) -> None:
        """Until cancelled, which must happen as soon as the schedule is paused or no longer wants this stream."""
        customer_id, id, call = row.customer_id, row.id, self._router.call
        while True:
            try:
                await call(customer_id, id, Settlement(rewind=True))
                while True:
                    batch = (await call(customer_id, id, PullRequest())).messages
                    if batch:
                        schedule = self._catalog.schedules[row.terms.schedule_id]
                        await asyncio.gather(*[self._fire(schedule, row, message) for message in batch])
                        await call(customer_id, id, Settlement(acknowledge=[message.index for message in batch]))
            except (KafkaUnavailable, Refusal):
                await asyncio.sleep(RETRY_SECONDS)

    def _fire(self, schedule: Schedule, row: SubscriptionChanged, message: DataMessage) -> Awaitable[None]:
        offset = int(message.index) & OFFSET_MASK
        agenda_id = f"{schedule.id}@{row.topic[-8:]}-{message.partition}-{offset}"
        try:
            payload = load_untrusted(_text(message.data), self._limits, "the message")
            about = {"message.key": message.key, "message.partitionKey": message.partitionKey}
            agenda = expand_for(schedule, self._catalog, payload, self._limits, about)
        except Refusal as refusal:
            reason = f"schedule {schedule.id!r} made no agenda: {refusal.problems[0].text}"
            logger.warning("%s, partition %d, offset %d: %s", row.topic, message.partition, offset, reason)
            record = encode(message.key, 0, message.data)
            letter = DeadLetter(row.topic, message.partition, offset, now_ms(), reason, record)
            return self._outbox.confirmation(DEAD_LETTERS, 0, letter)
        submission = SubmitAgenda(agenda_id, dump(agenda))
        return self._outbox.confirmation(COMMANDS, self._cluster.partition_of(agenda_id), submission)


def _text(data: bytes) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise Refusal.of(400, "the message is not UTF-8 text") from None
