"""The launcher's slots for local processes.

While handlers are quick, the window runs ahead of the slots, so that a free slot need not wait for the scheduler.
As soon as a task has waited here for long, all that wait go back, for other launchers and for the scheduler to order.
"""

import asyncio
import os
import time
from collections.abc import Mapping
from contextlib import suppress

from shoal.config import Config, ConfigError
from shoal.config.launcher import HandlerConfig
from shoal.domain.credit import Credit
from shoal.kafka.runners import Runners
from shoal.messages.runners import AttemptFailed, Outcome, StopAttempt, Task
from shoal.named_secrets import SecretStore, SecretUnavailable
from shoal_pod_launcher.contract import served_types
from shoal_pod_launcher.processes.attempt import ProcessAttempt, Program, Surroundings, inherited_environment
from shoal_pod_launcher.processes.warden import Warden
from shoal_pod_launcher.workspaces import Workspaces

AHEAD_SECONDS = 0.1
QUICK_IN_A_ROW = 16
LONGEST_WAIT_SECONDS = 0.2
OUTCOME_DELAY_SECONDS = 0.04


class ProcessPool:
    def __init__(
        self,
        config: Config,
        runners: Runners,
        handlers: Mapping[str, HandlerConfig],
        workspaces: Workspaces,
        secrets: SecretStore,
    ) -> None:
        workspaces.prepare()
        try:
            os.chdir(config.folder)  # posix_spawn cannot, and it is much the cheapest way to start a process
        except OSError as error:
            raise ConfigError(f"cannot run handlers in {config.folder} ({error.strerror}); set `folder`") from None
        inherited = inherited_environment(config) | {"PWD": os.getcwd()}
        self._programs = {name: Program(handler, inherited) for name, handler in handlers.items()}
        self._settings, self._runners, self._workspaces, self._secrets = config.launcher, runners, workspaces, secrets
        self._slots = config.launcher.concurrency
        self._running: dict[str, ProcessAttempt] = {}
        self._waiting: dict[str, tuple[Task, float]] = {}
        self._credit, self._quick_in_a_row, self._busy_since = Credit(AHEAD_SECONDS), 0, 0.0
        self._wait_timer: asyncio.TimerHandle | None = None
        self._ended_unreported: list[tuple[Task, Outcome]] = []
        self._report_timer: asyncio.TimerHandle | None = None
        self._idle = asyncio.Event()
        self.runner = runners.add("processes", served_types(handlers), self._slots)
        self.runner.executor = self
        self._around = Surroundings(config, self.runner, Warden(), self._ended)

    def start(self, task: Task) -> None:
        if task.extras and task.extras.adopt:
            self.runner.finish(task, AttemptFailed(task.attempt_id, "the launcher that ran it was lost", "lost"))
        elif len(self._running) < self._slots:
            if not self._running:
                self._busy_since = time.monotonic()
            self._launch(task)
        else:
            self._waiting[task.attempt_id] = task, time.monotonic()
            if not self._wait_timer:
                self._check_waiting()

    def stop(self, order: StopAttempt) -> None:
        if attempt := self._running.get(order.attempt_id):
            attempt.stop("it was stopped")
        elif waiting := self._waiting.pop(order.attempt_id, None):
            self.runner.finish(waiting[0], AttemptFailed(order.attempt_id, "it was stopped", "lost"))

    async def drain(self) -> None:
        self._hand_back(window=0)
        await self._until_idle(self._settings.drain_seconds)
        for attempt in self._running.values():
            attempt.stop("its launcher was shut down")
        await self._until_idle(self._settings.stop_grace_seconds + 1)
        self._runners.remove(self.runner, work_stopped=not self._running)
        await asyncio.to_thread(self._around.warden.close)

    async def _until_idle(self, at_most_seconds: float) -> None:
        if self._running:
            self._idle.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._idle.wait(), at_most_seconds)

    def _launch(self, task: Task) -> None:
        program = self._programs[task.type]
        try:
            filled, workspace = self._secrets.fill(task), self._workspaces.make(task.progress_id)
            self._running[task.attempt_id] = ProcessAttempt(self._around, task, program, filled, workspace)
        except SecretUnavailable as error:
            self.runner.finish(task, AttemptFailed(task.attempt_id, str(error)))
        except (OSError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            self.runner.finish(task, AttemptFailed(task.attempt_id, f"cannot start {program.arguments[0]}: {cause}"))

    def _ended(self, attempt: ProcessAttempt, outcome: Outcome) -> None:
        del self._running[attempt.task.attempt_id]
        self._ended_unreported.append((attempt.task, outcome))
        self._quick_in_a_row = 0 if attempt.is_long else self._quick_in_a_row + 1
        while self._waiting and len(self._running) < self._slots:
            self._launch(self._waiting.pop(next(iter(self._waiting)))[0])
        # A record costs every service a wake-up. While there is work in hand, outcomes wait a little to share one.
        if len(self._ended_unreported) >= len(self._waiting):
            self._report()
        elif not self._report_timer:
            self._report_timer = asyncio.get_running_loop().call_later(OUTCOME_DELAY_SECONDS, self._report)
        if not self._running:
            self._idle.set()

    def _report(self) -> None:
        if self._report_timer:
            self._report_timer.cancel()
        ended, self._ended_unreported, self._report_timer = self._ended_unreported, [], None
        for task, outcome in ended:
            self.runner.finish(task, outcome)
        self._credit.note(len(ended), time.monotonic() - self._busy_since)
        self._busy_since, window = time.monotonic(), self._slots + self._credit.ahead
        if self._quick_in_a_row >= QUICK_IN_A_ROW and self.runner.window not in (0, window):
            self.runner.resize(window)

    def _check_waiting(self) -> None:
        self._wait_timer = None
        if self._waiting:
            _, since = next(iter(self._waiting.values()))
            if time.monotonic() - since > LONGEST_WAIT_SECONDS:
                self._hand_back(window=self._slots)
            else:
                self._wait_timer = asyncio.get_running_loop().call_later(LONGEST_WAIT_SECONDS / 2, self._check_waiting)

    def _hand_back(self, window: int) -> None:
        self._quick_in_a_row = 0
        self._credit.reset()
        self.runner.resize(window)
        self._report()
        for task, _ in self._waiting.values():
            self.runner.decline(task)
        self._waiting.clear()
