"""A worker's attempts: taking orders, and reporting on them. It outlives any one call to the hatchery."""

import asyncio
import logging
import time
from collections.abc import Mapping

from shoal.domain.credit import Credit
from shoal.stubs.workers_pb2 import Failure, Orders, Reports, Task
from shoal.worker.attempt import Attempt, Handler, PermanentFailure
from shoal.worker.batches import FULL_BYTES, Batches
from shoal.worker.lanes import Lanes

logger = logging.getLogger("shoal.worker")

TICK_SECONDS = 0.05
TICKS_TO_ANNOUNCE = 2
TICKS_TO_HAND_BACK = 3
TICKS_BETWEEN_PROGRESS = 4
ABANDON_SECONDS = 2
"""An attempt is reported stopped after this, even if its function goes on, unless it holds a slot under a limit."""
ADOPTION_SECONDS = 8
"""Once the worker is back, how long the work of a broken call waits to be claimed."""
ORPHAN_SECONDS = 60
"""How long that work goes on while the worker cannot get back."""
MOST_UNSENT_MESSAGES = 32
"""Beyond this, logs wait, and those of an attempt that ends are dropped but for their last lines."""
LAST_LINES = 20


class Pool:
    def __init__(self, handlers: Mapping[str, Handler], concurrency: int) -> None:
        self.attempts: dict[str, Attempt] = {}
        """Those that the present call expects a report on."""
        self.strays: set[Attempt] = set()
        """Those that still run, though it expects none."""
        self.finished = asyncio.Event()
        """It is draining, and no function whose result is wanted still runs."""
        self.drained = asyncio.Event()
        """It is draining, and no function runs at all."""
        self._handlers, self._concurrency = handlers, concurrency
        self._loop, self._lanes, self._credit = asyncio.get_running_loop(), Lanes(concurrency, self._end), Credit()
        self._reports = Batches(Reports)
        self._orphans: dict[str, Attempt] = {}
        self._orphan_timer: asyncio.TimerHandle | None = None
        self._window = self._output_bytes = self._ended = 0
        self._busy_since = 0.0
        self._is_draining = self._is_ticking = False

    def attach(self, reports: Batches[Reports], output_bytes: int) -> None:
        """A call has begun."""
        self._reports, self._output_bytes, self._window = reports, output_bytes, 0
        self._give_up_orphans_in(ADOPTION_SECONDS)
        self._settle()

    def detach(self) -> None:
        """The call has broken. Running work goes on, since the scheduler may offer it here again."""
        for attempt in self._lanes.withdraw():
            self.attempts.pop(attempt.id, None)
        attempts, self.attempts = self.attempts, {}
        self.strays.update(attempts.values())
        for attempt in attempts.values():
            if attempt.task.limited:
                self._lanes.stop(attempt)
            if not attempt.is_stopped:
                self._orphans[attempt.id] = attempt
        self._give_up_orphans_in(ORPHAN_SECONDS)
        self._settle()

    def take(self, orders: Orders) -> None:
        attempts, handlers, add = self.attempts, self._handlers, self._lanes.add
        if not attempts:
            self._busy_since = time.monotonic()
        for task in orders.tasks:
            if task.adopt:
                self._adopt(task)
            elif self._is_draining:
                self._reports.open().handed_back.append(task.attempt_id)
            else:
                attempt = Attempt(task, handlers[task.type])
                attempts[attempt.id] = attempt
                add(attempt)
        for attempt_id in orders.stops:
            if stopped := attempts.get(attempt_id) or self._orphans.pop(attempt_id, None):
                self.stop(stopped)
        self._lanes.widen()
        if attempts and not self._is_ticking:
            self._is_ticking = True
            self._loop.call_later(TICK_SECONDS, self._tick)

    def stop(self, attempt: Attempt) -> None:
        self._lanes.stop(attempt)
        if not attempt.task.limited:
            self._loop.call_later(ABANDON_SECONDS, self._abandon, attempt)

    def drain(self) -> None:
        """Begin nothing more."""
        self._is_draining = True
        self._hand_back()

    def stop_all(self) -> None:
        self.drain()
        for attempt in (*self.attempts.values(), *self.strays):
            self.stop(attempt)

    def close(self) -> None:
        self._lanes.close()

    def _end(self, attempt: Attempt) -> None:
        attempt.has_ended = True
        if self.attempts.get(attempt.id) is attempt:
            self._report_end(attempt)
            self._ended += 1
            if self.attempts:
                return
            self._note_pace()
        self.strays.discard(attempt)
        self._settle()

    def _report_end(self, attempt: Attempt) -> None:
        del self.attempts[attempt.id]
        if attempt.lines:
            self._report_last_logs(attempt)
        size = len(attempt.output)
        if size > self._output_bytes:
            limit = f"the limit is {self._output_bytes:,} (limits.payload_bytes)"
            attempt.fail(PermanentFailure(f"the function's result is {size:,} bytes of JSON; {limit}"))
        if attempt.is_stopped:
            self._report_lost(attempt.id, "stopped")
        elif failure := attempt.failure:
            # Not the error itself: only the hatchery knows which of its words are secrets.
            logger.warning("%r of agenda %r failed; see `shoal logs`", attempt.task.operation, attempt.task.agenda_id)
            self._reports.open(failure.ByteSize()).failures.append(failure)
        else:
            self._reports.open(size).results.add(attempt_id=attempt.id, output_json=attempt.output)

    def _report_lost(self, attempt_id: str, why: str) -> None:
        self._reports.open().failures.add(attempt_id=attempt_id, error=why, retry=Failure.LOST)

    def _report_logs(self, attempt: Attempt) -> None:
        unsent = attempt.lines
        while unsent and len(self._reports) < MOST_UNSENT_MESSAGES:
            lines, size = list[str](), 0
            while unsent and size < FULL_BYTES:
                lines.append(unsent.popleft())
                size += len(lines[-1])
            if not unsent:
                lines += _note_of(attempt.dropped_lines)
                attempt.dropped_lines = 0
            self._reports.open(size).logs.add(attempt_id=attempt.id, lines=lines)

    def _report_last_logs(self, attempt: Attempt) -> None:
        self._report_logs(attempt)
        if unsent := list(attempt.lines or ()):
            lines = [*_note_of(len(unsent) - LAST_LINES), *unsent[-LAST_LINES:], *_note_of(attempt.dropped_lines)]
            self._reports.open(sum(map(len, lines))).logs.add(attempt_id=attempt.id, lines=lines)

    def _tick(self) -> None:
        """Looks after the attempts that are not quick. A quick one never meets two ticks, and costs one report."""
        has_waited = False
        for attempt in self.attempts.values():
            attempt.ticks += 1
            if not attempt.has_begun:
                has_waited |= attempt.ticks >= TICKS_TO_HAND_BACK
            elif attempt.ticks >= TICKS_TO_ANNOUNCE:
                self._report_running(attempt)
        if self.attempts:
            self._note_pace()
        if has_waited:
            self._hand_back()
        self._settle()
        self._is_ticking = bool(self.attempts)
        if self._is_ticking:
            self._loop.call_later(TICK_SECONDS, self._tick)

    def _report_running(self, attempt: Attempt) -> None:
        if not attempt.is_announced:
            attempt.is_announced = True
            self._reports.open().started.append(attempt.id)
        if attempt.progress is not attempt.sent_progress and attempt.ticks % TICKS_BETWEEN_PROGRESS == 2:
            progress = attempt.sent_progress = attempt.progress
            assert progress
            self._reports.open(len(progress[1])).progress.add(
                attempt_id=attempt.id, percent=progress[0], text=progress[1]
            )
        if attempt.lines:
            self._report_logs(attempt)

    def _note_pace(self) -> None:
        now = time.monotonic()
        self._credit.note(self._ended, now - self._busy_since)
        self._ended, self._busy_since = 0, now

    def _hand_back(self) -> None:
        self._credit.reset()
        self._settle()  # the smaller window goes first, or they would come straight back
        for attempt in self._lanes.withdraw():
            if self.attempts.get(attempt.id) is not attempt:
                self.strays.discard(attempt)
            elif attempt.is_stopped:
                self._report_end(attempt)
            else:
                del self.attempts[attempt.id]
                self._reports.open().handed_back.append(attempt.id)
        self._settle()

    def _abandon(self, attempt: Attempt) -> None:
        if self.attempts.get(attempt.id) is attempt:
            logger.warning("%r was stopped, but its function still runs, and keeps a slot", attempt.task.operation)
            self.strays.add(attempt)
            self._settle()
            self._report_end(attempt)

    def _adopt(self, task: Task) -> None:
        if attempt := self._orphans.pop(task.attempt_id, None):
            self.strays.discard(attempt)
            self.attempts[attempt.id] = attempt
            attempt.is_announced, attempt.sent_progress = False, None
            if attempt.has_ended:
                self._report_end(attempt)
        else:
            self._report_lost(task.attempt_id, "its worker was lost")

    def _give_up_orphans_in(self, seconds: float) -> None:
        if self._orphan_timer:
            self._orphan_timer.cancel()
        self._orphan_timer = self._loop.call_later(seconds, self._give_up_orphans) if self._orphans else None

    def _give_up_orphans(self) -> None:
        for attempt in self._orphans.values():
            self._lanes.stop(attempt)
        self._orphans.clear()
        self._settle()

    def _settle(self) -> None:
        """Bring the window, `finished` and `drained` up to date."""
        stopped = sum(attempt.is_stopped for attempt in self.strays)
        slots = self._concurrency - stopped
        window = 0 if self._is_draining or slots <= 0 else slots + self._credit.ahead
        if window != self._window:
            self._window = self._reports.open().window = window
        if self._is_draining and not self.attempts and stopped == len(self.strays):
            self.finished.set()
            if not self.strays:
                self.drained.set()


def _note_of(dropped_lines: int) -> list[str]:
    return [f"[{dropped_lines:,} lines came too fast, and were dropped]"] if dropped_lines > 0 else []
