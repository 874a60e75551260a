"""A runner's side of the contract with the scheduler: heartbeats, windows, reports and logs."""

import asyncio
import time
import uuid
from collections.abc import Iterable
from typing import Any, NamedTuple, Protocol

from shoal.domain.settings import Limits
from shoal.kafka.attempt_log import AttemptLog
from shoal.kafka.cluster import Cluster
from shoal.kafka.outbox import Held, Outbox
from shoal.kafka.reader import Reader
from shoal.messages.runners import (
    CUT_OFF_MS,
    HEARTBEAT_MS,
    AttemptDeclined,
    AttemptFailed,
    Outcome,
    Report,
    RunnerAlive,
    RunnerLeft,
    RunnerService,
    ServedType,
    StopAttempt,
    Task,
)
from shoal.messages.topics import COMMANDS, TASKS
from shoal.telemetry.attempts import AttemptRecords, End, end_of
from shoal.telemetry.metrics import gauge

LEAVING_SECONDS = 2
"""How long a runner that leaves waits for its logs: less than the silence for which its attempts are given away."""


class Executor(Protocol):
    """Does the work of one runner. Both are called on the event loop and must not block."""

    def start(self, task: Task) -> None:
        """Begin, or adopt, an attempt. It must end in one `Runner.finish` or `Runner.decline`."""

    def stop(self, order: StopAttempt) -> None:
        """Stop an attempt and then `finish` it. Also called for one that is not active, which needs no report."""


class Finishing(NamedTuple):
    lines: asyncio.Future[None]
    outcome: Held


class Runner:
    """One pool of slots: to the scheduler, an instance with its own types and window."""

    executor: Executor

    def __init__(self, runners: "Runners", runner_id: str, types: Iterable[ServedType], window: int) -> None:
        self.id, self.types, self.window = runner_id, tuple(types), window
        self.active: dict[str, Task] = {}
        self._runners, self._outbox = runners, runners.outbox
        self._logs: dict[str, AttemptLog] = {}
        self._finishing: dict[str, Finishing] = {}
        self._has_declined = False
        self.records = AttemptRecords(runner_id)

    def report(self, task: Task, report: Report) -> None:
        """Say that an attempt has started, is waiting, or has progressed."""
        self._outbox.send(COMMANDS, task.partition, report)

    def finish(self, task: Task, outcome: Outcome) -> None:
        if not self._report_after_log(task, outcome):
            self.report(task, outcome)
        self.forget(task, end_of(outcome))

    async def finish_durably(self, task: Task, outcome: Outcome) -> None:
        """Return once the broker has the outcome, so that the evidence for it can be removed."""
        held = self._report_after_log(task, outcome)
        self.forget(task, end_of(outcome))
        confirmed = await asyncio.shield(held) if held else self._outbox.confirmation(COMMANDS, task.partition, outcome)
        await confirmed

    def _report_after_log(self, task: Task, outcome: Outcome) -> Held | None:
        """Hold the outcome if it could overtake lines: whoever sees an agenda end stops reading its log."""
        log = self._logs.get(task.attempt_id)
        if not (lines := log and log.unconfirmed):
            return None
        held = self._outbox.send_after([lines], COMMANDS, task.partition, outcome)
        self._finishing[task.attempt_id] = Finishing(lines, held)
        held.add_done_callback(lambda _: self._finishing.pop(task.attempt_id, None))
        return held

    def forget(self, task: Task, end: End = "forwarded") -> None:
        """Free the slot of an attempt whose outcome is reported some other way."""
        self._end(task, end)
        if self._has_declined:  # the partitions that were turned away are waiting to hear of room
            self._has_declined = False
            self._runners.announce(self)

    def decline(self, task: Task) -> None:
        self._end(task, "declined")
        self._has_declined = True
        self.report(task, AttemptDeclined(task.attempt_id, self.id))

    def _end(self, task: Task, end: End) -> None:
        self.active.pop(task.attempt_id, None)
        self._logs.pop(task.attempt_id, None)
        self.records.end(task, end)

    def log(self, task: Task, lines: Iterable[str]) -> None:
        """The lines must hold no secret."""
        log = self._logs.get(task.attempt_id) or AttemptLog(self._outbox, task, self._runners.log_bytes)
        if task.attempt_id in self.active:
            self._logs[task.attempt_id] = log
        log.write(lines)

    def leave(self, partitions: int, work_stopped: bool) -> None:
        """Its outcomes go first, even without their logs, or their attempts would be taken for lost."""
        left, outcomes = RunnerLeft(self.id, work_stopped), [each.outcome for each in self._finishing.values()]
        for each in self._finishing.values():
            asyncio.get_running_loop().call_later(LEAVING_SECONDS, each.lines.cancel)
        for partition in range(partitions):
            if outcomes:
                self._outbox.send_after(outcomes, COMMANDS, partition, left)
            else:
                self._outbox.send(COMMANDS, partition, left)

    def resize(self, window: int) -> None:
        """A window of zero drains it."""
        self.window = window
        self._runners.announce(self)

    def take(self, order: Task | StopAttempt) -> None:
        if finishing := self._finishing.get(order.attempt_id):  # an answer to this must not overtake its outcome
            finishing.outcome.add_done_callback(lambda _: self._runners.deliver(order.partition, self.id, [order]))
            return
        is_active = order.attempt_id in self.active
        if isinstance(order, StopAttempt):
            if not is_active:
                self._outbox.send(COMMANDS, order.partition, AttemptFailed(order.attempt_id, "not running", "lost"))
            self.executor.stop(order)
        elif is_active:
            return
        elif len(self.active) >= self.window:
            self.decline(order)
        else:
            task = self.active[order.attempt_id] = self.records.begin(order)
            self.executor.start(task)


