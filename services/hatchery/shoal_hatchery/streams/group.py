"""A subscription's consumer group. It has no members, so its owner may commit without joining.

An admin client could serve every group at once, but librdkafka aborts the process when such a call outlasts an outage.
"""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from confluent_kafka import Consumer, KafkaException, TopicPartition

from shoal.kafka.cluster import Cluster
from shoal.kafka.outbox import KafkaUnavailable
from shoal_hatchery.streams.broker import PATIENCE_SECONDS

logger = logging.getLogger(__name__)

Commit = tuple[int, str]
"""An offset, negative if there is none, and its metadata."""


class Group:
    def __init__(self, cluster: Cluster, name: str, topic: str, partitions: int) -> None:
        self._cluster, self._name, self._topic, self._partitions = cluster, name, topic, partitions
        self._client: _Client | None = None
        self.used_at = 0.0

    async def committed(self) -> list[Commit]:
        wanted = [TopicPartition(self._topic, partition) for partition in range(self._partitions)]
        places = await self._call(lambda consumer: consumer.committed(wanted, PATIENCE_SECONDS))
        return [(place.offset, place.metadata or "") for place in sorted(places, key=lambda place: place.partition)]

    async def commit(self, commits: Sequence[Commit]) -> None:
        places = [TopicPartition(self._topic, partition, *commit) for partition, commit in enumerate(commits)]
        await self._call(lambda consumer: consumer.commit(offsets=places, asynchronous=False))

    def rest(self) -> None:
        """Give up its threads and connections, until the next call."""
        if self._client:
            self._client.close()
            self._client = None

    async def _call(self, call: Callable[[Consumer], list[TopicPartition]]) -> list[TopicPartition]:
        self._client = client = self._client or _Client(self._cluster, self._name)
        self.used_at = math.inf
        try:
            async with asyncio.timeout(2 * PATIENCE_SECONDS):  # a commit can wait for minutes
                places = await asyncio.wrap_future(client.thread.submit(lambda: call(client.consumer)))
            if refused := [place.error for place in places if place.error]:
                raise KafkaException(refused[0])
            return places
        except KafkaException as error:
            logger.warning("the offsets of group %s: %s", self._name, error.args[0].str())
            raise KafkaUnavailable from None
        except TimeoutError:
            raise KafkaUnavailable from None
        finally:
            self.used_at = time.monotonic()


class _Client:
    """A consumer's calls block, so it has a thread of its own."""

    def __init__(self, cluster: Cluster, group: str) -> None:
        # The session time-out is also how long a commit waits for the group's broker.
        session_ms = cluster.config.session_timeout_seconds * 1000
        self.consumer = cluster.consumer(group_id=group, session_timeout_ms=session_ms)
        self.thread = ThreadPoolExecutor(1, "group")

    def close(self) -> None:
        self.thread.submit(self.consumer.close)
        self.thread.shutdown(wait=False)
