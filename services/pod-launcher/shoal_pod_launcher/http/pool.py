"""The launcher's slots for `http` operations."""

import asyncio
from functools import cached_property
from typing import TYPE_CHECKING

from shoal.config import Config
from shoal.kafka.runners import Runners
from shoal.messages.runners import AttemptFailed, ServedType, StopAttempt, Task
from shoal.named_secrets import SecretStore
from shoal_pod_launcher.attempt_tasks import AttemptTasks

if TYPE_CHECKING:
    from shoal_pod_launcher.http.caller import Caller


class HttpPool:
    def __init__(self, config: Config, runners: Runners, secrets: SecretStore) -> None:
        self._config, self._runners, self._secrets = config, runners, secrets
        self.runner = runners.add("http", [ServedType("http")], config.launcher.http_concurrency)
        self.runner.executor = self
        self._tasks = AttemptTasks(self.runner)
        self._calls: dict[str, asyncio.Task[None]] = {}

    @cached_property
    def _caller(self) -> "Caller":
        from shoal_pod_launcher.http.caller import Caller  # most launchers never need libcurl, and start sooner

        return Caller(self._config, self.runner, self._secrets)

    def start(self, task: Task) -> None:
        if task.extras and task.extras.adopt:
            self.runner.finish(task, AttemptFailed(task.attempt_id, "the launcher that ran it was lost", "lost"))
        else:
            call = self._calls[task.attempt_id] = self._tasks.run(task, self._call(task))
            call.add_done_callback(lambda _: self._calls.pop(task.attempt_id, None))

    def stop(self, order: StopAttempt) -> None:
        self._abandon(order.attempt_id, "it was stopped")

    async def drain(self) -> None:
        self.runner.resize(0)
        await self._tasks.wait(self._config.launcher.drain_seconds)
        for attempt_id in list(self._calls):
            self._abandon(attempt_id, "its launcher was shut down")
        self._runners.remove(self.runner, work_stopped=True)

    async def _call(self, task: Task) -> None:
        self.runner.finish(task, await self._caller.attempt(task))

    def _abandon(self, attempt_id: str, reason: str) -> None:
        if task := self.runner.active.get(attempt_id):
            self._calls[attempt_id].cancel()
            self.runner.finish(task, AttemptFailed(attempt_id, reason, "lost"))
