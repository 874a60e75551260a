import json
import random

import pytest

from shoal.messages.oarfish import AwaitJob, ConfigureOarfish, StopAwaiting, Subscribe
from shoal.messages.runners import AttemptFailed, AttemptStarted, AttemptSucceeded
from shoal.messages.topics import COMMANDS, DEAD_LETTERS
from shoal_oarfish.core.triggers import SLICE_JOBS
from tests.unit.oarfish.world import DAY, MINUTE, URL, World

# S subscribes to COMPLETED, C and E notify COMPLETED and ERROR, A accepts the POSTs, and R restarts.
STORIES = {
    "the status comes after": ("SC", 1),
    "the status came before": ("CS", 1),
    "a repeated notification": ("SCCACRC", 1),
    "a repeated subscription, at every stage": ("SSRSCSASRS", 1),
    "through restarts": ("SRCRAR", 1),
    "the job ends the other way": ("SE", 0),
    "the job had ended the other way": ("ES", 0),
    "the first final state stands": ("SERC", 0),
}


@pytest.mark.parametrize(("steps", "posts"), STORIES.values(), ids=list(STORIES))
def test_a_trigger_fires_once(world, steps, posts):
    actions = {
        "S": lambda: world.subscribe("job"),
        "C": lambda: world.notify("job"),
        "E": lambda: world.notify("job", "ERROR"),
        "A": lambda: world.answer_posts(200),
        "R": world.restart,
    }
    for step in steps + "A":
        actions[step]()
    assert len(world.posts) == posts
    assert world.status("job") == ("COMPLETED" if posts else "ERROR")
    assert world.triggers() == []


def test_the_body_says_what_happened(world):
    world.subscribe("job", "ERROR")
    world.notify("job", "ERROR")
    assert json.loads(world.posts[0].body_json) == {
        "type": "job.error",
        "timestamp": "2027-01-15T08:00:00Z",
        "data": {"jobId": "job", "status": "ERROR", "message": {"jobId": "job", "by": ["*"]}},
    }


def test_a_trigger_is_listed_until_it_is_delivered(world):
    listed = [{"job": "job", "trigger": "COMPLETED", "url": URL}]
    world.subscribe("job")
    assert world.triggers() == listed
    world.notify("job")
    world.answer_posts(500)
    assert world.triggers() == listed
    world.wait(MINUTE)
    world.answer_posts(200)
    assert world.triggers() == []


def test_a_long_list_comes_whole_from_disk_and_memory(world):
    jobs = [f"job-{number:05}" for number in range(2 * SLICE_JOBS + 7)]
    world.tell(*(Subscribe(job, "COMPLETED", "", URL) for job in jobs[::2]))
    world.checkpoint()
    world.tell(*(Subscribe(job, "COMPLETED", "", URL) for job in jobs[1::2]))
    world.notify(jobs[0], "ERROR")
    assert [trigger["job"] for trigger in world.triggers()] == jobs[1:]


def test_statuses_and_triggers_last_fourteen_days_and_then_go(world):
    world.notify("ended")
    world.subscribe("waiting")
    world.wait(DAY)
    world.subscribe("waiting", url=f"{URL}/later")
    world.wait(13 * DAY - MINUTE)
    world.restart()
    assert (world.status("ended"), len(world.triggers())) == ("COMPLETED", 2)
    world.wait(2 * MINUTE)
    assert (world.status("ended"), [trigger["url"] for trigger in world.triggers()]) == (None, [f"{URL}/later"])
    world.wait(DAY)
    assert world.stored_rows == {}


@pytest.mark.parametrize("has_ended", [False, True])
def test_each_customer_has_its_own_cap_on_a_job(world, has_ended):
    world.tell(ConfigureOarfish(triggers_per_job=2))
    if has_ended:
        world.notify("job")
    answers = [world.subscribe("job", customer="a", url=f"{URL}/{number}") for number in (1, 2, 3, 1)]
    assert [answer.status for answer in answers] == [200, 200, 422, 200]
    assert "oarfish.triggers_per_job" in answers[2].problems[0].text
    assert world.subscribe("job", customer="b").status == 200


