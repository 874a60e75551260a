import random
from collections import Counter
from itertools import pairwise

import pytest

from shoal.kafka.codec import codec_for
from shoal.kafka.owner import Rewind
from shoal.messages.oarfish import ConfigureOarfish, DeliveryRemoved, DeliveryTried, ReplayDelivery, ReplayFailed
from shoal.messages.runners import CallbackWanted
from shoal.messages.topics import OARFISH
from shoal_oarfish.core import windows
from shoal_oarfish.core.deliveries import Deliveries
from shoal_oarfish.core.urls import shown_url
from tests.unit.oarfish.world import DAY, MINUTE, SECOND, START_MS, URL, World


def callback(delivery_id="call", customer="a", url=URL):
    return CallbackWanted(delivery_id, customer, "agenda", url, '{"type": "agenda.succeeded"}')


def keep_trying(world, status_now):
    """With a restart between every two tries. Gives the time of each."""
    times = []
    while True:
        times.append(world.now_ms)
        world.answer_posts(status_now())
        if world.delivery.state != "pending":
            return times
        world.restart()
        while not world.unanswered:
            world.wait_for_timer()


def test_a_receiver_that_fails_for_thirteen_days_is_called_on_the_fourteenth(world):
    world.subscribe("job")
    world.notify("job")
    times = keep_trying(world, lambda: 200 if world.now_ms > START_MS + 13 * DAY else 503)
    gaps = [later - earlier for earlier, later in pairwise(times)]
    assert 13 * DAY < times[-1] - START_MS < 13 * DAY + 4 * MINUTE
    assert (world.delivery.state, world.delivery.tries) == ("delivered", len(times))
    assert gaps[0] < 3 * SECOND
    assert 2 * MINUTE < min(gaps[10:]) < 3 * MINUTE < max(gaps[10:]) < 4 * MINUTE
    assert len({(post.delivery_id, post.body_json) for post in world.posts}) == 1


def test_a_receiver_that_always_answers_403_ends_visible_counted_and_replayable(world):
    world.tell(callback())
    times = keep_trying(world, lambda: 403)
    assert times[-1] == START_MS + 14 * DAY
    assert (world.delivery.state, world.delivery.http_status) == ("failed", 403)
    assert [event.tries for event in world.events] == list(range(1, len(world.posts) + 1))
    world.restart()
    assert codec_for(OARFISH.view).decode(world.view["delivery/call"]).messages[-1] == world.delivery

    world.tell(ReplayDelivery("call", ("a",)))
    world.answer_posts(200)
    assert (world.delivery.state, world.delivery.tries) == ("delivered", len(times) + 1)


def test_retry_after_is_heeded_up_to_a_day(world):
    world.tell(callback())
    for asked_ms, wait_ms in ((10 * MINUTE, 10 * MINUTE), (400 * DAY, DAY)):
        world.answer_posts(429, asked_ms)
        world.wait(wait_ms - 1)
        assert not world.unanswered
        world.wait(1)
        assert world.unanswered


def test_a_crash_in_mid_delivery_repeats_the_same_post(world):
    world.tell(callback(), callback())
    for lose_memory in (world.crash, world.restart):
        lose_memory()
        assert world.unanswered == world.posts
    world.answer_posts(200)
    world.crash()
    assert (len(world.posts), world.unanswered) == (1, [])


def test_of_two_owners_reports_a_failure_counts_once_and_a_success_wins(world):
    failure = DeliveryTried("call", 1, 500, 5, "no")
    world.tell(callback(), failure, failure)
    assert world.delivery.tries == 1
    world.tell(DeliveryTried("call", 1, 204, 5), failure)
    world.wait(DAY)
    assert (world.delivery.state, len(world.posts)) == ("delivered", 1)


def test_a_slow_first_try_is_visible(world):
    world.tell(callback())
    world.wait(SECOND)
    assert (world.delivery.state, world.delivery.tries, len(world.posts)) == ("pending", 0, 1)


