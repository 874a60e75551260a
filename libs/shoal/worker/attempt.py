"""One call of a worker's function, and what the function can see of it."""

import asyncio
import math
import traceback
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec

from shoal.stubs.workers_pb2 import Failure, Task

LONGEST_TEXT = 1 << 16
"""Of a log entry, an error or a trace. The hatchery shortens them further, once it has taken the secrets out."""
MOST_UNSENT_LINES = 10_000

_decode, _encode = msgspec.json.Decoder().decode, msgspec.json.Encoder().encode


class PermanentFailure(Exception):
    """Raise it to fail the operation at once, with this text, whatever attempts it has left."""


class Cancelled(BaseException):
    """Raised inside a plain function that goes on after its attempt was stopped. `except Exception` lets it through."""


class Handler(NamedTuple):
    function: Callable[..., Any]
    is_async: bool
    takes_context: bool
    version: str


class Attempt:
    # Class-level defaults, because most attempts end without touching any of these.
    output = b""
    failure: Failure | None = None
    is_stopped = has_begun = has_ended = is_announced = False
    ticks = seconds_alone = thread_id = dropped_lines = 0
    lane: asyncio.Task[None] | None = None
    progress: tuple[float, str] | None = None
    sent_progress: tuple[float, str] | None = None
    lines: deque[str] | None = None

    def __init__(self, task: Task, handler: Handler) -> None:
        self.id, self.task, self.handler = task.attempt_id, task, handler

    def call(self) -> Any:
        self.has_begun = True
        handler, payload = self.handler, _decode(self.task.payload_json)
        return handler.function(payload, Context(self)) if handler.takes_context else handler.function(payload)

    def succeed(self, result: object) -> None:
        try:
            self.output = b"{}" if result is None else _encode(result)
        except (TypeError, ValueError, OverflowError, RecursionError, msgspec.EncodeError) as error:
            self.fail(PermanentFailure(f"the function's result is not JSON: {error}"))

    def fail(self, error: BaseException) -> None:
        is_permanent = isinstance(error, PermanentFailure)
        trace = traceback.TracebackException.from_exception(error)
        trace.stack[:] = [frame for frame in trace.stack if not frame.filename.endswith(_OWN_FILES)]
        name, text = type(error).__name__, str(trace)
        self.failure = Failure(
            attempt_id=self.id,
            error=_sendable(text if is_permanent and text else f"{name}: {text}" if text else name),
            retry=Failure.NEVER if is_permanent else Failure.COUNTED,
            detail=_sendable("".join(trace.format())) if trace.stack else "",
        )


class Context:
    """A function that takes a second parameter gets this. It may be used from any thread."""

    def __init__(self, attempt: Attempt) -> None:
        task = attempt.task
        self._attempt = attempt
        self._lines = attempt.lines = deque()
        self.idempotency_key: str = task.idempotency_key
        """The same on every attempt at this operation, and new after a rerun resets it."""
        self.attempt: int = task.attempt
        """Counts from 1."""
        self.customer_id: str = task.customer_id
        self.agenda_id: str = task.agenda_id
        self.operation: str = task.operation
        """The operation's full name, such as encode[3]."""
        self.traceparent: str = task.traceparent

    @property
    def cancelled(self) -> bool:
        """The result is no longer wanted, so the function should return."""
        return self._attempt.is_stopped

    def progress(self, percent: float, text: str = "") -> None:
        """Cheap enough to call in a loop: only the latest is sent."""
        if math.isnan(percent):
            raise ValueError("progress is a number from 0 to 100, not NaN")
        self._attempt.progress = float(percent), _sendable(str(text))

    def log(self, *values: object) -> None:
        """Add to the attempt's log, as `print` would write it."""
        if len(self._lines) < MOST_UNSENT_LINES:
            self._lines.append(_sendable(" ".join(map(str, values))))
        else:
            self._attempt.dropped_lines += 1


_OWN_FILES = (__file__, __file__.removesuffix("attempt.py") + "lanes.py")


def _sendable(text: str) -> str:
    """Protobuf refuses the lone surrogates that stand for undecodable bytes, as in a file's name."""
    return text[:LONGEST_TEXT].encode(errors="backslashreplace").decode()
