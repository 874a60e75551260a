"""Keeping a limit true when the worker is cut off: the scheduler will hand its slots to other work."""

import asyncio
import logging
import os
import threading

from shoal.messages.runners import CUT_OFF_MS
from shoal.worker.pool import Pool

logger = logging.getLogger("shoal.worker")

EXIT_SECONDS = CUT_OFF_MS // 1000 - 7
"""Leaves room for the age of the hatchery's own news of the broker, and for a busy machine."""
STOP_SECONDS = EXIT_SECONDS - 5


class Watchdog:
    """It has a thread of its own, because a function may be blocking the event loop."""

    def __init__(self, pool: Pool) -> None:
        self.is_in_touch = False
        """Set it whenever the hatchery says so."""
        self._pool, self._loop, self._closed = pool, asyncio.get_running_loop(), threading.Event()
        self.thread = threading.Thread(target=self._watch, name="watchdog", daemon=True)
        self.thread.start()

    def close(self) -> None:
        self._closed.set()

    def _watch(self) -> None:
        # It counts its own turns, not the clock, so a function that holds the GIL is not taken for an outage.
        while not self._closed.wait(1):
            was_in_touch, self.is_in_touch = self.is_in_touch, False
            pool = self._pool
            for attempt in (*pool.attempts.copy().values(), *pool.strays.copy()):
                if not attempt.task.limited:
                    continue
                attempt.seconds_alone = 0 if was_in_touch and attempt not in pool.strays else attempt.seconds_alone + 1
                if attempt.seconds_alone == STOP_SECONDS:
                    self._loop.call_soon_threadsafe(pool.stop, attempt)
                elif attempt.seconds_alone >= EXIT_SECONDS:
                    logger.critical(
                        "exiting to stop %r, which holds a slot under a limit: nothing was heard from the hatchery "
                        "for %d s. If it is an async function that blocks, make it a plain one.",
                        attempt.task.operation,
                        EXIT_SECONDS,
                    )
                    os._exit(1)
