"""One attempt as a pod: create or adopt it, follow it to its end, report, and only then remove it."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import assert_never

import msgspec
from tenacity import AsyncRetrying, retry_if_exception, stop_after_delay, wait_exponential

from shoal.config import Config
from shoal.kafka.runners import Runner
from shoal.messages.runners import AttemptFailed, AttemptStarted, AttemptWaiting, Outcome, Retry, Task, TaskExtras
from shoal.named_secrets import SecretStore, SecretUnavailable, withhold
from shoal_pod_launcher.contract import exit_failure
from shoal_pod_launcher.pods import pop
from shoal_pod_launcher.pods.api import Api, ApiError
from shoal_pod_launcher.pods.causes import Exited, Failed, OutOfMemory, Running, Waiting, disruption, judge
from shoal_pod_launcher.pods.logs import LogReader
from shoal_pod_launcher.pods.manifests import Blueprint
from shoal_pod_launcher.pods.model import RUNNER_ANNOTATION, Pod, pod_name
from shoal_pod_launcher.pods.placing import Placer, persist
from shoal_pod_launcher.pods.sizes import Carry, Unlaunchable, choose_size, grow
from shoal_pod_launcher.pods.watch import PodWatch
from shoal_pod_launcher.transcript import Transcript

QUIET_START_SECONDS = 0.5
"""An ordinary wait is not reported unless it lasts this long."""


@dataclass(frozen=True)
class Surroundings:
    config: Config
    runner: Runner
    secrets: SecretStore
    api: Api
    watch: PodWatch
    placer: Placer
    log_slots: asyncio.Semaphore


class PodAttempt:
    def __init__(self, around: Surroundings, task: Task, blueprint: Blueprint) -> None:
        self.task, self._around, self._blueprint = task, around, blueprint
        self._extras, self._settings = task.extras or TaskExtras(), around.config.launcher.kubernetes
        self._tracked = around.watch.track(pod_name(task.attempt_id))
        self._transcript = Transcript(around.runner, task, around.config)
        self._log = LogReader(around.api, self._tracked.name, self._transcript.splitter, self._take_lines)
        self._carry, self._size = Carry.read(self._extras.carry), blueprint.handler.resources
        self._began = time.monotonic()
        self._named_secrets: tuple[str, ...] = ()
        self._reason = self._reported_progress = ""
        self._since: dict[str, float] = {}
        self._has_started = self._is_stopped = self._is_node_lost = False
        self._work: asyncio.Task[Outcome] | None = None

    @property
    def is_placed(self) -> bool:
        """Whether the cluster has, or had, a pod for it."""
        return self._tracked.pod is not None or self._extras.adopt

    async def run(self) -> None:
        try:
            self._work = asyncio.create_task(self._see_through())
            if self._is_stopped:
                self._work.cancel()
            await asyncio.wait([self._work])
            outcome = await self._halt() if self._work.cancelled() else self._work.result()
            await self._log.close()
            if self._log.is_behind:
                self._transcript.log([b"[the rest of this pod's log was not read before the attempt ended]"])
            # The pod is the only other record of the result, so it stays until Kafka has that.
            await self._around.runner.finish_durably(self.task, outcome)
            if self._tracked.pod and not self._tracked.is_gone:
                with suppress(ApiError):  # the sweep tries again
                    await self._around.api.delete(self._tracked.name, at_once=self._is_node_lost)
        finally:
            if self._work:
                self._work.cancel()
            await self._log.close()
            self._around.watch.untrack(self._tracked)

    def stop(self) -> None:
        if self._work and not self._is_stopped:
            self._work.cancel()
        self._is_stopped = True

    async def _see_through(self) -> Outcome:
        timeout_seconds = self._blueprint.handler.schedule_timeout_seconds
        try:
            async with asyncio.timeout(timeout_seconds):
                await self._place()
        except TimeoutError:
            return self._failed(f"it got no pod in {timeout_seconds:g} seconds: {self._reason}", "counted")
        except SecretUnavailable as error:
            return await self._halt(str(error), "counted")
        except Unlaunchable as error:
            return await self._halt(str(error), "never")
        except ApiError as error:
            return self._failed(f"Kubernetes will not accept its pod: {error}", "never")
        if not self._tracked.pod:
            return self._failed("its launcher was lost, and it has no pod", "lost")
        return await self._follow()

    async def _place(self) -> None:
        around, task, tracked = self._around, self.task, self._tracked
        if self._extras.adopt and not tracked.pod:
            found = await persist(lambda: around.api.get(tracked.name), self._explain)
            tracked.pod = tracked.pod or found
            if not tracked.pod:
                return
        payload_json, self._named_secrets = around.secrets.fill(task)
        self._transcript.hide(self._named_secrets)
        self._size = choose_size(self._blueprint.handler, self._extras.profile)
        launch = self._blueprint.launch(task, payload_json, self._size, self._carry, around.runner.id)
        size = task.type, self._extras.profile, self._carry.memory
        await around.placer.create_pod(tracked, launch, size, self._explain)
        assert tracked.pod
        if tracked.pod.metadata.annotations.get(RUNNER_ANNOTATION) != around.runner.id:
            self._transcript.log([b"[another launcher has taken over this pod, and reads its log from the start]"])
            await persist(lambda: around.api.annotate(tracked.name, {RUNNER_ANNOTATION: around.runner.id}))
        if isinstance(judge(tracked.pod), Waiting):  # a launcher may have died between a pod and its Secrets
            await around.placer.create_secrets(tracked, launch, self._explain)

    async def _follow(self) -> Outcome:
        tracked = self._tracked
        while True:
            pod = tracked.pod
            assert pod
            verdict = judge(pod, tracked.is_gone)
            match verdict:
                case Waiting():
                    seconds_left, overdue = self._while_waiting(verdict)
                case Running():
                    seconds_left, overdue = self._while_running(pod)
                case _:
                    return await self._conclude(pod, verdict)
            if pod.metadata.deletion_timestamp:
                seconds_left, overdue = self._seconds_until_lost(pod), Failed(_lost(pod), "lost")
            if seconds_left > 0:
                await tracked.change(min(seconds_left, 3600))
            elif await self._is_current(pod):
                return await self._give_up(pod, overdue)

    def _while_waiting(self, waiting: Waiting) -> tuple[float, Failed]:
        """How long to wait before looking again, and the failure if that is no time at all."""
        waited_seconds = time.monotonic() - self._began
        if waiting.is_troubled:
            # The kubelet alternates between the pull's error and a back-off notice that may say less.
            if not (waiting.reason.startswith("ImagePullBackOff") and self._reason.startswith("ErrImagePull")):
                self._explain(waiting.reason)
            return self._left("troubled", self._settings.start_grace_seconds), Failed(self._reason, "counted")
        timeout_seconds = self._blueprint.handler.schedule_timeout_seconds
        seconds_left = timeout_seconds - waited_seconds
        if waited_seconds < QUIET_START_SECONDS:
            seconds_left = min(seconds_left, QUIET_START_SECONDS)
        else:
            self._explain(self._around.watch.trouble or waiting.reason)
        return seconds_left, Failed(f"it did not start in {timeout_seconds:g} seconds: {waiting.reason}", "counted")

    def _while_running(self, pod: Pod) -> tuple[float, Failed]:
        if not self._has_started:
            self._has_started = True
            self._around.runner.report(self.task, AttemptStarted(self.task.attempt_id))
            self._log.follow(self._around.log_slots)
        settings = self._blueprint.handler.pop
        if settings and (reported := pod.metadata.annotations.get(pop.PROGRESS, "")) != self._reported_progress:
            self._reported_progress = reported
            if progress := pop.progress_of(pod):
                self._transcript.progress(progress.percent_complete or 0, progress.processing_state_message or "")
        allowed_seconds = settings.silence_seconds if settings and settings.silence_seconds else math.inf
        silent_seconds = time.monotonic() - self._log.last_heard if self._log.last_heard else 0
        silence = Failed(f"the handler logged nothing for {allowed_seconds:g} seconds (pop.silence_seconds)", "counted")
        return allowed_seconds - silent_seconds, silence

    async def _is_current(self, pod: Pod) -> bool:
        """A watch may be behind, and that is no reason to give up on a pod."""
        fresh = await persist(lambda: self._around.api.get(self._tracked.name))
        if not fresh:
            self._tracked.vanish()
        elif self._tracked.pod is pod:
            self._tracked.update(fresh)
        return fresh is not None and judge(fresh) == judge(pod)

    async def _give_up(self, pod: Pod, overdue: Failed) -> Outcome:
        if pod.metadata.deletion_timestamp:
            self._is_node_lost = True
            return self._failed(*overdue)
        if self._blueprint.handler.pop and (progress := pop.progress_of(pod)) and progress.is_complete:
            return self._pop_outcome(pod)
        return await self._halt(*overdue) if pod.handler.running else self._failed(*overdue)

    async def _halt(self, error: str = "it was stopped", retry: Retry = "lost") -> Outcome:
        """Report only once the handler has really ended, since its slot under a limit then goes to another."""
        tracked, api = self._tracked, self._around.api
        with suppress(ApiError):
            found = await persist(lambda: api.get(tracked.name))
            tracked.pod = tracked.pod or found
            if found:
                await persist(lambda: api.delete(tracked.name))
            while found and tracked.pod and not (tracked.is_gone or tracked.pod.has_ended or self._is_node_lost):
                seconds_left = self._seconds_until_lost(tracked.pod)
                self._is_node_lost = seconds_left <= 0
                await tracked.change(seconds_left)
        return self._failed(error, retry)

    async def _conclude(self, pod: Pod, verdict: Exited | OutOfMemory | Failed) -> Outcome:
        needs_log = verdict == Exited(0) and not self._blueprint.handler.pop
        try:
            if pod.handler.terminated:
                await _patiently(self._log.finish, self._settings.lost_node_seconds if needs_log else 2)
        except ApiError as error:
            if needs_log:
                return self._failed(f"the handler ended, but its result cannot be read: {error}", "lost")
        match verdict:
            case Failed():
                return self._failed(*verdict)
            case OutOfMemory(limit):
                return self._out_of_memory(limit)
            case Exited(0):
                return self._pop_outcome(pod) if self._blueprint.handler.pop else self._transcript.succeeded()
            case Exited(code):
                return self._failed(*exit_failure(code, self._blueprint.handler))
            case _:
                assert_never(verdict)

    def _out_of_memory(self, limit: str) -> Outcome:
        if not limit:
            return self._failed("the handler's node ran out of memory; set the handler's resources.memory", "counted")
        if larger := grow(self._size, self._carry, limit):
            self._carry = larger
            return self._failed(f"the handler ran out of memory at {limit}; next it gets {larger.memory}", "lost")
        return self._failed(f"the handler ran out of memory at {limit}, its cap (resources.maximum_memory)", "counted")

    def _pop_outcome(self, pod: Pod) -> Outcome:
        if error := (pop.progress_of(pod) or pop.Progress()).error:
            return self._failed(error, "counted")
        self._transcript.result = pod.metadata.annotations.get(pop.RESULT, "{}").encode()
        return self._transcript.succeeded()

    def _failed(self, error: str, retry: Retry) -> AttemptFailed:
        carry, pod = self._carry, self._tracked.pod
        if pod and self._blueprint.handler.pop and (progress := pop.last_progress(pod, self.task)):
            carry = msgspec.structs.replace(carry, last_progress=withhold(progress, self._named_secrets))
        return self._transcript.failed(error, retry, carry.write())

    def _take_lines(self, lines: list[bytes]) -> None:
        (self._transcript.log if self._blueprint.handler.pop else self._transcript.read)(lines)

    def _explain(self, reason: str) -> None:
        if reason != self._reason:
            self._reason = reason
            self._around.runner.report(self.task, AttemptWaiting(self.task.attempt_id, reason))

    def _seconds_until_lost(self, pod: Pod) -> float:
        grace_seconds = pod.metadata.deletion_grace_period_seconds
        return self._left(
            "terminating", (30 if grace_seconds is None else grace_seconds) + self._settings.lost_node_seconds
        )

    def _left(self, period: str, seconds: float) -> float:
        """Of a period that began when this was first asked. The cluster's own times come from other clocks."""
        now = time.monotonic()
        return self._since.setdefault(period, now) + seconds - now


def _lost(pod: Pod) -> str:
    return f"its node, {pod.spec.node_name}, stopped answering ({disruption(pod)})"


async def _patiently(read: Callable[[], Awaitable[None]], at_most_seconds: float) -> None:
    await AsyncRetrying(
        retry=retry_if_exception(lambda error: isinstance(error, ApiError) and error.code != 404),
        stop=stop_after_delay(at_most_seconds),
        wait=wait_exponential(0.1, 2),
        reraise=True,
    )(read)
