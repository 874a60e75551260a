import random

import pytest

from shoal.kafka.codec import codec_for
from shoal.messages.hatchery import StreamMessage, Terms
from shoal.messages.topics import STREAM
from shoal.stubs.scynet_pb2 import DataMessage
from shoal_hatchery.streams import records
from shoal_hatchery.streams.deliveries import BATCH_BYTES, Deliveries
from shoal_hatchery.streams.progress import FEW_HOLES, SHORT_SPAN, Progress
from shoal_hatchery.streams.records import OFFSET_MASK, PARTITION_SHIFT

BROKER_METADATA_CHARACTERS = 4096


class Log:
    """A stream's partitions, and a subscription to them. A message's key is its order."""

    def __init__(self, partitions, size=1, ordered=False, buffer_size=100_000, maximum_deliveries=0):
        self.terms = Terms(ordered, buffer_size, 0, 10, maximum_deliveries)
        self.entries, self.places = [[] for _ in range(max(partitions) + 1)], []
        for order, partition in enumerate(partitions):
            self.places.append(place := partition << PARTITION_SHIFT | len(self.entries[partition]))
            self.entries[partition].append((order, place, DataMessage(key=order, index=str(place)), size))
        self.ends = [len(entries) for entries in self.entries]
        self.deliveries = Deliveries(self.terms, 0, [Progress(0) for _ in self.ends])

    def read(self, partition, count=10**9):
        lane = self.deliveries.lanes[partition]
        end = min(lane.read_to + count, self.ends[partition])
        if lane.read_to < end:
            lane.add([entry for entry in self.entries[partition][lane.read_to : end] if entry], end)

    def take(self, most=10**9, now=0, reading=True):
        for partition in range(len(self.ends)) if reading else ():
            self.read(partition)
        return [message.key for message in self.deliveries.take(most, self.ends, now)]

    def ack(self, *orders):
        return self.deliveries.acknowledge(self.places[order] for order in orders)

    def nack(self, *orders):
        self.deliveries.take_back([self.places[order] for order in orders], has_failed=True)

    def commits(self):
        commits = [lane.progress.to_commit(0) for lane in self.deliveries.lanes]
        assert all(len(metadata) <= BROKER_METADATA_CHARACTERS for _, metadata in commits)
        return commits

    def restart(self, commits=None):
        restored = [Progress.from_commit(*commit, 0) for commit in commits or self.commits()]
        self.deliveries = Deliveries(self.terms, 0, restored)


@pytest.mark.parametrize("size", [0, 1, 63, 64, 8191, 8192, 2_000_000])
@pytest.mark.parametrize("key", [0, 2**64 - 1])
def test_a_packed_record_is_the_avro_of_its_schema(size, key):
    data = random.Random(size).randbytes(size)
    packed = records.encode(key, 1234, data)
    assert packed == codec_for(STREAM).encode([StreamMessage(key.to_bytes(8), (1234).to_bytes(8), data)])
    assert records.decode(packed, 0) == (key, 1234, data)


@pytest.mark.parametrize("seed", range(60))
def test_whatever_happens_each_message_is_delivered_until_it_is_acknowledged(seed):
    chance, count, ordered = random.Random(seed), 150, seed % 2 == 0
    log = Log([chance.randrange(3) for _ in range(count)], ordered=ordered, buffer_size=chance.randint(1, 30))
    acknowledged, delivered, now = set(), set(), 0
    saved = log.commits(), set()
    while len(acknowledged) < count:
        now += chance.random()
        out = {entry[0] for _, entry, _ in log.deliveries.leases.values()}
        match chance.choices(["read", "take", "ack", "nack", "expire", "commit", "crash"], [6, 6, 12, 1, 1, 2, 0.2])[0]:
            case "read":
                log.read(chance.randrange(3), chance.randint(1, 9))
            case "take":
                taken = log.take(chance.randint(1, 9), now, reading=False)
                assert len(set(taken)) == len(taken) and not set(taken) & (acknowledged | out)
                assert len(out) + len(taken) <= log.terms.buffer_size
                assert not ordered or taken == sorted(set(range(count)) - acknowledged - out)[: len(taken)]
                delivered.update(taken)
            case "ack" if delivered - acknowledged:  # also late ones, and those from before a crash
                acknowledged.add(order := chance.choice(sorted(delivered - acknowledged)))
                assert log.ack(order)
            case "nack" if out:
                log.nack(chance.choice(sorted(out)))
            case "expire":
                log.deliveries.expire(now)
            case "commit":
                saved = log.commits(), set(acknowledged)
                for entries, (offset, _) in zip(log.entries, saved[0], strict=True):
                    assert offset == next(
                        (at for at, entry in enumerate(entries) if entry[0] not in acknowledged), len(entries)
                    )
            case "crash":
                log.restart(saved[0])
                acknowledged = set(saved[1])
        assert now < 50_000, "it is stuck"


