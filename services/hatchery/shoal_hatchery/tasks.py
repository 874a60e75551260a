"""Background tasks by name."""

import asyncio
import logging
import os
from collections.abc import Coroutine, Hashable, Iterator
from functools import partial
from typing import Any

logger = logging.getLogger(__name__)


class Tasks:
    """A task that fails ends the process: going on without it would leave something stuck for good."""

    def __init__(self) -> None:
        self._running: dict[Any, asyncio.Task[None]] = {}

    def __contains__(self, name: Hashable) -> bool:
        return name in self._running and not self._running[name].done()

    def __iter__(self) -> Iterator[Any]:
        return iter(list(self._running))

    def start(self, name: Hashable, work: Coroutine[Any, Any, None]) -> None:
        """It replaces any other of that name."""
        self.cancel(name)
        task = self._running[name] = asyncio.create_task(work)
        task.add_done_callback(partial(self._ended, name))

    def cancel(self, name: Hashable) -> None:
        if task := self._running.pop(name, None):
            task.cancel()

    def cancel_all(self) -> None:
        for name in self:
            self.cancel(name)

    def _ended(self, name: Hashable, task: asyncio.Task[None]) -> None:
        if self._running.get(name) is task:
            del self._running[name]
        if not task.cancelled() and (error := task.exception()):
            logger.critical("stopping after an unexpected fault", exc_info=error)
            os._exit(1)
