"""One attempt's log, on its way to Kafka."""

import asyncio
from collections.abc import Iterable

from shoal.clock import now_ms
from shoal.kafka.outbox import Outbox
from shoal.messages.runners import LogLines, Task
from shoal.messages.topics import LOGS

LINE_BYTES = 16
"""Even an empty line costs its readers something."""


class AttemptLog:
    def __init__(self, outbox: Outbox, task: Task, room_bytes: int) -> None:
        self._outbox, self._task, self._room_bytes = outbox, task, room_bytes
        self._is_dropping = False
        self._last_write: asyncio.Future[None] | None = None

    @property
    def unconfirmed(self) -> asyncio.Future[None] | None:
        """Done when the broker has every line so far."""
        return self._last_write if self._last_write and not self._last_write.done() else None

    def write(self, lines: Iterable[str]) -> None:
        """Once the log is full, the lines are not even read."""
        if self._room_bytes <= 0 or not (shown := tuple(lines)):
            return
        was_dropping, self._is_dropping = self._is_dropping, self._outbox.congested
        if self._is_dropping:
            if was_dropping:
                return
            shown = ("[lines were dropped here: Kafka was not keeping up]",)
        self._room_bytes -= sum(map(len, shown)) + LINE_BYTES * len(shown)
        if self._room_bytes <= 0:
            shown += ("[the rest of this log is not kept: it is over limits.log_bytes]",)
        task = self._task
        entry = LogLines(task.progress_id, task.number, task.attempt_id, task.attempt, now_ms(), shown, task.operation)
        self._last_write = self._outbox.confirmation(LOGS, task.partition, entry)
