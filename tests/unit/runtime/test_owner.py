"""The owner of an inbox partition, on a log in memory: one story for each way of losing work."""

from concurrent.futures import Future

import pytest

from shoal.kafka.codec import codec_for
from shoal.kafka.marks import advance
from shoal.kafka.owner import LARGEST_BYTES, TICK_AGAIN_MS, Owner, Record, Rewind
from shoal.kafka.state_rows import stored_row
from shoal.kafka.store import Store
from shoal.messages.base import Stamp, Tick
from shoal.messages.topics import AGENDAS, COMMANDS, DEAD_LETTERS, SCHEDULER_STATE
from tests.support.tally import ABANDONED, ARCHIVED, Tally, TallyByTens, counts, order


class Fenced(Exception):
    pass


class Partition:
    """The broker's side, and the owner's `Log`."""

    def __init__(self):
        self.inbox, self.sent, self.committed = [], [], []
        self.now_ms = 1_000_000
        self.is_flushed, self.is_fenced, self.loses_ticks = True, False, False

    def send(self, output):
        if output.topic is not COMMANDS:
            self.sent.append(output)
        elif not self.loses_ticks:
            self.append(output.value)

    def flush(self):
        return self.is_flushed

    def commit(self, outputs):
        done = Future()
        if self.is_fenced:
            done.set_exception(Fenced())
        else:
            self.committed += outputs
            done.set_result(len(self.committed) - 1)
        return done

    def append(self, value):
        self.inbox.append(Record(len(self.inbox), self.now_ms, value))

    def write(self, *messages, stamp=None):
        self.append(codec_for(COMMANDS).encode(messages, stamp))

    def new_owner(self, core=Tally):
        self.store = Store(":memory:")
        rows = [row for row in self.committed if row.topic is SCHEDULER_STATE]
        self.store.apply([stored_row(codec_for(row.topic), row.key.encode(), row.value) for row in rows], len(rows), 0)
        owner = Owner(core, 0, 1, lambda _: 0, self.store, self)
        owner.restore()
        return owner

    def feed(self, owner, local_ms=0):
        while owner.next_offset < len(self.inbox):
            try:
                owner.read(self.inbox[owner.next_offset], local_ms)
            except Rewind:
                owner.restore()
        return owner

    def read(self, topic):
        """As a reader would, dropping repeats."""
        marks = {}
        batches = [codec_for(topic).decode(output.value) for output in self.sent if output.topic is topic]
        return [message for stamp, messages in batches if advance(marks, stamp) for message in messages]

    @property
    def counts(self):
        return counts(self.read(AGENDAS.events))


def save(owner):
    owner.checkpoint()
    owner.finish_checkpoint(wait=True)


@pytest.fixture
def log():
    return Partition()


def test_after_a_crash_the_same_bytes_are_sent_again_and_readers_drop_them(log):
    log.write(order("a"))
    save(owner := log.feed(log.new_owner()))
    log.write(order("a"), order("b"))
    log.feed(owner)
    log.feed(log.new_owner())
    assert len(log.sent) == 3 and log.sent[1] == log.sent[2]
    assert log.counts == [("a", 1), ("a", 2), ("b", 1)]


def test_each_source_has_its_own_mark_which_is_saved_with_its_effects(log):
    ahead, behind = Stamp("tally", 1, 1, 900, 0), Stamp("tally", 2, 1, 5, 0)
    log.write(order("a"), stamp=ahead)
    log.write(order("b"), stamp=behind)
    save(log.feed(log.new_owner()))
    log.write(order("a"), stamp=ahead)
    log.write(order("b"), stamp=behind)
    log.write(order("b"), stamp=Stamp("tally", 2, 1, 5, 1))
    log.feed(log.new_owner())
    assert log.counts == [("a", 1), ("b", 1), ("b", 2)]


def test_nothing_is_saved_until_the_broker_has_every_output(log):
    log.write(order("a"))
    owner, log.is_flushed = log.feed(log.new_owner()), False
    save(owner)
    assert log.new_owner().next_offset == 0


def test_another_version_starts_an_epoch_and_announces_live_work(log):
    log.write(order("a"))
    save(old := log.feed(log.new_owner()))
    log.write(order("a"))
    log.feed(old)
    log.feed(log.new_owner(TallyByTens))
    log.write(order("a"))
    log.feed(old)  # it wakes up, but readers have seen the newer epoch
    assert log.counts == [("a", 1), ("a", 2), ("a", 1), ("a", 11)]


def test_an_announcement_that_a_crash_cut_short_is_made_again(log):
    log.write(order("a"))
    save(log.feed(log.new_owner()))
    log.new_owner(TallyByTens)
    announcement = log.sent.pop()
    log.new_owner(TallyByTens)
    assert log.sent[-1] == announcement


