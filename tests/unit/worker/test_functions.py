"""What a function is given, and what becomes of what it returns or raises."""

import asyncio
import contextvars
import dataclasses
import functools
import sys

import pytest

from shoal import PermanentFailure, ShoalError, Worker
from shoal.stubs.workers_pb2 import Failure
from shoal.worker import attempt, pool
from tests.unit.worker.conftest import OUTPUT_BYTES


@pytest.fixture(params=["plain", "async"])
def kind(request):
    """Turns a plain function into one of the kind under test."""

    def as_async(function):
        @functools.wraps(function)
        async def wrapper(*arguments):
            return function(*arguments)

        return wrapper

    return as_async if request.param == "async" else lambda function: function


def raising(error):
    def function(payload):
        raise error

    return function


def circular(payload):
    (loop := []).append(loop)
    return loop


@dataclasses.dataclass
class Size:
    width: int


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


@pytest.mark.parametrize(
    ("result", "output"), [({"a": "é"}, {"a": "é"}), (None, {}), (False, False), ([0], [0]), (Size(3), {"width": 3})]
)
async def test_the_result_is_the_output(rig, kind, result, output):
    worker = rig(kind(lambda payload: result))
    worker.give("a")
    assert await worker.until(lambda: worker.outputs) == {"a": output}


FAILURES = {
    "an exception": (raising(KeyError("width")), Failure.COUNTED, "KeyError: 'width'"),
    "a permanent failure": (raising(PermanentFailure("no such video")), Failure.NEVER, "no such video"),
    "an exit": (lambda payload: sys.exit(3), Failure.COUNTED, "SystemExit: 3"),
    "a stray cancellation": (raising(asyncio.CancelledError()), Failure.COUNTED, "CancelledError"),
    "an undecodable name": (raising(ValueError("caf\udce9")), Failure.COUNTED, "caf\\udce9"),
    "an error that cannot be printed": (raising(Unprintable()), Failure.COUNTED, "Unprintable"),
    "an object": (lambda payload: {"a": object()}, Failure.NEVER, "result is not JSON"),
    "a circular result": (circular, Failure.NEVER, "result is not JSON"),
    "half a character": (lambda payload: "\ud800", Failure.NEVER, "result is not JSON"),
    "too large a result": (lambda payload: "x" * (OUTPUT_BYTES - 1), Failure.NEVER, "limits.payload_bytes"),
}


@pytest.mark.parametrize(("function", "retry", "error"), FAILURES.values(), ids=list(FAILURES))
async def test_a_failure_is_only_its_own(rig, kind, function, retry, error):
    worker = rig(concurrency=1, bad=kind(function), good=kind(lambda payload: 1))
    worker.give("a", type="bad")
    failure = await worker.failure()
    assert (failure.attempt_id, failure.retry) == ("a", retry)
    assert error in failure.error
    worker.give("b", type="good")
    assert await worker.until(lambda: worker.outputs) == {"b": 1}


async def test_a_trace_shows_only_the_users_code(rig, kind):
    worker = rig(kind(raising(ValueError("bad"))))
    worker.give("a")
    detail = (await worker.failure()).detail
    assert "raise error" in detail
    assert "lanes.py" not in detail and "attempt.py" not in detail


async def test_context(rig, kind):
    def function(payload, context):
        context.log("size", 3)
        return [payload, context.idempotency_key, context.attempt, context.operation, context.cancelled]

    worker = rig(kind(function))
    worker.give("a", payload=7, idempotency_key="key", attempt=2, operation="encode[3]")
    assert await worker.until(lambda: worker.outputs) == {"a": [7, "key", 2, "encode[3]", False]}
    assert [list(log.lines) for log in worker.heard.logs] == [["size 3"]]


async def test_a_flood_of_logs_is_bounded_and_says_so(rig, monkeypatch):
    monkeypatch.setattr(attempt, "MOST_UNSENT_LINES", 3)

    async def function(payload, context):
        for number in range(10):
            context.log(number)

    worker = rig(function)
    worker.give("a")
    await worker.until(lambda: worker.outputs)
    assert list(worker.heard.logs[0].lines) == ["0", "1", "2", "[7 lines came too fast, and were dropped]"]


@pytest.mark.parametrize(("count", "notes"), [(20, []), (25, ["[5 lines came too fast, and were dropped]"])])
async def test_a_worker_that_is_behind_still_sends_an_attempts_last_lines(rig, monkeypatch, count, notes):
    monkeypatch.setattr(pool, "MOST_UNSENT_MESSAGES", 0)

    async def function(payload, context):
        for number in range(count):
            context.log(number)

    worker = rig(function)
    worker.give("a")
    await worker.until(lambda: worker.outputs)
    assert list(worker.heard.logs[0].lines) == [*notes, *map(str, range(count - 20, count))]


async def test_a_context_variable_does_not_reach_the_next_attempt(rig, kind):
    customer = contextvars.ContextVar("customer", default=None)
    worker = rig(kind(lambda payload: [customer.get(), customer.set("acme")][:1]), concurrency=1)
    worker.give("a", "b")
    await worker.until(lambda: len(worker.outputs) == 2)
    assert worker.outputs == {"a": [None], "b": [None]}


async def test_a_plain_decorator_keeps_a_function_async(rig):
    async def inner(payload):
        return 1

    worker = rig(functools.wraps(inner)(lambda payload: inner(payload)))
    worker.give("a")
    assert await worker.until(lambda: worker.outputs) == {"a": 1}


@pytest.mark.parametrize(
    ("function", "takes_context"),
    [
        (lambda payload: 0, False),
        (lambda payload, anything: 0, True),
        (lambda payload, context=None: 0, True),
        (lambda payload, factor=3: 0, False),
        (lambda payload, **options: 0, False),
    ],
)
def test_who_gets_a_context(function, takes_context):
    worker = Worker()
    assert worker.operation("a")(function) is function
    assert worker._handlers["a"].takes_context == takes_context


@pytest.mark.parametrize(
    ("name", "function", "complaint"),
    [
        ("http", lambda payload: 0, "built-in"),
        ("taken", lambda payload: 0, "already has a function"),
        (print, lambda payload: 0, "name the type"),
        ("a", lambda: 0, r"must take \(payload\)"),
        ("a", lambda a, b, c: 0, r"must take \(payload\)"),
    ],
)
def test_a_mistake_is_refused_where_it_is_made(name, function, complaint):
    worker = Worker()
    worker.operation("taken")(lambda payload: 0)
    with pytest.raises((TypeError, ValueError), match=complaint):
        worker.operation(name)(function)


async def test_a_worker_needs_a_function_and_a_slot():
    with pytest.raises(ShoalError, match="serves nothing"):
        await Worker().serve()
    worker = Worker(concurrency=0)
    worker.operation("a")(lambda payload: 0)
    with pytest.raises(ShoalError, match="concurrency"):
        await worker.serve()


def test_the_version_follows_the_source_unless_it_is_given():
    worker = Worker()
    worker.operation("a")(circular)
    worker.operation("same")(circular)
    worker.operation("other")(raising(None))
    worker.operation("given", version="2")(circular)
    versions = {served.type: served.version for served in worker._hello().types}
    assert versions["a"] == versions["same"] != versions["other"]
    assert versions["given"] == "2"
