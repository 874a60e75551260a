"""One watch for all of an installation's pods, and a fresh list now and then in case it missed something."""

import asyncio
import logging
import math
import time
from contextlib import suppress

from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type, wait_exponential

from shoal_pod_launcher.pods.api import Api, ApiError
from shoal_pod_launcher.pods.model import Pod

logger = logging.getLogger(__name__)

WATCH_SECONDS = 60


class Tracked:
    """What is known of one attempt's pod."""

    def __init__(self, name: str) -> None:
        self.name, self.is_gone = name, False
        self.pod: Pod | None = None
        self.changed = asyncio.Event()

    def update(self, pod: Pod) -> None:
        """The first sight of its end stands: an eviction of a pod that has already finished changes nothing."""
        if not self.is_gone and not (self.pod and self.pod.has_ended):
            self.pod = pod
        self.changed.set()

    def vanish(self) -> None:
        self.is_gone = True
        self.changed.set()

    async def change(self, at_most_seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(at_most_seconds):
                await self.changed.wait()
        self.changed.clear()


class PodWatch:
    def __init__(self, api: Api, selector: str, compare_seconds: float) -> None:
        self._api, self._selector, self._compare_seconds = api, selector, compare_seconds
        self._tracked: dict[str, Tracked] = {}
        self._version, self._compared = "", -math.inf
        self.pods: dict[str, Pod] = {}
        self.room = asyncio.Event()
        """Set when a pod goes, which may free some quota."""
        self.trouble = ""
        """Why the pods cannot be watched, if they cannot."""

    def track(self, name: str) -> Tracked:
        tracked = self._tracked[name] = Tracked(name)
        tracked.pod = self.pods.get(name)
        return tracked

    def untrack(self, tracked: Tracked) -> None:
        if self._tracked.get(tracked.name) is tracked:
            del self._tracked[tracked.name]

    async def run(self) -> None:
        while True:
            patiently = AsyncRetrying(
                retry=retry_if_exception_type(ApiError), wait=wait_exponential(0.1, 2), before_sleep=self._complain
            )
            await patiently(self._watch_once)

    async def _watch_once(self) -> None:
        if time.monotonic() >= self._compared + self._compare_seconds:
            await self._compare()
        seconds = max(1, min(WATCH_SECONDS, math.ceil(self._compared + self._compare_seconds - time.monotonic())))
        try:
            async for kind, pod in self._api.watch(self._selector, self._version, seconds):
                self._version, self.trouble = pod.metadata.resource_version, ""
                if kind != "BOOKMARK":
                    self._update(pod)
                if kind == "DELETED":
                    self._vanish(pod.metadata.name)
        except ApiError as error:
            if error.code not in (0, 429, 503):  # expired, or refused for a reason that a new version may cure
                self._compared = -math.inf
            raise

    async def _compare(self) -> None:
        # Only a pod that was known before the list was asked for can be missing from it.
        known = self.pods.keys() | {name for name, tracked in self._tracked.items() if tracked.pod}
        listed: set[str] = set()
        async for pods, version in self._api.list(self._selector):
            self._version = version
            for pod in pods:
                listed.add(pod.metadata.name)
                self._update(pod)
        self._compared, self.trouble = time.monotonic(), ""
        for name in known - listed:
            self._vanish(name)

    def _update(self, pod: Pod) -> None:
        self.pods[pod.metadata.name] = pod
        if tracked := self._tracked.get(pod.metadata.name):
            tracked.update(pod)

    def _vanish(self, name: str) -> None:
        self.pods.pop(name, None)
        self.room.set()
        if (tracked := self._tracked.get(name)) and tracked.pod:
            tracked.vanish()

    def _complain(self, state: RetryCallState) -> None:
        trouble = str(state.outcome.exception()) if state.outcome else ""
        if trouble != self.trouble:
            logger.warning("the watch on pods broke off: %s", trouble)
        self.trouble = trouble
