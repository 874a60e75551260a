"""Reading a pod's log exactly once, over as many connections as that takes."""

import asyncio
import re
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime

from shoal_pod_launcher.pods.api import Api, ApiError
from shoal_pod_launcher.transcript import RESULT_PREFIX, Lines

REOPEN_SECONDS = 10
"""Most streams end because the handler has, and its status comes a few seconds later. That saves another call."""
_STAMP = re.compile(rb"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(\.\d+)?(Z|[+-]\d\d:\d\d) ?")
"""In the node's own time zone."""


class LogReader:
    def __init__(self, api: Api, name: str, splitter: Callable[[], Lines], take: Callable[[list[bytes]], None]) -> None:
        self._api, self._name, self._splitter, self._take = api, name, splitter, take
        self._latest: tuple[datetime, float] | None = None
        self._following: asyncio.Task[None] | None = None
        self._is_whole = self._ends_in_result = False
        self.last_heard: float | None = None
        """When the handler last printed, while that can be known."""
        self.is_behind = False
        """It has had no place to stream from, or its last read failed."""

    def follow(self, slots: asyncio.Semaphore) -> None:
        if not self._following:
            self._following, self.is_behind = asyncio.create_task(self._follow(slots)), True

    async def finish(self) -> None:
        """Read what is left of the log of a handler that has ended. Raises ApiError."""
        await self.close()
        # A stream also ends when a kubelet goes, so only one that ended on a result is taken to be whole.
        if not self._is_whole:
            self.is_behind = True
            await self._read(follow=False)
            self.is_behind = False

    async def close(self) -> None:
        if self._following:
            self._following.cancel()
            await asyncio.wait([self._following])

    async def _follow(self, slots: asyncio.Semaphore) -> None:
        async with slots:
            self.is_behind = False
            while True:
                self._is_whole, self.last_heard = False, time.monotonic() if self._latest else None
                with suppress(ApiError):
                    await self._read(follow=True)
                    self._is_whole = self._ends_in_result
                self.last_heard = None
                await asyncio.sleep(REOPEN_SECONDS)

    async def _read(self, follow: bool) -> None:
        # The API resumes only from a whole second, so the lines that were read before are passed over by their times.
        lines, read_before = self._splitter(), self._latest
        since = read_before[0].isoformat() if read_before else ""

        def deliver(stamped: list[bytes]) -> None:
            nonlocal read_before
            fresh, fault, last = [], b"", None
            for line in stamped:
                if not (stamp := _STAMP.match(line)):  # the kubelet tells of its own faults in the body of a 200
                    fault = line
                elif not read_before or _moment(stamp) > read_before:
                    read_before, last = None, stamp
                    fresh.append(line[stamp.end() :])
            if last:
                self._latest = _moment(last)
                self.last_heard, self._ends_in_result = time.monotonic(), fresh[-1].startswith(RESULT_PREFIX)
                self._take(fresh)
            if fault:
                raise ApiError(0, "", fault[:200].decode(errors="replace"))

        async for chunk in self._api.log(self._name, follow, since):
            deliver(lines.feed(chunk))
        if not follow:  # only now is a line without its end known to be complete
            deliver(lines.close())


def _moment(stamp: re.Match[bytes]) -> tuple[datetime, float]:
    """The second, and the fraction that a datetime would round."""
    return datetime.fromisoformat((stamp[1] + stamp[3]).decode()), float(stamp[2] or 0)
