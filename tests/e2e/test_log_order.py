"""An attempt's lines reach the broker before anything that could end its agenda."""

import asyncio
import os
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from shoal.domain.settings import Limits
from shoal.kafka import log as log_module
from shoal.kafka import outbox as outbox_module
from shoal.kafka import runners as runners_module
from shoal.kafka.outbox import Outbox
from shoal.kafka.runners import Runners
from shoal.messages.runners import AttemptFailed, AttemptSucceeded, LogLines, RunnerLeft, StopAttempt
from shoal.messages.topics import AGENDAS, COMMANDS, LOGS
from tests.e2e.test_runtime import Replica, wait_for
from tests.support.kafka import read_messages, write_messages
from tests.support.tally import Tally, order
from tests.support.waiting import eventually_async
from tests.unit.launcher.tasks import task

TASK = task()
DONE = AttemptSucceeded(TASK.attempt_id, "{}")
BATCHES = 100


def appended_ms(cluster, topic):
    return [record.timestamp()[1] for run in cluster.read_to_end(topic, 0) for record in run]


def reports(cluster):
    return [type(each) for each in read_messages(cluster, COMMANDS)]


@pytest.fixture
async def chatty(cluster):
    """A runner whose attempt has just printed 10 MB."""
    runners = Runners(cluster, Outbox(cluster), "pod-launcher", Limits())
    runner = runners.add("chatty", (), 1)
    runner.executor = SimpleNamespace(start=lambda _: None, stop=lambda _: None)
    runner.take(TASK)
    for _ in range(BATCHES):
        runner.log(TASK, [os.urandom(50_000).hex()])
    return runners, runner


async def test_an_outcome_follows_its_log_and_a_farewell_follows_that(cluster, chatty, monkeypatch):
    monkeypatch.setattr(runners_module, "LEAVING_SECONDS", 60)
    runners, runner = chatty
    runner.finish(TASK, DONE)
    runners.remove(runner)
    await eventually_async(lambda: len(reports(cluster)) == 2)
    await runners.outbox.close()

    assert len(read_messages(cluster, LOGS)) == BATCHES
    assert max(appended_ms(cluster, LOGS)) <= min(appended_ms(cluster, COMMANDS))
    assert reports(cluster) == [AttemptSucceeded, RunnerLeft]


async def test_a_durable_outcome_follows_its_log(cluster, chatty):
    runners, runner = chatty
    await runner.finish_durably(TASK, DONE)

    assert reports(cluster) == [AttemptSucceeded]
    assert max(appended_ms(cluster, LOGS)) <= min(appended_ms(cluster, COMMANDS))
    await runners.outbox.close()


async def test_an_order_to_stop_does_not_make_a_held_success_a_loss(cluster, chatty):
    runners, runner = chatty
    runner.finish(TASK, DONE)
    runner.take(StopAttempt(TASK.attempt_id, TASK.partition, TASK.type))

    await eventually_async(lambda: len(reports(cluster)) == 2)
    assert reports(cluster) == [AttemptSucceeded, AttemptFailed]
    await runners.outbox.close()


def stall_log(runners, runner):
    """As if the leader of its partition of `logs` were away."""
    with patch.object(runners.outbox, "confirmation", return_value=asyncio.Future()):
        runner.log(TASK, ["never confirmed"])


async def test_a_runner_that_leaves_reports_without_a_log_that_is_stalled(cluster, chatty):
    runners, runner = chatty
    stall_log(runners, runner)
    runner.finish(TASK, DONE)
    runners.remove(runner)
    await runners.outbox.close()

    assert await eventually_async(lambda: reports(cluster)) == [AttemptSucceeded, RunnerLeft]


async def test_an_outcome_does_not_wait_for_ever_for_a_log_that_is_stalled(cluster, chatty, monkeypatch):
    monkeypatch.setattr(outbox_module, "HOLD_SECONDS", 0.1)
    runners, runner = chatty
    stall_log(runners, runner)
    await runner.finish_durably(TASK, DONE)

    assert reports(cluster) == [AttemptSucceeded]
    await runners.outbox.close()


class Talker(Tally):
    def add(self, name, _=""):
        super().add(name)
        for _ in range(10):
            self.context.tell(LOGS, LogLines("p1", 0, "a-1", 1, 1, (os.urandom(500_000).hex(),)))


def test_a_cores_events_follow_the_lines_of_the_same_step(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(log_module, "FIRST_SECONDS", 60)
    replica = Replica(cluster, tmp_path, Talker, "only")
    try:
        write_messages(cluster, COMMANDS, order("a"))
        wait_for(cluster, ("a", 1))
    finally:
        replica.stop()

    assert len(read_messages(cluster, LOGS)) == 10
    assert max(appended_ms(cluster, LOGS)) <= max(appended_ms(cluster, AGENDAS.events))
