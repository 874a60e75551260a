import random
from collections import Counter

import pytest

from shoal_oarfish.lanes import Lanes


def lanes_with(per_receiver, in_total):
    started = []
    return Lanes(per_receiver, in_total, lambda receiver, item: started.append((receiver, item))), started


def test_receivers_that_hang_leave_room_for_another():
    lanes, started = lanes_with(64, 512)
    for receiver in range(100):
        for item in range(200):
            lanes.add(receiver, item)
    assert Counter(receiver for receiver, _ in started)[0] == 64
    lanes.add("healthy", 0)
    assert started[-1] == ("healthy", 0)


def test_a_freed_slot_goes_first_to_a_receiver_with_none():
    lanes, started = lanes_with(1, 1)
    for receiver in ("busy", "busy", "busy", "new"):
        lanes.add(receiver, 0)
    lanes.finished("busy")
    assert [receiver for receiver, _ in started] == ["busy", "new"]


@pytest.mark.parametrize("seed", range(10))
def test_the_caps_hold_and_all_that_is_wanted_starts(seed):
    chance, (lanes, running) = random.Random(seed), lanes_with(3, 8)
    wanted, done = set(), []

    def finish_one():
        receiver, item = running.pop(chance.randrange(len(running)))
        done.append(item)
        lanes.finished(receiver)

    for item in range(500):
        lanes.add(chance.randrange(12), item)
        wanted.add(item)
        if item % 100 == 50:
            lanes.discard(lambda queued: queued % 2)
            wanted -= {each for each in wanted if each % 2} - {*done, *(each for _, each in running)}
        assert len(running) <= 8
        assert max(Counter(receiver for receiver, _ in running).values()) <= 3
        if chance.random() < 0.8:
            finish_one()
    while running:
        finish_one()
    assert (sorted(done), lanes.queued, lanes.running) == (sorted(wanted), 0, 0)