def test_going_back_to_an_older_version_is_a_new_epoch_too(log):
    log.write(order("a"))
    for core in (Tally, TallyByTens, Tally):
        save(log.feed(log.new_owner(core)))
    assert [codec_for(AGENDAS.events).decode(output.value).stamp.epoch for output in log.sent] == [1, 2, 3]


def test_the_store_never_learns_of_a_checkpoint_that_failed(log):
    log.write(order("a"), order("a", "finish", 5000))
    owner, log.is_fenced = log.feed(log.new_owner()), True
    with pytest.raises(Fenced):
        save(owner)
    assert log.store.get("finished", "a") is None
    owner.restore()
    log.feed(owner)
    assert log.sent[0] == log.sent[1]  # replay did not find its own future


def test_an_archived_row_is_known_until_the_core_expires_it(log):
    log.write(order("a"), order("a", "finish", 5000))
    save(log.feed(log.new_owner()))
    log.now_ms += 60_000
    for message in (order("a"), Tick(), order("a")):
        log.write(message)
    log.feed(log.new_owner())
    assert log.counts == [("a", 1), ("a", ARCHIVED), ("a", 1)]


def test_a_timer_fires_by_the_brokers_clock_and_not_by_ours(log):
    log.write(order("a", "later", 5000))
    owner = log.feed(log.new_owner())
    assert owner.tick_if_due(1000) == 4000
    log.now_ms += 1000
    owner.tick_if_due(9000)
    log.feed(owner, 9000)
    assert log.counts == []
    assert owner.tick_if_due(9000) == 4000
    log.now_ms += 4000
    owner.tick_if_due(13_000)
    log.feed(owner, 13_000)
    assert log.counts == [("a", 1)]


def test_time_never_goes_back(log):
    log.write(order("a"))
    log.now_ms -= 5000
    log.write(order("a"))
    assert log.feed(log.new_owner()).context.now_ms == log.now_ms + 5000


def test_a_lost_tick_is_sent_again_even_by_the_next_owner(log):
    log.write(order("a", "later", 10))
    save(log.feed(log.new_owner()))
    owner, log.loses_ticks = log.new_owner(), True
    owner.tick_if_due(0)
    log.loses_ticks, log.now_ms = False, log.now_ms + 10
    owner.tick_if_due(TICK_AGAIN_MS - 1)
    assert len(log.inbox) == 1
    owner.tick_if_due(TICK_AGAIN_MS)
    log.feed(owner)
    assert log.counts == [("a", 1)]


def test_a_step_that_throws_is_undone_and_its_neighbours_are_not(log, caplog):
    log.write(order("a"), bad := order("a", "throw", "hunter2"), order("a"))
    owner, before = log.new_owner(), list(log.committed)
    log.feed(owner)
    first_time, log.committed = list(log.sent), before
    assert log.counts == [("a", 1), ("a", ABANDONED), ("a", 2)]
    (letter,) = log.read(DEAD_LETTERS)
    assert codec_for(COMMANDS).decode(letter.value).messages == [bad]
    assert "ValueError" in letter.reason and "hunter2" not in letter.reason + caplog.text
    log.feed(log.new_owner())
    assert log.sent == first_time * 2


def test_a_core_that_cannot_even_abandon_does_not_block_its_partition(log):
    class Hopeless(Tally):
        def abandon(self, cause, reason):
            raise KeyError

    log.write(order("a", "throw"))
    log.write(order("a"))
    log.feed(log.new_owner(Hopeless))
    assert log.counts == [("a", 1)] and len(log.read(DEAD_LETTERS)) == 1


def test_many_steps_that_throw_do_not_each_replay_all_before_them(log):
    for _ in range(50):
        log.write(order("a", "throw"))
    log.feed(log.new_owner())
    assert len(log.read(DEAD_LETTERS)) == 50 and len(log.sent) <= 4 * 50


def test_running_out_of_memory_is_not_blamed_on_the_record(log):
    log.write(order("a", "exhaust"))
    with pytest.raises(MemoryError):
        log.feed(log.new_owner())
    assert log.sent == []


def test_an_output_too_large_for_its_topic_is_never_sent(log):
    log.write(order("a", "shout", LARGEST_BYTES))
    log.feed(log.new_owner())
    assert log.counts == [("a", ABANDONED)]


@pytest.mark.parametrize("value", [None, b"", b"{}", codec_for(COMMANDS).encode([order("a")])[:-3]])
def test_an_undecodable_record_is_parked(log, value):
    log.append(value)
    log.write(order("a"))
    log.feed(log.new_owner())
    (letter,) = log.read(DEAD_LETTERS)
    assert (letter.offset, letter.value) == (0, value or b"") and "cannot be decoded" in letter.reason
    assert log.counts == [("a", 1)]
