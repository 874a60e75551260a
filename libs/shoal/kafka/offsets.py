"""Asking the broker where a topic's partitions start and end."""

import asyncio
import time
from collections.abc import Iterable

from confluent_kafka import Consumer, IsolationLevel, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec

LEADERS_KEPT_SECONDS = 60


class Offsets:
    def __init__(self, admin: AdminClient, timeout_seconds: float = 5) -> None:
        self._admin, self._timeout_seconds = admin, timeout_seconds
        self._leaders_known_until: dict[str, float] = {}

    async def at(self, topic: str, partitions: Iterable[int], where: OffsetSpec) -> dict[int, int]:
        """-1 for a partition that has nothing as late as a given time. Raises KafkaException."""
        # Left to find the leaders itself, the client can crash the process, and goes on quoting a leader's old epoch.
        if time.monotonic() > self._leaders_known_until.get(topic, 0):
            await asyncio.to_thread(learn_leaders, self._admin, topic, self._timeout_seconds)
            self._leaders_known_until[topic] = time.monotonic() + LEADERS_KEPT_SECONDS
        wanted = {TopicPartition(topic, partition): where for partition in partitions}
        answers = self._admin.list_offsets(
            wanted, isolation_level=IsolationLevel.READ_COMMITTED, request_timeout=self._timeout_seconds
        )
        try:
            offsets = await asyncio.gather(*map(asyncio.wrap_future, answers.values()))
        except KafkaException:
            self._leaders_known_until.pop(topic, None)
            raise
        return {place.partition: answer.offset for place, answer in zip(answers, offsets, strict=True)}


def learn_leaders(client: AdminClient | Producer | Consumer, topic: str, timeout_seconds: float) -> None:
    """Raises KafkaException unless the client now knows who leads each of the topic's partitions."""
    found = client.list_topics(topic, timeout=timeout_seconds).topics[topic]
    if found.error or any(partition.leader < 0 for partition in found.partitions.values()):
        raise KafkaException(found.error or KafkaError(KafkaError.LEADER_NOT_AVAILABLE))
