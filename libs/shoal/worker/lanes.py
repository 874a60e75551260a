"""Calling functions, so many at once.

A lane holds one of the worker's slots and runs waiting attempts one after another. Before each, it opens one more lane
if others still wait. That lane gets its turn only if the function blocks or awaits, so quick functions run back to back
with no task or thread switch for each, and slow ones spread over all the slots at once.
"""

import asyncio
import contextlib
import contextvars
import ctypes
import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from shoal.worker.attempt import Attempt, Cancelled

TURN_SECONDS = 0.002
"""How long functions that never await may keep the event loop to themselves."""
INTERRUPT_SECONDS = 1
"""How long a plain function has to notice `context.cancelled` by itself."""


class Lanes:
    """Runs attempts of both kinds. `ended` is called on the event loop, once for each that is not withdrawn."""

    def __init__(self, concurrency: int, ended: Callable[[Attempt], None]) -> None:
        self.loop, self.ended = asyncio.get_running_loop(), ended
        self.slots = threading.Semaphore(concurrency)
        self.variables = contextvars.copy_context()
        self.threads = ThreadPoolExecutor(concurrency, "operation")
        self._kinds = (_ThreadLanes(self), _TaskLanes(self))

    def add(self, attempt: Attempt) -> None:
        """Call `widen` after a run of these."""
        self._kinds[attempt.handler.is_async].waiting.append(attempt)

    def widen(self) -> None:
        for kind in self._kinds:
            kind.widen()

    def withdraw(self) -> list[Attempt]:
        """Take back every attempt that waits."""
        return [attempt for kind in self._kinds for attempt in iter(kind.next, None)]

    def stop(self, attempt: Attempt) -> None:
        if not attempt.is_stopped:
            attempt.is_stopped = True
            self._kinds[attempt.handler.is_async].interrupt(attempt)

    def close(self) -> None:
        self.threads.shutdown(wait=False)


class _Kind(ABC):
    def __init__(self, lanes: Lanes) -> None:
        self.waiting: deque[Attempt] = deque()
        self._lanes = lanes
        self._is_opening = False

    def next(self) -> Attempt | None:
        try:
            return self.waiting.popleft()
        except IndexError:  # looking first would race with the other threads
            return None

    def widen(self) -> None:
        """Safe on any thread."""
        if self.waiting and not self._is_opening and self._lanes.slots.acquire(blocking=False):
            self._is_opening = True
            self._open()

    def _close(self) -> None:
        self._lanes.slots.release()
        self._lanes.widen()

    @abstractmethod
    def _open(self) -> None: ...

    @abstractmethod
    def interrupt(self, attempt: Attempt) -> None: ...


class _TaskLanes(_Kind):
    def __init__(self, lanes: Lanes) -> None:
        super().__init__(lanes)
        self._loop_thread = threading.get_ident()
        self._tasks: set[asyncio.Task[None]] = set()

    def interrupt(self, attempt: Attempt) -> None:
        if attempt.lane:
            attempt.lane.cancel()

    def _open(self) -> None:
        lanes = self._lanes
        if threading.get_ident() == self._loop_thread:
            self._tasks.add(lanes.loop.create_task(self._run(), context=lanes.variables.copy()))
        else:
            lanes.loop.call_soon_threadsafe(self._open)

    async def _run(self) -> None:
        self._is_opening = False
        lane, ended, variables = asyncio.current_task(), self._lanes.ended, self._lanes.variables
        assert lane
        turn_ends = time.monotonic() + TURN_SECONDS
        while attempt := self.next():
            self.widen()
            if not attempt.is_stopped:
                attempt.lane = lane
                try:
                    attempt.succeed(await attempt.call())
                except BaseException as error:
                    attempt.fail(error)
                attempt.lane = None
            ended(attempt)
            if lane.cancelling() or contextvars.copy_context() != variables:
                break  # the next function must not inherit what this one left behind
            if time.monotonic() > turn_ends:
                await asyncio.sleep(0)
                turn_ends = time.monotonic() + TURN_SECONDS
        self._tasks.discard(lane)
        self._close()


class _ThreadLanes(_Kind):
    def __init__(self, lanes: Lanes) -> None:
        super().__init__(lanes)
        self._ended: deque[Attempt] = deque()
        self._is_loop_woken = False
        self._interrupting = threading.Lock()

    def interrupt(self, attempt: Attempt) -> None:
        self._lanes.loop.call_later(INTERRUPT_SECONDS, self._raise_in_thread, attempt)

    def _raise_in_thread(self, attempt: Attempt) -> None:
        """It lands at the thread's next line of Python, so not during a blocking call."""
        with self._interrupting:
            if attempt.thread_id:
                ctypes.pythonapi.PyThreadState_SetAsyncExc(
                    ctypes.c_ulong(attempt.thread_id), ctypes.py_object(Cancelled)
                )

    def _open(self) -> None:
        self._lanes.threads.submit(self._run)

    def _run(self) -> None:
        self._is_opening = False
        while attempt := self.next():
            self.widen()
            self._call(attempt)
            self._ended.append(attempt)
            if not self._is_loop_woken:
                self._is_loop_woken = True
                with contextlib.suppress(RuntimeError):  # the worker has left, and its loop is closed
                    self._lanes.loop.call_soon_threadsafe(self._hand_over)
        self._close()

    def _call(self, attempt: Attempt) -> None:
        try:
            attempt.thread_id = threading.get_ident()
            try:
                if not attempt.is_stopped:
                    attempt.succeed(self._lanes.variables.copy().run(attempt.call))
            except BaseException as error:
                attempt.fail(error)
            with self._interrupting:  # so that an interruption cannot land in the next attempt
                attempt.thread_id = 0
        except Cancelled:
            pass  # it came just after the function had ended

    def _hand_over(self) -> None:
        self._is_loop_woken = False
        for _ in range(len(self._ended)):
            self._lanes.ended(self._ended.popleft())
