"""What a runner records of its attempts: a count of how they end, and a span for each that is part of a trace."""

from typing import Literal, get_args

from msgspec.structs import replace
from prometheus_client import Counter

from shoal.messages.runners import AttemptSucceeded, Outcome, Task
from shoal.telemetry.tracing import Span, tracer

End = Literal["succeeded", "failed", "lost", "declined", "forwarded"]

_ENDED = Counter("shoal_attempts", "Attempts that have left a runner, by how", ["end"])
_COUNT = {end: _ENDED.labels(end).inc for end in get_args(End)}


class AttemptRecords:
    def __init__(self, runner_id: str) -> None:
        self._runner_id = runner_id
        self._spans: dict[str, Span] = {}

    def begin(self, task: Task) -> Task:
        """Gives the task as its handler should see it: with the attempt's own span as the parent."""
        if not (tracer.is_on and task.extras and task.extras.traceparent):
            return task
        attributes: dict[str, str | int] = {
            "shoal.customer_id": task.customer_id,
            "shoal.agenda_id": task.agenda_id,
            "shoal.operation": task.operation,
            "shoal.attempt": task.attempt,
            "shoal.runner": self._runner_id,
        }
        span = self._spans[task.attempt_id] = tracer.begin(f"attempt {task.type}", task.extras.traceparent, attributes)
        return replace(task, extras=replace(task.extras, traceparent=span.traceparent))

    def end(self, task: Task, end: End) -> None:
        _COUNT[end]()
        if self._spans and (span := self._spans.pop(task.attempt_id, None)):
            span.end(end if end in ("failed", "lost") else "")

    def abandon(self) -> None:
        """The runner has gone. Whoever adopts its attempts begins new spans."""
        while self._spans:
            self._spans.popitem()[1].end("the runner left")


def end_of(outcome: Outcome) -> End:
    if isinstance(outcome, AttemptSucceeded):
        return "succeeded"
    return "lost" if outcome.retry == "lost" else "failed"
