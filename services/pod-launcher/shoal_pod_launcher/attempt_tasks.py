"""Attempts that are coroutines."""

import asyncio
import logging
from collections.abc import Coroutine
from typing import Any

from shoal.kafka.runners import Runner
from shoal.messages.runners import AttemptFailed, Task

logger = logging.getLogger(__name__)


class AttemptTasks:
    """Holds each one while it runs, and sees that a fault in one fails that attempt and nothing else."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._running: set[asyncio.Task[None]] = set()

    def run(self, task: Task, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        def ended(done: asyncio.Task[None]) -> None:
            self._running.remove(done)
            if not done.cancelled() and (fault := done.exception()):
                logger.error("a fault in attempt %s", task.attempt_id, exc_info=fault)
                error = f"a fault in the launcher ({type(fault).__name__}); its log has more"
                self._runner.finish(task, AttemptFailed(task.attempt_id, error, "lost"))

        self._running.add(running := asyncio.create_task(work))
        running.add_done_callback(ended)
        return running

    async def wait(self, at_most_seconds: float) -> None:
        if self._running:
            await asyncio.wait(self._running, timeout=at_most_seconds)
