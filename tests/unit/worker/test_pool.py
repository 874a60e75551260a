"""Concurrency, credit, stopping, draining, and the work of a broken call."""

import asyncio
import os
import random
import threading
import time

import pytest

from shoal import Cancelled
from shoal.domain.credit import MOST_AHEAD, Credit
from shoal.stubs.workers_pb2 import Failure, Reports
from shoal.worker import lanes, pool, watchdog
from shoal.worker.batches import FULL_BYTES, Batches


class Gate:
    """Functions that wait until it opens."""

    def __init__(self):
        self.opened, self.entered = threading.Event(), []

    async def awaiting(self, payload):
        self.entered.append(payload)
        while not self.opened.is_set():
            await asyncio.sleep(0.002)

    def polling(self, payload):
        self.entered.append(payload)
        while not self.opened.is_set():
            time.sleep(0.002)

    def blocking(self, payload):
        self.entered.append(payload)
        self.opened.wait(60)


@pytest.fixture
def gate(rig, monkeypatch):
    monkeypatch.setattr(lanes, "INTERRUPT_SECONDS", 0.01)
    yield (gate := Gate())
    gate.opened.set()


@pytest.fixture
def patient(monkeypatch):
    monkeypatch.setattr(pool, "TICK_SECONDS", 1000)


async def test_quick_attempts_cost_one_report_and_share_messages(rig, patient):
    async def function(payload):
        return payload

    worker = rig(function)
    worker.give(*range(500), payload=1)
    await worker.until(lambda: len(worker.outputs) == 500)
    assert not worker.heard.started
    assert len(worker.messages) < 250


async def test_a_slow_attempt_is_announced_once_with_its_latest_progress(rig, gate):
    async def function(payload, context):
        for percent in range(51):
            context.progress(percent, "halfway")
        context.log("still here")
        await gate.awaiting(payload)

    worker = rig(function)
    worker.give("a")
    await worker.until(lambda: worker.heard.progress and worker.heard.logs)
    gate.opened.set()
    await worker.until(lambda: worker.outputs)
    assert list(worker.heard.started) == ["a"]
    assert [(each.percent, each.text) for each in worker.heard.progress] == [(50, "halfway")]


@pytest.mark.parametrize("seed", range(3))
async def test_both_kinds_share_the_slots_and_every_attempt_runs_once(rig, patient, seed):
    chance, running, counts = random.Random(seed), [], []

    def plain(payload):
        running.append(None)
        counts.append(len(running))
        time.sleep(payload)
        running.pop()

    async def awaiting(payload):
        running.append(None)
        counts.append(len(running))
        await asyncio.sleep(payload)
        running.pop()

    worker = rig(concurrency=3, plain=plain, awaiting=awaiting)
    for number in range(300):
        worker.give(number, type=chance.choice(["plain", "awaiting"]), payload=chance.choice([0, 0, 0.001]))
        if chance.random() < 0.2:
            await asyncio.sleep(0.001)
    await worker.until(lambda: len(worker.outputs) == 300)
    assert len(counts) == 300
    assert max(counts) == 3


@pytest.mark.parametrize("function", ["awaiting", "blocking"])
async def test_slow_work_that_cannot_start_is_handed_back(rig, gate, function, monkeypatch):
    monkeypatch.setattr(pool, "TICKS_TO_HAND_BACK", 3)
    worker = rig(getattr(gate, function), concurrency=2)
    worker.pool._credit.note(1000, 0.001)
    worker.give(*range(10))
    await worker.until(lambda: len(worker.heard.handed_back) + len(gate.entered) == 10)
    assert len(gate.entered) <= 2
    assert worker.heard.window == 2


@pytest.mark.parametrize(
    ("ended", "seconds", "ahead"), [(1, 60, 0), (1, 0.1, 0), (100, 0.1, 50), (10_000, 0.01, MOST_AHEAD)]
)
def test_credit_is_what_the_worker_does_in_a_moment(ended, seconds, ahead):
    (credit := Credit()).note(ended, seconds)
    assert credit.ahead == ahead


def test_credit_ignores_small_changes_and_forgets_a_quick_past():
    (credit := Credit()).note(100, 0.1)
    credit.note(130, 0.1)
    assert credit.ahead == 50
    credit.note(1, 10)
    assert credit.ahead == 0


