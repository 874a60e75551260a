"""Asking the broker where a topic's partitions start and end."""

import asyncio
import time
from collections.abc import Iterable

from confluent_kafka import IsolationLevel, KafkaException, TopicPartition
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
            found = await asyncio.to_thread(self._admin.list_topics, topic, self._timeout_seconds)
            if error := found.topics[topic].error:
                raise KafkaException(error)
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
