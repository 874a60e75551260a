"""An attempt's lines reach the broker before anything that could end its agenda."""

import os
from types import SimpleNamespace

import pytest

from shoal.domain.settings import Limits
from shoal.kafka.log import Outputs
from shoal.kafka.outbox import Outbox
from shoal.kafka.owner import Output
from shoal.kafka.runners import Runners
from shoal.messages.runners import AttemptFailed, AttemptSucceeded, RunnerLeft, StopAttempt
from shoal.messages.topics import AGENDAS, COMMANDS, LOGS
from tests.support.kafka import read_messages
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


async def test_an_outcome_follows_its_log_and_a_farewell_follows_that(cluster, chatty):
    runners, runner = chatty
    runner.finish(TASK, DONE)
    runners.remove(runner)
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


def test_a_cores_events_follow_its_lines(cluster):
    outputs, lines = Outputs(cluster), os.urandom(500_000)
    for _ in range(10):
        outputs.send(Output(LOGS, 0, "", lines))
    outputs.send(Output(AGENDAS.events, 0, "", b"the end"))

    assert outputs.flush(60)
    assert max(appended_ms(cluster, LOGS)) <= min(appended_ms(cluster, AGENDAS.events))