class Runners:
    """All the runners of one process. They share a partition of their service's tasks topic."""

    def __init__(self, cluster: Cluster, outbox: Outbox, service: RunnerService, limits: Limits) -> None:
        self.outbox, self.log_bytes = outbox, limits.log_bytes
        self._cluster, self._service = cluster, service
        self._partition = cluster.partition_of(uuid.uuid4().hex)
        self._reader = Reader(cluster, TASKS[service], self.deliver)
        self._runners: dict[str, Runner] = {}
        self._heard = time.monotonic()
        self.listening = asyncio.Event()
        gauge("shoal_runners", "Pools and workers that take attempts here", lambda: len(self._runners))
        gauge("shoal_attempts_active", "Attempts that runners hold", self._count_active)

    @property
    def silence_seconds(self) -> float:
        """Since the last heartbeat that reached the broker was sent."""
        return time.monotonic() - self._heard

    def add(self, label: str, types: Iterable[ServedType], window: int) -> Runner:
        """The caller sets the runner's `executor` before it next awaits."""
        runner = Runner(self, f"{label}-{uuid.uuid4().hex[:12]}", types, window)
        self._runners[runner.id] = runner
        self.announce(runner)
        return runner

    def remove(self, runner: Runner, work_stopped: bool = False) -> None:
        """Its attempts are offered to others, to adopt or to report lost."""
        if self._runners.pop(runner.id, None):
            runner.records.abandon()
            runner.leave(self._cluster.partitions, work_stopped)

    def announce(self, runner: Runner) -> None:
        if self.listening.is_set() and runner.id in self._runners:
            for partition in range(self._cluster.partitions):
                self.outbox.send(COMMANDS, partition, self._heartbeat(runner))

    async def run(self) -> None:
        """Take tasks and send heartbeats until cancelled."""
        end = (await self._reader.ends())[self._partition]
        self.listening.set()
        async with asyncio.TaskGroup() as group:
            group.create_task(self._reader.run({self._partition: end}))
            group.create_task(self._beat())
            group.create_task(self._stop_when_cut_off())

    def _count_active(self) -> int:
        return sum(len(runner.active) for runner in list(self._runners.values()))

    def _heartbeat(self, runner: Runner) -> RunnerAlive:
        return RunnerAlive(runner.id, self._service, runner.types, runner.window, self._partition)

    async def _beat(self) -> None:
        while True:
            sent = time.monotonic()
            await asyncio.gather(
                *(
                    self.outbox.confirmation(COMMANDS, partition, self._heartbeat(runner))
                    for runner in self._runners.values()
                    for partition in range(self._cluster.partitions)
                )
            )
            self._heard = sent
            await asyncio.sleep(HEARTBEAT_MS / 1000)
            if not self._count_active():  # nothing is at stake, and each beat costs an idle broker a write
                await asyncio.sleep(HEARTBEAT_MS / 1000)

    async def _stop_when_cut_off(self) -> None:
        """The scheduler will soon hand these attempts' slots to others, so they must not go on."""
        while True:
            await asyncio.sleep(1)
            if self.silence_seconds > CUT_OFF_MS / 1000:
                for runner in list(self._runners.values()):
                    for task in [task for task in runner.active.values() if task.extras and task.extras.limited]:
                        runner.executor.stop(StopAttempt(task.attempt_id, task.partition, task.type))

    def deliver(self, _: int, runner_id: str, orders: list[Any]) -> None:
        if runner := self._runners.get(runner_id):
            for order in orders:
                runner.take(order)