def test_replaying_a_pending_delivery_hurries_it_but_never_doubles_it(world):
    world.tell(callback(), ReplayDelivery("call", ("*",)))
    assert len(world.posts) == 1
    world.answer_posts(503, DAY)
    world.tell(ReplayDelivery("call", ("*",)))
    world.wait(2 * DAY)
    assert len(world.posts) == 2


def test_replay_takes_only_the_callers_failures_since_the_time(world):
    world.tell(ConfigureOarfish(give_up_after_ms=0), callback("old"))
    world.answer_posts(500)
    world.wait(MINUTE)
    world.tell(callback("mine"), callback("theirs", "b"))
    world.answer_posts(500)
    world.tell(callback("fine"))
    world.answer_posts(200)
    world.restart()
    for expected in ("1", "0"):
        world.tell(ReplayFailed(world.now_ms, ("a",), "request"))
        assert world.events[-1].body_json == expected
    for delivery_id in ("theirs", "unknown"):
        world.tell(ReplayDelivery(delivery_id, ("a",), "request"))
        assert world.events[-1].status == 404
    assert [post.delivery_id for post in world.unanswered] == ["mine"]


@pytest.mark.parametrize("status", [200, 500])
def test_a_finished_delivery_is_forgotten(world, status):
    world.tell(ConfigureOarfish(give_up_after_ms=0), callback())
    world.answer_posts(status)
    world.wait(14 * DAY + MINUTE)
    assert (world.events[-1], world.stored_rows, world.view["delivery/call"]) == (DeliveryRemoved("call"), {}, None)


def test_credentials_reach_only_the_courier(world):
    url = "https://ann:hunter2@receiver.example/done?job=7&token=hunter2"
    world.subscribe("job", url=url)
    world.notify("job")
    world.answer_posts(500)
    world.checkpoint()
    assert world.posts[0].url == url
    assert "hunter2" not in repr((world.triggers(), world.read, world.view))


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://a:p@ss@host/x@y", "https://***@host/x@y"),
        ("https://host/?job=7&X-Amz-Signature=s&api%5Fkey=k", "https://host/?job=7&X-Amz-Signature=***&api%5Fkey=***"),
        ("https://host/a=b#access_token=t", "https://host/a=b#access_token=***"),
    ],
)
def test_shown_url(url, shown):
    assert shown_url(url) == shown


def test_a_step_that_throws_fails_its_delivery_and_no_other(world, monkeypatch):
    monkeypatch.setattr(Deliveries, "_backoff_ms", None)
    world.tell(callback("broken"), callback("fine"))
    with pytest.raises(Rewind):
        world.tell(DeliveryTried("broken", 1, 500, 5, "no"), DeliveryTried("fine", 1, 200, 5))
    for record in world.inbox[world.owner.restore() :]:
        world.owner.read(record, 0)
    assert {event.delivery_id: event.state for event in world.events} == {"broken": "failed", "fine": "delivered"}


@pytest.mark.parametrize("seed", range(5))
def test_the_courier_holds_only_a_window_of_one_receivers_deliveries_and_all_arrive(monkeypatch, seed):
    monkeypatch.setattr(windows, "WINDOW", 3)
    chance, world, delivered = random.Random(seed), World(), []
    for number in range(20):
        world.subscribe(f"job-{number}", url=f"https://slow.example/{number}")
        world.notify(f"job-{number}")
    world.subscribe("other", url="https://quick.example")
    world.notify("other")
    assert Counter(post.url[:13] for post in world.unanswered) == {"https://slow.": 3, "https://quick": 1}
    for is_stormy in [True] * 20 + [False] * 40:
        assert sum("slow" in post.url for post in world.unanswered) <= 3
        if is_stormy and chance.random() < 0.3:
            chance.choice([world.crash, world.restart])()
        world.wait(MINUTE)
        if world.unanswered:
            post = world.unanswered.pop(chance.randrange(len(world.unanswered)))
            status = chance.choice([200, 500]) if is_stormy else 200
            delivered += [post.url] * (status == 200)
            world.tell(DeliveryTried(post.delivery_id, post.number, status, 5))
    assert len(delivered) == len(set(delivered)) == 21
