"""Catching up before a read, without making every read slow while Kafka is away."""

from shoal.kafka.outbox import KafkaUnavailable
from shoal.kafka.reader import Reader

PATIENCE_SECONDS = 3.0
IMPATIENCE_SECONDS = 0.1


class Freshness:
    def __init__(self, reader: Reader) -> None:
        self._reader, self._is_behind = reader, False

    async def catch_up(self) -> bool:
        """Read all that the topic holds now. False if that took too long, and then later calls wait less."""
        try:
            await self._reader.caught_up(IMPATIENCE_SECONDS if self._is_behind else PATIENCE_SECONDS)
            self._is_behind = False
        except KafkaUnavailable:
            self._is_behind = True
        return not self._is_behind
