"""Kafka, as far as an owner can tell."""

from collections import defaultdict, deque
from concurrent.futures import Future

from confluent_kafka import murmur2

from shoal.kafka.codec import codec_for
from shoal.kafka.marks import advance
from shoal.kafka.owner import Output
from shoal.messages.base import ViewPosition
from shoal.messages.topics import DEAD_LETTERS


class Fenced(Exception):
    pass


class Broker:
    def __init__(self, partitions):
        self.partitions = partitions
        self.now_ms = 1_800_000_000_000
        self.records = defaultdict(list)
        self.generations = defaultdict(int)
        self._stamped = {}

    def partition_of(self, key):
        return murmur2(key.encode(), self.partitions)

    def append(self, output):
        records = self.records[output.topic, output.partition]
        records.append((self.now_ms, output.key, output.value))
        return len(records) - 1

    def write(self, topic, partition, *messages):
        self.append(Output(topic, partition, "", codec_for(topic).encode(messages)))

    def check_repeat(self, output):
        """Whoever writes a stamp, however often, must write the same bytes to the same place."""
        stamp, messages = codec_for(output.topic).decode(output.value)
        if stamp and (first := self._stamped.setdefault(stamp, output)) != output:
            earlier = codec_for(first.topic).decode(first.value).messages
            raise AssertionError(f"replay differs at {stamp}:\n{earlier}\n{messages}")


class Tail:
    """A reader of one topic, who drops repeats."""

    def __init__(self, broker, topic, from_start=True):
        self._broker, self._topic = broker, topic
        self._next = [0 if from_start else len(broker.records[topic, each]) for each in range(broker.partitions)]
        self._marks = defaultdict(dict)

    def read(self):
        """Gives (key, message) pairs."""
        for partition, start in enumerate(self._next):
            records = self._broker.records[self._topic, partition]
            self._next[partition] = len(records)
            for _, key, value in records[start:]:
                stamp, messages = codec_for(self._topic).decode(value)
                if advance(self._marks[partition], stamp):
                    yield from ((key, message) for message in messages)


def parked(broker):
    """Why each dead letter is one."""
    return [letter.reason for _, letter in Tail(broker, DEAD_LETTERS).read()]


def view_of(broker, feed):
    """The events that a reader who starts late gets from a feed's view."""
    for partition in range(broker.partitions):
        latest = {key: value for _, key, value in broker.records[feed.view, partition]}
        for value in filter(None, latest.values()):
            yield from (each for each in codec_for(feed.view).decode(value).messages if type(each) is not ViewPosition)


class Commit(Future):
    def __init__(self, log, outputs):
        super().__init__()
        self._log, self._outputs = log, outputs

    def settle(self):
        if self.done():
            return
        if self._log.is_fenced:
            self.set_exception(Fenced())
        else:
            self.set_result([self._log.broker.append(output) for output in self._outputs][-1])

    def result(self, timeout=None):
        self.settle()
        return super().result()


class MemoryLog:
    """One owner's producers. What it sends arrives in order, but only when the simulation lets it."""

    def __init__(self, broker, transactional_id):
        self.broker, self._id = broker, transactional_id
        broker.generations[transactional_id] += 1
        self._generation = broker.generations[transactional_id]
        self.unsent = defaultdict(deque)
        self.commit_under_way = None

    @property
    def is_fenced(self):
        return self.broker.generations[self._id] != self._generation

    def send(self, output):
        self.broker.check_repeat(output)
        self.unsent[output.topic, output.partition].append(output)

    def deliver(self, chance=None):
        """Everything, or with a source of chance, some of each partition's."""
        for waiting in self.unsent.values():
            for _ in range(chance.randint(0, len(waiting)) if chance else len(waiting)):
                self.broker.append(waiting.popleft())

    def flush(self):
        self.deliver()
        return True

    def commit(self, outputs):
        self.commit_under_way = Commit(self, list(outputs))
        return self.commit_under_way