def test_a_full_message_gets_no_more():
    batches = Batches(Reports)
    assert batches.open(FULL_BYTES // 2) is batches.open(FULL_BYTES)
    batches.open(1)
    assert len(batches) == 2


@pytest.mark.parametrize("function", ["awaiting", "polling"])
async def test_a_stop_interrupts_that_function_alone(rig, gate, function):
    worker = rig(getattr(gate, function))
    worker.give("a", "b", limited=True)
    await worker.until(lambda: len(gate.entered) == 2)
    worker.stop("a", "unknown")
    failure = await worker.failure()
    assert (failure.attempt_id, failure.retry) == ("a", Failure.LOST)
    gate.opened.set()
    assert await worker.until(lambda: worker.outputs) == {"b": {}}
    assert len(worker.heard.failures) == 1


async def test_a_plain_function_can_see_the_stop_and_clean_up(rig, gate):
    seen = []

    def function(payload, context):
        try:
            gate.polling(payload)
        except Cancelled:
            seen.append(context.cancelled)

    worker = rig(function)
    worker.give("a")
    await worker.until(lambda: gate.entered)
    worker.stop("a")
    assert (await worker.failure()).retry == Failure.LOST
    await worker.until(lambda: seen == [True])


async def test_a_stopped_attempt_that_was_waiting_never_runs(rig, gate, patient):
    worker = rig(gate.awaiting, concurrency=1)
    worker.give("a", "b")
    worker.stop("b")
    gate.opened.set()
    assert (await worker.failure()).attempt_id == "b"
    assert len(gate.entered) == 1


async def test_a_function_that_will_not_stop_keeps_its_slot_and_its_lease(rig, gate, monkeypatch):
    monkeypatch.setattr(pool, "ABANDON_SECONDS", 0.01)
    worker = rig(gate.blocking, concurrency=3)
    worker.give("limited", limited=True)
    worker.give("free")
    await worker.until(lambda: len(gate.entered) == 2)
    worker.stop("limited", "free")
    await worker.until(lambda: worker.heard.started and worker.heard.failures)
    assert [failure.attempt_id for failure in worker.heard.failures] == ["free"]
    assert worker.heard.window == 2
    gate.opened.set()
    await worker.until(lambda: len(worker.heard.failures) == 2 and worker.heard.window >= 3)


async def test_draining_finishes_what_runs_and_hands_back_the_rest(rig, gate, patient):
    worker = rig(gate.awaiting, concurrency=1)
    worker.give("running", "waiting")
    await worker.until(lambda: gate.entered)
    worker.pool.drain()
    worker.give("late")
    assert not worker.pool.drained.is_set()
    gate.opened.set()
    await worker.until(lambda: worker.outputs and worker.pool.drained.is_set())
    assert (list(worker.heard.handed_back), worker.heard.window) == (["waiting", "late"], 0)


async def test_draining_does_not_wait_for_a_function_that_was_stopped(rig, gate, monkeypatch):
    monkeypatch.setattr(pool, "ABANDON_SECONDS", 0.01)
    worker = rig(gate.blocking)
    worker.give("a")
    await worker.until(lambda: gate.entered)
    worker.stop("a")
    worker.pool.drain()
    await worker.until(worker.pool.finished.is_set)
    assert not worker.pool.drained.is_set()


@pytest.mark.parametrize("ends_while_away", [True, False])
async def test_work_outlives_a_broken_call_and_is_adopted(rig, gate, ends_while_away):
    worker = rig(gate.awaiting)
    worker.give("a")
    await worker.until(lambda: gate.entered)
    worker.disconnect()
    if ends_while_away:
        gate.opened.set()
        await worker.until(lambda: not worker.pool.strays)
    worker.connect()
    worker.give("a", "never here", adopt=True)
    gate.opened.set()
    assert await worker.until(lambda: worker.outputs) == {"a": {}}
    assert [(each.attempt_id, each.retry) for each in worker.heard.failures] == [("never here", Failure.LOST)]
    assert len(gate.entered) == 1


async def test_work_that_nobody_claims_is_stopped(rig, gate, monkeypatch):
    monkeypatch.setattr(pool, "ADOPTION_SECONDS", 0.01)
    worker = rig(gate.awaiting)
    worker.give("a")
    await worker.until(lambda: gate.entered)
    worker.disconnect()
    worker.connect()
    await worker.until(lambda: not worker.pool.strays)
    assert not worker.heard.results and not worker.heard.failures


async def test_limited_work_stops_with_its_call(rig, gate):
    worker = rig(gate.awaiting)
    worker.give("limited", limited=True)
    worker.give("free")
    await worker.until(lambda: len(gate.entered) == 2)
    worker.disconnect()
    await worker.until(lambda: [attempt.id for attempt in worker.pool.strays] == ["free"])


async def test_a_worker_that_is_cut_off_stops_limited_work_and_exits_if_it_cannot(rig, gate, monkeypatch):
    exits = []
    monkeypatch.setattr(watchdog, "STOP_SECONDS", 1)
    monkeypatch.setattr(watchdog, "EXIT_SECONDS", 2)
    monkeypatch.setattr(os, "_exit", exits.append)
    worker = rig(awaiting=gate.awaiting, blocking=gate.blocking)
    worker.give("free")
    worker.give("polite", limited=True)
    worker.give("stubborn", type="blocking", limited=True)
    dog = watchdog.Watchdog(worker.pool)
    try:
        await worker.until(lambda: exits and worker.heard.failures)
    finally:
        dog.close()
        await asyncio.to_thread(dog.thread.join)
    assert [failure.attempt_id for failure in worker.heard.failures] == ["polite"]
    assert not worker.pool.attempts["free"].is_stopped
