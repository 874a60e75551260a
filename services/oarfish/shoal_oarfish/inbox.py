"""The way from any replica to the core that owns a job."""

from collections.abc import AsyncIterator
from typing import Any

import msgspec

from shoal.kafka.cluster import Cluster
from shoal.kafka.outbox import Outbox
from shoal.kafka.reader import Reader
from shoal.kafka.requests import Requests
from shoal.messages.oarfish import AskStatus, AskTriggers, JobEnded, JobState, Subscribe
from shoal.messages.topics import OARFISH_ANSWERS, OARFISH_COMMANDS
from shoal_oarfish.core.triggers import Slice


class Inbox:
    """Each call may raise KafkaUnavailable."""

    def __init__(self, cluster: Cluster, outbox: Outbox) -> None:
        self._cluster, self._outbox, self._requests = cluster, outbox, Requests(outbox)
        self.answers = Reader(cluster, OARFISH_ANSWERS, self._take)

    async def store(self, ended: JobEnded) -> None:
        await self._outbox.publish(OARFISH_COMMANDS, self._cluster.partition_of(ended.job_id), ended)

    async def subscribe(self, job_id: str, state: JobState, customer_id: str, url: str) -> None:
        command = Subscribe(job_id, state, customer_id, url, self._requests.new_id())
        await self._ask(self._cluster.partition_of(job_id), command)

    async def status(self, job_id: str, customer_ids: tuple[str, ...]) -> str:
        question = AskStatus(job_id, customer_ids, self._requests.new_id())
        return msgspec.json.decode(await self._ask(self._cluster.partition_of(job_id), question), type=str)

    async def triggers(self, customer_ids: tuple[str, ...]) -> AsyncIterator[list[str]]:
        for partition in range(self._cluster.partitions):
            after: str | None = ""
            while after is not None:
                question = AskTriggers(customer_ids, after, self._requests.new_id())
                found = msgspec.json.decode(await self._ask(partition, question), type=Slice)
                yield found.triggers
                after = found.last_job_id

    async def _ask(self, partition: int, command: Subscribe | AskStatus | AskTriggers) -> str:
        answer = await self._requests.ask(OARFISH_COMMANDS, partition, command.request_id, command)
        return answer.body_json

    def _take(self, _partition: int, _key: str, answers: list[Any]) -> None:
        for answer in answers:
            self._requests.answered(answer)