@pytest.mark.parametrize("share", [0.001, 0.5, 0.999])
def test_any_pattern_of_acknowledgements_fits_a_commit(share):
    log, chance, unacknowledged = Log([0] * 60_000), random.Random(1), []
    while taken := log.take():
        kept = {order for order in taken if order == 0 or chance.random() > share}
        log.ack(*(order for order in taken if order not in kept))
        unacknowledged += sorted(kept)
        log.commits()
    log.restart()
    assert log.take(len(unacknowledged)) == unacknowledged


def test_one_stuck_message_slows_its_partition_but_never_stops_it():
    log = Log([0] * (SHORT_SPAN + 1000))
    log.ack(*log.take()[1:])
    sizes = []
    while taken := log.take():
        sizes.append(len(taken))
        log.ack(*taken)
    assert (sum(sizes), max(sizes)) == (1000, FEW_HOLES - 1)


def test_a_crowded_partition_holds_up_no_other():
    assert Log([0] * (SHORT_SPAN + 5) + [1]).take()[-2:] == [SHORT_SPAN - 1, SHORT_SPAN + 5]


def test_an_acknowledgement_that_no_commit_could_hold_is_not_taken():
    log = Log([0] * (SHORT_SPAN + 1))
    assert (log.ack(SHORT_SPAN), log.ack(SHORT_SPAN - 1)) == (False, True)


def test_messages_that_expired_are_passed_over():
    log = Log([0] * 6)
    log.take(3)
    log.restart()
    log.entries[0][:4] = [None] * 4
    log.ack(*log.take())
    assert log.commits()[0][0] == 6


def test_a_commit_from_before_a_seek_is_void_and_a_reset_by_hand_is_not():
    assert Progress.from_commit(*Progress(7).to_commit(seeks=1), seeks=2) is None
    assert Progress.from_commit(7, "", seeks=2).committable == 7


def test_an_extended_deadline_counts():
    log = Log([0, 0])
    log.take()
    log.deliveries.extend([log.places[0]], deadline=30)
    assert (log.deliveries.expire(9), log.deliveries.expire(10), log.take(now=25)) == (False, True, [1])
    assert (log.deliveries.expire(30), log.take()) == (True, [0])


def test_only_the_first_of_an_ordered_batch_is_blamed_for_its_time_out():
    log = Log([0, 1, 0], ordered=True, maximum_deliveries=2)
    for now in (0, 10):
        assert log.take(now=now) == [0, 1, 2]
        log.deliveries.expire(now + 10)
    assert ([entry[1] & OFFSET_MASK for entry in log.deliveries.dead], log.take()) == ([0], [1, 2])


def test_an_ordered_subscription_has_one_reader_at_a_time():
    log = Log([0, 0, 0], ordered=True)
    log.take(1)
    log.deliveries.rewind("another")
    assert log.deliveries.take(9, log.ends, 0, "another") == []
    log.ack(0)
    assert len(log.deliveries.take(9, log.ends, 0, "another")) == 2


def test_a_reader_that_leaves_gives_back_only_its_own_without_blame_and_gets_no_more():
    log = Log([0, 0, 0], maximum_deliveries=1)
    assert log.take(1) == [0]
    assert len(log.deliveries.take(9, log.ends, 0, "leaver")) == 2
    log.deliveries.extend(log.places, 20)
    log.deliveries.leave("leaver")
    assert log.deliveries.take(9, log.ends, 0, "leaver") == []
    assert (log.take(), log.deliveries.dead) == ([1, 2], [])


def test_a_message_that_loses_its_dead_letter_stream_is_delivered_again():
    log = Log([0], maximum_deliveries=1)
    log.nack(*log.take())
    assert log.take() == []
    log.deliveries.change_terms(Terms(False, 1, 0, 10))
    assert log.take() == [0]


def test_a_batch_fits_a_default_client_but_is_never_empty():
    assert Log([0] * 5, size=BATCH_BYTES // 2).take() == [0, 1]
    assert Log([0] * 5, size=BATCH_BYTES * 2).take() == [0]
