"""The launcher's slots for pods."""

import asyncio
import logging
import time
from collections.abc import Mapping
from contextlib import suppress

from shoal.config.launcher import HandlerConfig
from shoal.kafka.reader import Reader
from shoal.kafka.runners import Runners
from shoal.messages.base import ServiceStatus
from shoal.messages.runners import StopAttempt, Task
from shoal.messages.topics import STATUS
from shoal.named_secrets import SecretStore
from shoal.service import Service
from shoal_pod_launcher.attempt_tasks import AttemptTasks
from shoal_pod_launcher.contract import served_types
from shoal_pod_launcher.pods.api import Api, ApiError
from shoal_pod_launcher.pods.attempt import PodAttempt, Surroundings
from shoal_pod_launcher.pods.manifests import Blueprint
from shoal_pod_launcher.pods.model import INSTALLATION_LABEL, pod_name
from shoal_pod_launcher.pods.orphans import Orphans
from shoal_pod_launcher.pods.placing import Placer
from shoal_pod_launcher.pods.watch import PodWatch

logger = logging.getLogger(__name__)

SWEEP_SECONDS = 2


class PodPool:
    def __init__(
        self, service: Service, runners: Runners, handlers: Mapping[str, HandlerConfig], secrets: SecretStore, api: Api
    ) -> None:
        config, installation = service.config, service.cluster.layout.id
        settings = config.launcher.kubernetes
        self._service, self._runners, self._api = service, runners, api
        self._blueprints = {kind: Blueprint(kind, each, settings, installation) for kind, each in handlers.items()}
        self._watch = watch = PodWatch(api, f"{INSTALLATION_LABEL}={installation}", settings.compare_seconds)
        self.runner = runners.add("pods", served_types(handlers), settings.maximum_pods)
        self.runner.executor = self
        log_slots = asyncio.Semaphore(settings.streamed_logs)
        self._around = Surroundings(config, self.runner, secrets, api, watch, Placer(api, watch), log_slots)
        self._tasks = AttemptTasks(self.runner)
        self._attempts: dict[str, tuple[PodAttempt, asyncio.Task[None]]] = {}
        self._orphans = Orphans(self.runner.id, settings.orphan_seconds)
        self._unwanted: set[str] = set()
        service.spawn(watch.run())
        service.spawn(self._hear_statuses())
        service.spawn(self._sweep())

    @classmethod
    async def connect(
        cls, service: Service, runners: Runners, handlers: Mapping[str, HandlerConfig], secrets: SecretStore
    ) -> "PodPool":
        api = await Api.connect(service.config.launcher.kubernetes, service.config.folder)
        return cls(service, runners, handlers, secrets, api)

    def start(self, task: Task) -> None:
        name, attempt = pod_name(task.attempt_id), PodAttempt(self._around, task, self._blueprints[task.type])
        entry = self._attempts[name] = attempt, self._tasks.run(task, attempt.run())
        entry[1].add_done_callback(lambda _: self._attempts.get(name) is entry and self._attempts.pop(name))

    def stop(self, order: StopAttempt) -> None:
        name = pod_name(order.attempt_id)
        if name in self._attempts:
            self._attempts[name][0].stop()
        else:
            self._unwanted.add(name)

    async def drain(self) -> None:
        """Pods go on running, for the next launcher to adopt. What has no pod yet is handed back."""
        self.runner.resize(0)
        if any(not attempt.is_placed for attempt, _ in self._attempts.values()):
            await self._tasks.wait(0.5)
        for attempt, running in self._attempts.values():
            if attempt.task.attempt_id in self.runner.active:  # any other has ended, and is removing its pod
                running.cancel()
                if not attempt.is_placed:
                    self.runner.decline(attempt.task)
        await self._tasks.wait(3)
        self._runners.remove(self.runner)

    async def _hear_statuses(self) -> None:
        def take(_partition: int, _key: str, statuses: list[ServiceStatus]) -> None:
            for status in statuses:
                self._orphans.hear(status, time.monotonic())

        reader = Reader(self._service.cluster, STATUS, take)
        await reader.run(await reader.ends())

    async def _sweep(self) -> None:
        while not self._service.stopping.is_set():
            has_room = len(self.runner.active) < self.runner.window and not self._watch.trouble
            orphans = self._orphans.among(self._watch.pods, self._attempts, has_room, time.monotonic())
            removals = dict.fromkeys(self._unwanted, False) | {
                pod.metadata.name: bool(pod.metadata.deletion_timestamp) for pod in orphans
            }
            await asyncio.gather(*(self._remove(name, at_once) for name, at_once in removals.items()))
            await asyncio.sleep(SWEEP_SECONDS)

    async def _remove(self, name: str, at_once: bool) -> None:
        if name in self._watch.pods:
            logger.info("removing pod %s, which no attempt needs", name)
        with suppress(ApiError):  # it is found again
            await self._api.delete(name, at_once)
            self._unwanted.discard(name)