def test_one_customer_neither_ends_nor_sees_anothers_job(world):
    for customer in ("a", "b", ""):
        world.subscribe("job", customer=customer, url=f"{URL}/{customer}")
    world.notify("job", "ERROR", by=("b",))
    assert [world.status("job", (who,)) for who in "ab*"] == [None, "ERROR", "ERROR"]
    assert [len(world.triggers((who,))) for who in "ab*"] == [1, 0, 2]
    world.notify("job", by=("a", "c"))
    assert [post.customer_id for post in world.posts] == ["a"]


def test_the_operators_status_counts_for_each_customer_without_its_own(world):
    world.notify("job", "ERROR", by=("b",))
    world.subscribe("job", customer="a")
    world.notify("job")
    world.notify("job", "CANCELED", by=("a",))
    world.subscribe("job", customer="b")
    world.subscribe("job", customer="c")
    assert [world.status("job", (who,)) for who in "abc"] == ["COMPLETED", "ERROR", "COMPLETED"]
    assert [post.customer_id for post in world.posts] == ["a", "c"]
    assert len({post.delivery_id for post in world.posts}) == 2


WISH = AwaitJob("job", "a", "attempt", 3)


def outcomes(world):
    return [report for report in world.read.get(COMMANDS, []) if not isinstance(report, AttemptStarted)]


@pytest.mark.parametrize("by", [("a",), ("*",)])
@pytest.mark.parametrize("is_early", [False, True])
def test_await_job_gets_the_message_before_or_after(world, by, is_early):
    steps = [lambda: world.tell(WISH), lambda: world.notify("job", by=by)]
    for step in reversed(steps) if is_early else steps:
        step()
        world.restart()
    assert outcomes(world) == [AttemptSucceeded("attempt", json.dumps({"jobId": "job", "by": by}))]
    assert "waiter" not in world.stored_rows


def test_await_job_fails_for_good_with_the_jobs_error_and_ignores_other_customers(world):
    world.tell(WISH, WISH)
    world.notify("job", by=("b",))
    world.notify("job", "ERROR", by=("a",), error="no video stream")
    assert outcomes(world) == [AttemptFailed("attempt", "job job ended as ERROR: no video stream", "never")]


def test_a_stopped_wait_leaves_nothing(world):
    world.tell(WISH, StopAwaiting("attempt"), StopAwaiting("unknown"))
    assert world.stored_rows == {}
    world.notify("job")
    world.wait(15 * DAY)
    assert outcomes(world) == []


def test_no_wait_is_for_ever(world):
    world.tell(WISH)
    world.restart()
    world.wait(14 * DAY)
    assert "no final status of job job" in outcomes(world)[0].error


@pytest.mark.parametrize("seed", range(5))
def test_crashes_change_nothing(seed):
    def play(is_crashing):
        world, story, faults = World(), random.Random(seed), random.Random(seed)
        for step in range(200):
            job, customer = f"job-{story.randrange(12)}", story.choice("ab")
            state = story.choice(["COMPLETED", "ERROR"])
            match story.randrange(6):
                case 0 | 1:
                    world.subscribe(job, state, customer, f"{URL}/{story.randrange(3)}")
                case 2:
                    world.notify(job, state, (story.choice("ab*"),))
                case 3:
                    world.tell(AwaitJob(job, customer, f"attempt-{step}", 0))
                case 4:
                    world.unanswered.sort()
                    world.answer_posts(story.choice([200, 500]))
                case 5:
                    world.wait(story.choice([300, MINUTE, 3 * DAY]))
            if is_crashing:
                faults.choice([world.checkpoint, world.crash, list])()
        assert DEAD_LETTERS not in world.read
        return world.read, world.posts, world.stored_rows

    assert play(is_crashing=True) == play(is_crashing=False)
