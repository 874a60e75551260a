"""One operation's attempts: beginning one, hearing of it, stopping it, and deciding whether to try again."""

from zlib import crc32

from shoal.domain.built_ins import SCHEDULER_TYPES, WAITING_TYPES
from shoal.domain.problems import Refusal
from shoal.domain.references import Unresolvable
from shoal.domain.secrets import may_hold_secrets, redact, scrub, secrets_in
from shoal.domain.values import dump, load_untrusted, size_bytes
from shoal.messages.events import NOT_RUN, AttemptEnd
from shoal.messages.runners import (
    AttemptDeclined,
    AttemptFailed,
    AttemptProgressed,
    AttemptStarted,
    AttemptSucceeded,
    AttemptWaiting,
    Retry,
)
from shoal_scheduler.core.dispatch import SURELY_STOPPED_MS
from shoal_scheduler.core.model import LONGEST_TEXT, UNDER_WAY, Agenda, Operation, Stop
from shoal_scheduler.core.part import Part
from shoal_scheduler.core.resolving import check_room

STOP_GRACE_MS = 15_000
"""How long a runner has to confirm a stop."""
LONGEST_CARRY = 1 << 18


class Attempts(Part):
    def restore(self) -> None:
        self.flying: dict[str, Operation] = {}
        """By attempt id, those that a report can still change."""

    def revive(self, agenda: Agenda) -> None:
        for operation in (agenda.root, *agenda.operations.values()):
            if operation.state in UNDER_WAY:
                self._count(operation, 1)
                if operation.state not in ("limited", "queued") or operation.left_by:
                    self.flying[operation.attempt_id] = operation
            if operation.due_ms:
                self.wait_until(operation, operation.due_ms)

    def begin(self, operation: Operation) -> None:
        """Its input is ready and it is its turn."""
        self._count(operation, 1)
        if operation.type in SCHEDULER_TYPES:
            self.scheduler.built_ins.begin(operation)
        elif not self.scheduler.cache.ask(operation):
            self.seek_runner(operation)

    def seek_runner(self, operation: Operation) -> None:
        self.wait_for_runner(operation)
        if self.scheduler.leases.claim(operation):
            self.scheduler.dispatch.enqueue(operation)

    def wait_for_runner(self, operation: Operation) -> None:
        seconds = operation.plan.params.queue_timeout_seconds or self.scheduler.settings.queue_timeout_seconds
        self.wait_until(operation, self.context.now_ms + round(seconds * 1000))

    def wait_until(self, operation: Operation, due_ms: int) -> None:
        """An operation has one timer, whose meaning is in its state. Zero is none."""
        operation.due_ms = due_ms
        if due_ms:
            self.context.timers.set(("operation", operation.progress_id, operation.number), due_ms)
        else:
            self.context.timers.cancel(("operation", operation.progress_id, operation.number))

    def launch(self, operation: Operation) -> str:
        """Number a new attempt, and give its id."""
        operation.attempt += 1
        operation.started_ms = self.context.now_ms
        self.flying[attempt_id := operation.attempt_id] = operation
        if not operation.agenda.started_ms:
            self.scheduler.agendas.note_start(operation.agenda)
        return attempt_id

    def start_clock(self, operation: Operation) -> None:
        seconds = operation.plan.params.timeout_seconds
        self.wait_until(operation, operation.started_ms + round(seconds * 1000) if seconds else 0)

    def on_started(self, operation: Operation, _: AttemptStarted | AttemptProgressed) -> None:
        if operation.state == "offered":
            operation.state, operation.text = "running", ""
            if not operation.left_by:
                operation.started_ms = self.context.now_ms
            if not operation.stopping:
                self.start_clock(operation)
            self.book.changed(operation)

    def on_progressed(self, operation: Operation, report: AttemptProgressed) -> None:
        self.on_started(operation, report)
        if operation.state == "running":
            operation.percent = min(report.percent, 100.0) if report.percent > 0 else 0.0
            operation.text = _shown(operation, report.text)
            self.book.changed(operation)

    def on_waiting(self, operation: Operation, report: AttemptWaiting) -> None:
        if operation.state == "offered":
            operation.text = _shown(operation, report.reason)
            self.book.changed(operation)

    def on_declined(self, operation: Operation, report: AttemptDeclined) -> None:
        if operation.state not in ("offered", "running") or operation.runner != report.runner:
            return
        self.scheduler.dispatch.take_back(operation, is_full=True)
        operation.state = "limited"  # under way, but in no queue and with no runner
        if operation.left_by:
            self.scheduler.dispatch.enqueue(operation)
        elif operation.stopping:
            self.fail(operation, "")
        else:
            del self.flying[report.attempt_id]
            operation.attempt, operation.started_ms, operation.runner = operation.attempt - 1, 0, ""
            self._reconsider(operation)

    def on_succeeded(self, operation: Operation, report: AttemptSucceeded) -> None:
        operation.unsafe_until_ms, limits = 0, self.scheduler.limits
        text = report.output_json or "{}"
        try:
            if size_bytes(text) > limits.payload_bytes:
                raise Unresolvable(f"the output is larger than {limits.payload_bytes} bytes (limits.payload_bytes)")
            check_room(operation.agenda, len(text), limits)
            output = load_untrusted(text, limits, "the output")
            secrets = {}
            if operation.secrets or may_hold_secrets(text):
                secrets = dict.fromkeys((*operation.secrets, *secrets_in(output)))
            if operation.plan.params.generator or operation.type in SCHEDULER_TYPES:
                self.scheduler.generators.add_from(operation, output, secrets)
        except (Refusal, Unresolvable) as error:
            return self.fail(operation, str(error).removeprefix("$: "), "never")
        if operation.plan.params.cache_seconds and not operation.cached:
            self.scheduler.cache.remember(operation, text)
        operation.output_json = text
        operation.agenda.held_bytes += len(text)
        if secrets and (shown := redact(output, secrets)) != output:
            operation.shown_output_json = dump(shown)
        self._land(operation)
        return self.scheduler.flow.conclude(
            operation, "succeeded", "reused a recent result" if operation.cached else ""
        )

    def on_failed(self, operation: Operation, report: AttemptFailed) -> None:
        if report.retry != "lost":
            operation.unsafe_until_ms = 0
        if 0 < len(report.carry) <= LONGEST_CARRY:
            operation.carry = report.carry
        self.fail(operation, report.error or "the runner gave no reason", report.retry, report.log_tail)

    def fail(self, operation: Operation, error: str, retry: Retry = "counted", log_tail: str = "") -> None:
        """End the attempt. If it was being stopped, that is the cause, whatever the runner says."""
        most_attempts = operation.plan.params.maximum_attempts or operation.agenda.plan.params.maximum_attempts
        end: AttemptEnd = operation.stopping or ("lost" if retry == "lost" else "failed")
        if operation.stopping:
            error, retry = operation.text, "counted" if operation.started_ms else "never"
        error, log_tail = _shown(operation, error), scrub(log_tail, operation.secrets)[-LONGEST_TEXT:]
        operation.remember(end, self.context.now_ms, error, log_tail)
        self._land(operation)
        operation.losses += retry == "lost"
        operation.failures += retry != "lost"
        if end == "cancelled":
            self.scheduler.flow.conclude(operation, "cancelled", error)
        elif operation.losses >= self.scheduler.settings.maximum_lost_attempts:
            lost = f"{operation.losses} attempts were lost (scheduler.maximum_lost_attempts)"
            self.scheduler.flow.conclude(operation, "failed", f"{lost}; the last: {error}")
        elif retry == "never" or operation.failures >= most_attempts:
            self.scheduler.flow.conclude(operation, "failed", error)
        else:
            delay_ms = self._delay_ms(operation, retry)
            operation.state, operation.percent = "resting", 0.0
            operation.text = f"retrying in {delay_ms / 1000:.1f} s; attempt {operation.attempt}: {error}"
            self.wait_until(operation, self.context.now_ms + delay_ms)
            self.book.changed(operation)
            self.scheduler.flow.stirred[operation.agenda] = None

    def on_timer(self, operation: Operation) -> None:
        operation.due_ms, params = 0, operation.plan.params
        if operation.state == "resting":
            self.scheduler.flow.make_ready(operation)
        elif operation.stopping:
            self.give_up_on(operation)
        elif operation.type == "sleep":
            self.on_succeeded(operation, AttemptSucceeded(""))
        elif operation.state in ("running", "parked"):
            self.stop(operation, "timed out", f"timed out after {params.timeout_seconds:g} s")
        else:
            waited = f"timed out in the queue (queueTimeoutSeconds): {operation.text or 'its runner never started it'}"
            if operation.attempt_id in self.flying and operation.state != "asking":
                operation.started_ms = 0
                self.stop(operation, "timed out", waited)
            else:
                self._land(operation)
                self.scheduler.flow.conclude(operation, "failed", waited)

    def cut_short(self, operation: Operation, why: str, stop: Stop) -> None:
        """Without `stop`, an operation that has begun is left to finish, unless it could wait for ever."""
        is_out = operation.state != "asking" and operation.attempt_id in self.flying
        if is_out and (stop or operation.type in ("sleep", "approval")):
            self.stop(operation, "cancelled", why)
        elif stop or not operation.attempt:
            self._land(operation)
            self.scheduler.flow.conclude(
                operation, "cancelled" if stop else "abandoned", why if stop else f"{NOT_RUN}: {why}"
            )

    def hold(self, operation: Operation) -> None:
        """Take an operation that no runner has yet out of its queue."""
        if operation.state in ("asking", "limited", "queued") and not operation.left_by:
            self._land(operation)
            self.scheduler.flow.make_ready(operation)

    def stop(self, operation: Operation, cause: Stop, why: str) -> None:
        was_stopping, operation.stopping, operation.text = operation.stopping, cause, why
        if operation.state == "parked":
            self.scheduler.built_ins.cancel_child(operation)
            self.fail(operation, why, "never")
        elif not was_stopping:
            self.scheduler.dispatch.send_stop(operation)
            self.wait_until(operation, self.context.now_ms + STOP_GRACE_MS)
        self.book.changed(operation)

    def give_up_on(self, operation: Operation) -> None:
        """Stop waiting for the runner. The work may still be going on, so its slots stay taken for a while."""
        operation.unsafe_until_ms = max(operation.unsafe_until_ms, self.context.now_ms + SURELY_STOPPED_MS)
        self.fail(operation, operation.text)

    def drop(self, operation: Operation) -> None:
        """Free all that an operation holds at once, with no further decisions."""
        if operation.state in ("offered", "running"):
            self.scheduler.dispatch.send_stop(operation)
            operation.unsafe_until_ms = self.context.now_ms + SURELY_STOPPED_MS
        self._land(operation)

    def _reconsider(self, operation: Operation) -> None:
        """A handed-back operation missed whatever its agenda decided while it was away."""
        if operation.scope.halted and operation.run_on == "success" and not operation.attempt:
            self.cut_short(operation, operation.scope.halted, "")
        elif operation.agenda.state == "paused":
            self.hold(operation)
        else:
            if not operation.due_ms or operation.plan.params.timeout_seconds:
                self.wait_for_runner(operation)
            self.scheduler.dispatch.enqueue(operation)

    def _land(self, operation: Operation) -> None:
        """Leave the queue or the runner, and give back the slot and the timer."""
        if operation.state in UNDER_WAY:
            self._count(operation, -1)
            if self.flying.pop(operation.attempt_id, None) and operation.runner:
                self.scheduler.usage.count(operation)
            self.scheduler.dispatch.take_back(operation)
            if operation.unsafe_until_ms:
                root = operation.agenda.root
                root.unsafe_until_ms = max(root.unsafe_until_ms, operation.unsafe_until_ms)
                self.book.save(root)
            if operation.left_by:
                self.scheduler.dispatch.warn_off(operation)
            if operation.lease:
                self.scheduler.leases.release(operation)
            operation.stopping, operation.left_by, operation.unsafe_until_ms = "", None, 0
        if operation.due_ms:
            self.wait_until(operation, 0)

    def _count(self, operation: Operation, change: int) -> None:
        operation.agenda.under_way += change
        if operation.type not in WAITING_TYPES:
            operation.agenda.busy += change
            operation.agenda.busy_bytes += change * len(operation.input_json)

    def _delay_ms(self, operation: Operation, retry: Retry) -> int:
        settings, first = self.scheduler.settings, operation.plan.params.retry_delay_seconds
        if retry == "lost":  # the first loss is tried again at once
            seconds = min(0.25 * (2 ** min(operation.losses - 1, 30) - 1), 30)
        else:
            first = settings.retry_delay_seconds if first is None else first
            seconds = min(
                first * 2 ** min(operation.failures - 1, 30), max(first, settings.longest_retry_delay_seconds)
            )
        jitter = crc32(operation.attempt_id.encode()) % 250  # a core has no dice
        return round(seconds * (1000 + jitter))


def _shown(operation: Operation, text: str) -> str:
    return scrub(text, operation.secrets)[:LONGEST_TEXT]
