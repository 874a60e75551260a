"""Dead letters. A parked record may hold secrets, so only facts about it are stored."""

from contextlib import closing, suppress
from typing import Any

from confluent_kafka import KafkaException
from msgspec import Struct
from sqlalchemy import Connection

from shoal.clock import now_ms
from shoal.kafka.cluster import Cluster
from shoal.kafka.codec import Undecodable, codec_for
from shoal.messages.base import DeadLetter
from shoal.messages.topics import DEAD_LETTERS, TOPICS, Topic
from shoal_agenda_api.model.listings import Entry, ListingBatch
from shoal_agenda_api.model.tables import dead_letters

KIND = "letter"
LIFE_MS = int(DEAD_LETTERS.settings["retention.ms"])


class Letter(Struct):
    id: str
    """Its offset among the dead letters, and its place in that record."""
    topic: str
    partition: int
    offset: int
    time: int
    reason: str
    bytes: int
    messages: list[str]
    replayable: bool


class LetterBatch(ListingBatch):
    def __init__(self, partition: int) -> None:
        super().__init__(dead_letters, partition)

    def add(self, offset: int, messages: list[Any]) -> int:
        size = 0
        for index, parked in enumerate(messages):
            names = sorted({type(message).__name__ for _, message in contents_of(parked)})
            where = (parked.topic, parked.partition, parked.offset, parked.time_ms)
            letter = Letter(f"{offset}-{index}", *where, parked.reason, len(parked.value), names, bool(names))
            size += self.put(Entry(KIND, letter.id, letter, time_ms=letter.time))
        return size

    def write(self, connection: Connection, written_offset: int) -> None:
        super().write(connection, written_offset)
        expired = (dead_letters.c.kind == KIND, dead_letters.c.time_ms < now_ms() - LIFE_MS)
        connection.execute(dead_letters.delete().where(*expired))


def contents_of(parked: DeadLetter) -> list[tuple[Topic, Any]]:
    """Each message with the topic that it was for. Nothing, if this version cannot decode it either."""
    topics = [topic for topic in TOPICS if topic.name == parked.topic]
    try:
        return [(topic, message) for topic in topics for message in codec_for(topic).decode(parked.value).messages]
    except Undecodable:
        return []


def fetch(cluster: Cluster, letter: Letter) -> DeadLetter | None:
    """Read it back from its topic, unless it has expired. This blocks."""
    offset, index = map(int, letter.id.split("-"))
    with suppress(KafkaException), closing(cluster.read_to_end(DEAD_LETTERS, 0, offset)) as runs:  # type: ignore[type-var]
        for record in (record for run in runs for record in run):
            parked: DeadLetter = cluster.codec_for(DEAD_LETTERS).decode(record.value()).messages[index]
            return parked
    return None
