"""Sending a command and awaiting its answer."""

import asyncio
import itertools
import uuid

from shoal.domain.problems import Refusal
from shoal.kafka.outbox import KafkaUnavailable, Outbox
from shoal.messages.base import Answer, Message
from shoal.messages.topics import Topic


class Requests:
    """Whoever reads the events passes each `Answer` to `answered`."""

    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._prefix, self._count = uuid.uuid4().hex[:16], itertools.count()
        self._waiting: dict[str, asyncio.Future[Answer]] = {}

    def new_id(self) -> str:
        return f"{self._prefix}-{next(self._count)}"

    async def ask(
        self, topic: Topic, partition: int, request_id: str, command: Message, timeout_seconds: float = 10
    ) -> Answer:
        """Raises a Refusal if that is the answer, and KafkaUnavailable if the outcome is unknown."""
        if self._outbox.congested:
            raise KafkaUnavailable
        coming = self._waiting[request_id] = asyncio.Future[Answer]()
        self._outbox.send(topic, partition, command)
        try:
            async with asyncio.timeout(timeout_seconds):
                answer = await coming
        except TimeoutError:
            raise KafkaUnavailable from None
        finally:
            del self._waiting[request_id]
        if answer.status >= 400:
            raise Refusal(answer.status, answer.problems)
        return answer

    def answered(self, answer: Answer) -> None:
        waiting = self._waiting.get(answer.request_id)
        if waiting is not None and not waiting.done():
            waiting.set_result(answer)
