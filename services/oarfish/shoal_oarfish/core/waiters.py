"""Attempts of `awaitJob`. One that waits is only a row here."""

from typing import Final

from msgspec import Struct

from shoal.core import Context
from shoal.messages.oarfish import AwaitJob
from shoal.messages.runners import AttemptFailed, AttemptStarted, AttemptSucceeded, Outcome
from shoal.messages.topics import COMMANDS
from shoal_oarfish.core.settings import Settings
from shoal_oarfish.core.statuses import Status, Statuses


class Waiter(Struct, array_like=True):
    wish: AwaitJob
    expires_ms: int


class Waiters:
    TIMER: Final = "waiter"

    def __init__(self, context: Context, settings: Settings, statuses: Statuses) -> None:
        self._context, self._settings, self._statuses = context, settings, statuses
        self._rows = context.table("waiter", Waiter)
        self._attempts_by_job: dict[str, set[str]] = {}
        for waiter in self._rows.values():
            self._index(waiter)

    def begin(self, wish: AwaitJob) -> None:
        """The same attempt comes again whenever the replica that passed it on has gone."""
        if status := self._statuses.of(wish.job_id, wish.customer_id):
            self._finish(wish, _outcome(wish.attempt_id, status))
            return
        if wish.attempt_id not in self._rows:
            self._rows.put(wish.attempt_id, waiter := Waiter(wish, self._settings.expiry_ms()))
            self._index(waiter)
        self._context.send(COMMANDS, wish.partition, AttemptStarted(wish.attempt_id))

    def job_ended(self, status: Status) -> None:
        for attempt_id in sorted(self._attempts_by_job.get(status.job_id, ())):
            wish = self._rows[attempt_id].wish
            if status.concerns(wish.customer_id):
                self._finish(wish, _outcome(attempt_id, status))

    def wake(self, attempt_id: str) -> None:
        wish = self._rows[attempt_id].wish
        error = f"no final status of job {wish.job_id} came within oarfish.keep_seconds; check who should notify it"
        self._finish(wish, AttemptFailed(attempt_id, error, "never"))

    def forget(self, attempt_id: str) -> None:
        if waiter := self._rows.get(attempt_id):
            self._rows.delete(attempt_id)
            self._context.timers.cancel((self.TIMER, attempt_id))
            attempts = self._attempts_by_job[waiter.wish.job_id]
            attempts.remove(attempt_id)
            if not attempts:
                del self._attempts_by_job[waiter.wish.job_id]

    def _finish(self, wish: AwaitJob, outcome: Outcome) -> None:
        self._context.send(COMMANDS, wish.partition, outcome)
        self.forget(wish.attempt_id)

    def _index(self, waiter: Waiter) -> None:
        self._attempts_by_job.setdefault(waiter.wish.job_id, set()).add(waiter.wish.attempt_id)
        self._context.timers.set((self.TIMER, waiter.wish.attempt_id), waiter.expires_ms)


def _outcome(attempt_id: str, status: Status) -> Outcome:
    if status.state == "COMPLETED":
        return AttemptSucceeded(attempt_id, status.message_json)
    # The first final state stands, so another attempt could only fail in the same way.
    error = f"job {status.job_id} ended as {status.state}"
    return AttemptFailed(attempt_id, f"{error}: {status.error}" if status.error else error, "never")
