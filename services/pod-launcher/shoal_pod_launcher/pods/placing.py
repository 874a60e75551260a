"""Getting a pod, and its Secrets, into a cluster that may be full or away."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from tenacity import AsyncRetrying, RetryCallState, retry_if_exception, wait_random_exponential

from shoal_pod_launcher.pods.api import Api, ApiError
from shoal_pod_launcher.pods.causes import judge_refusal
from shoal_pod_launcher.pods.manifests import Launch
from shoal_pod_launcher.pods.payloads import secret_json
from shoal_pod_launcher.pods.watch import PodWatch, Tracked

Result = TypeVar("Result")
Explain = Callable[[str], None]
"""Takes the reason for a wait."""

_BACK_OFF = wait_random_exponential(multiplier=0.1, max=5)


async def persist(call: Callable[[], Awaitable[Result]], explain: Explain = lambda _: None) -> Result:
    """Repeat a call until it is done, or refused for good. The caller sets the deadline."""

    def pause(state: RetryCallState) -> float:
        error = state.outcome.exception() if state.outcome else None
        assert isinstance(error, ApiError)
        explain(f"waiting for Kubernetes: {error}")
        return max(error.retry_after_seconds, _BACK_OFF(state))

    async def once() -> Result:
        return await call()

    def may_pass(error: BaseException) -> bool:
        return isinstance(error, ApiError) and judge_refusal(error.code, str(error)) != "permanent"

    return await AsyncRetrying(retry=retry_if_exception(may_pass), wait=pause)(once)


class _Queue:
    """Pods of one size that wait for quota. Only the first asks, so they go in order and spare the API server."""

    def __init__(self) -> None:
        self.turn, self.waiting, self.reason = asyncio.Lock(), 0, ""


class Placer:
    def __init__(self, api: Api, watch: PodWatch) -> None:
        self._api, self._watch = api, watch
        self._queues: defaultdict[object, _Queue] = defaultdict(_Queue)

    async def create_pod(self, tracked: Tracked, launch: Launch, size: object, explain: Explain) -> None:
        """Return once `tracked` has the pod, whoever created it. Raises ApiError if it can never be accepted."""
        queue = self._queues[size]
        if not queue.waiting and await persist(lambda: self._try(tracked, launch, queue), explain):
            return
        queue.waiting += 1
        try:
            explain(queue.reason)
            async with queue.turn:
                pause_seconds = 0.05
                while not await persist(lambda: self._try(tracked, launch, queue), explain):
                    explain(queue.reason)
                    self._watch.room.clear()
                    pause_seconds = min(2 * pause_seconds, 5)
                    with suppress(TimeoutError):
                        await asyncio.wait_for(self._watch.room.wait(), pause_seconds)
                        pause_seconds = 0.025  # the quota's count lags a little behind the pod's end
        finally:
            queue.waiting -= 1

    async def create_secrets(self, tracked: Tracked, launch: Launch, explain: Explain) -> None:
        assert tracked.pod
        for name, data in launch.secrets.items():
            await persist(partial(self._api.create_secret, secret_json(name, data, tracked.pod)), explain)

    async def _try(self, tracked: Tracked, launch: Launch, queue: _Queue) -> bool:
        """False if the quota is full."""
        if tracked.pod:
            return True
        try:
            pod = await self._api.create_pod(launch.pod_json)
        except ApiError as error:
            is_full = judge_refusal(error.code, str(error)) == "quota"
            # A full quota is reported even when the pod exists.
            found = await self._api.get(tracked.name) if is_full or error.reason == "AlreadyExists" else None
            if found:
                pod = found
            elif is_full:
                queue.reason = f"waiting for room in the namespace: {str(error).partition('forbidden: ')[2]}"
                return False
            else:
                raise
        tracked.pod = tracked.pod or pod  # the watch may have brought a later view meanwhile
        return True
