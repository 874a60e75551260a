"""One connected worker: tasks become its orders, and its reports become the scheduler's."""

import math
from collections.abc import Sequence

import msgspec

from shoal.clock import now_ms
from shoal.domain.secrets import scrub
from shoal.domain.values import size_bytes
from shoal.kafka.runners import Runners
from shoal.messages.runners import (
    AttemptFailed,
    AttemptProgressed,
    AttemptStarted,
    AttemptSucceeded,
    Retry,
    ServedType,
    StopAttempt,
    Task,
)
from shoal.named_secrets import SecretStore, SecretUnavailable, withhold
from shoal.stubs.workers_pb2 import Failure, Hello, Log, Orders, Progress, Reports
from shoal.worker.batches import Batches

LARGEST_WINDOW = 1 << 20
MOST_UNSENT_MESSAGES = 64
"""Tasks for a worker that reads too slowly go back to the scheduler, and do not pile up here."""
LONGEST_NAME = 200
LONGEST_PROGRESS = 500
LONGEST_ERROR = 2000
LONGEST_LINE = 8000
LINES_IN_A_MESSAGE = 100
_RETRIES: dict[int, Retry] = {Failure.LOST: "lost", Failure.NEVER: "never"}


class Session:
    def __init__(self, hello: Hello, runners: Runners, store: SecretStore, output_bytes: int) -> None:
        self.name = hello.name[:LONGEST_NAME]
        self.orders = Batches(Orders)
        self.orders.open().welcome.output_bytes = output_bytes
        self.silent_beats = 0
        self.has_left = False
        self._runners, self._store, self._output_bytes = runners, store, output_bytes
        self._runner = runners.add("worker", [ServedType(each.type, each.version) for each in hello.types], 0)
        self._runner.executor = self
        self._named_secrets: dict[str, tuple[str, ...]] = {}
        self._window = self._succeeded = 0
        self._is_paused = False
        self._connected_ms = now_ms()

    def start(self, task: Task) -> None:
        payload_json, extras = task.payload_json, task.extras
        if len(self.orders) > MOST_UNSENT_MESSAGES:
            return self._runner.decline(task)
        if extras and extras.secret_slots:
            try:
                payload_json, self._named_secrets[task.attempt_id] = self._store.fill(task)
            except SecretUnavailable as error:
                return self._runner.finish(task, AttemptFailed(task.attempt_id, str(error)))
        order = self.orders.open(len(payload_json)).tasks.add(
            attempt_id=task.attempt_id,
            type=task.type,
            payload_json=payload_json,
            customer_id=task.customer_id,
            agenda_id=task.agenda_id,
            operation=task.operation,
            attempt=task.attempt,
            idempotency_key=task.idempotency_key,
        )
        if extras:
            order.adopt, order.limited, order.traceparent = extras.adopt, extras.limited, extras.traceparent
        return None

    def stop(self, order: StopAttempt) -> None:
        self.orders.open().stops.append(order.attempt_id)

    def take(self, reports: Reports) -> None:
        """A report on an attempt that this worker does not hold is ignored."""
        runner, active = self._runner, self._runner.active
        self.silent_beats = 0
        if reports.HasField("window"):
            self._window = min(reports.window, LARGEST_WINDOW)
            self._resize()
        for attempt_id in reports.started:
            if task := active.get(attempt_id):
                runner.report(task, AttemptStarted(attempt_id))
        for progress in reports.progress:
            if task := active.get(progress.attempt_id):
                self._progress(task, progress)
        for log in reports.logs:
            if task := active.get(log.attempt_id):
                self._log(task, log)
        for result in reports.results:
            if task := active.get(result.attempt_id):
                self._succeed(task, result.output_json or "{}")
        for failure in reports.failures:
            if task := active.get(failure.attempt_id):
                self._fail(task, failure)
        for attempt_id in reports.handed_back:
            if task := active.get(attempt_id):
                self._named_secrets.pop(attempt_id, None)
                runner.decline(task)
        self.has_left = reports.leaving

    def pause(self, is_paused: bool) -> None:
        self._is_paused = is_paused
        self._resize()

    def close(self) -> None:
        runner = self._runner
        if self.has_left:  # what it still holds was on its way there, and never began
            for task in list(runner.active.values()):
                runner.decline(task)
        self._runners.remove(runner, work_stopped=not runner.active)

    def status(self) -> dict[str, object]:
        return {
            "name": self.name,
            "runner": self._runner.id,
            "types": [served.type for served in self._runner.types],
            "window": self._runner.window,
            "active": len(self._runner.active),
            "succeeded": self._succeeded,
            "connectedTime": self._connected_ms,
        }

    def _resize(self) -> None:
        window = 0 if self._is_paused else self._window
        if window != self._runner.window:
            self._runner.resize(window)

    def _succeed(self, task: Task, output_json: str) -> None:
        if self._named_secrets and (secrets := self._named_secrets.pop(task.attempt_id, None)):
            try:
                output_json = withhold(output_json, secrets)
            except (msgspec.DecodeError, RecursionError):
                return self._refuse(task, "the result is not JSON, or nests too deep")
        if size_bytes(output_json) > self._output_bytes:
            return self._refuse(task, f"the result is over {self._output_bytes:,} bytes (limits.payload_bytes)")
        self._succeeded += 1
        return self._runner.finish(task, AttemptSucceeded(task.attempt_id, output_json))

    def _refuse(self, task: Task, why: str) -> None:
        self._runner.finish(task, AttemptFailed(task.attempt_id, why, "never"))

    def _fail(self, task: Task, failure: Failure) -> None:
        # Text is cut only after it is scrubbed, or half of a secret could be left.
        error, detail = (scrub(text, self._secrets(task)) for text in (failure.error, failure.detail))
        self._named_secrets.pop(task.attempt_id, None)
        self._write_log(task, detail.splitlines())
        retry = _RETRIES.get(failure.retry, "counted")
        error = error[:LONGEST_ERROR] or "the worker gave no reason"
        self._runner.finish(task, AttemptFailed(task.attempt_id, error, retry, detail[-LONGEST_ERROR:]))

    def _progress(self, task: Task, progress: Progress) -> None:
        if not math.isnan(progress.percent):
            text = scrub(progress.text, self._secrets(task))[:LONGEST_PROGRESS]
            self._runner.report(task, AttemptProgressed(task.attempt_id, min(max(progress.percent, 0.0), 100.0), text))

    def _log(self, task: Task, log: Log) -> None:
        secrets = self._secrets(task)
        self._write_log(task, [line for entry in log.lines for line in scrub(entry, secrets).splitlines() or [""]])

    def _write_log(self, task: Task, lines: Sequence[str]) -> None:
        for first in range(0, len(lines), LINES_IN_A_MESSAGE):
            self._runner.log(task, [line[:LONGEST_LINE] for line in lines[first : first + LINES_IN_A_MESSAGE]])

    def _secrets(self, task: Task) -> tuple[str, ...]:
        return (*task.extras.secrets, *self._named_secrets.get(task.attempt_id, ())) if task.extras else ()
