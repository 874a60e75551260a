"""The functions of a worker, and its life from start to drain."""

import asyncio
import contextlib
import gc
import hashlib
import inspect
import logging
import os
import signal
import socket
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import uvloop

from shoal.connection import ShoalError, find
from shoal.domain.built_ins import BUILT_IN_TYPES
from shoal.stubs.workers_pb2 import Hello, ServedType
from shoal.worker.attempt import Handler
from shoal.worker.link import Link
from shoal.worker.pool import Pool
from shoal.worker.watchdog import Watchdog

logger = logging.getLogger("shoal.worker")

F = TypeVar("F", bound=Callable[..., Any])

ASYNC_CONCURRENCY = 256
PLAIN_CONCURRENCY = 32
MOST_CONCURRENCY = 100_000
SIGNALS = (signal.SIGTERM, signal.SIGINT)
STOP_SECONDS = 3
"""How long a worker that must go waits for its stopped functions, and then for the hatchery's last word."""


class Worker:
    """Serves operation types with Python functions.

        worker = Worker()

        @worker.operation("inc")
        async def inc(payload):
            return {"n": payload["n"] + 1}

    `concurrency` is how many run at once: by default 256 if all are async, and otherwise 32. Without an `address` and
    a `token`, it finds the hatchery as the `shoal` command does.
    """

    def __init__(
        self,
        *,
        concurrency: int | None = None,
        name: str | None = None,
        address: str | None = None,
        token: str | None = None,
        ca_file: str | Path = "",
        drain_seconds: float | None = None,
    ) -> None:
        self.concurrency, self.name, self.drain_seconds = concurrency, name, drain_seconds
        self.address, self.token, self.ca_file = address, token, ca_file
        self._handlers: dict[str, Handler] = {}
        self._pool: Pool | None = None
        self._leave = self._hurry = asyncio.Event()

    def operation(self, type: str, *, version: str | None = None) -> Callable[[F], F]:
        """Serve a type with a function of `(payload)` or `(payload, context)`, async or plain.

        Results are cached apart for each `version`, which by default changes with the function's own source.
        """
        if not isinstance(type, str) or not type.strip():
            raise TypeError('name the type that the function serves, as in @worker.operation("resize")')
        if type in BUILT_IN_TYPES:
            raise ValueError(f"{type!r} is a built-in operation type; choose another name")

        def register(function: F) -> F:
            if type in self._handlers:
                raise ValueError(f"this worker already has a function for {type!r}")
            label = _fingerprint(function) if version is None else str(version)
            self._handlers[type] = Handler(function, _is_async(function), _takes_context(function), label)
            return function

        return register

    def run(self) -> None:
        """Serve until SIGTERM or SIGINT, then finish what is running. A second signal stops that too."""

        async def serve_until_signalled() -> None:
            for number in SIGNALS:
                asyncio.get_running_loop().add_signal_handler(number, self.stop)
            try:
                await self.serve()
            finally:
                if self._pool and not self._pool.drained.is_set():
                    # Python would wait for those functions, and their attempts are being run elsewhere.
                    logger.error("%s; exiting with functions that did not stop", sys.exception() or "out of time")
                    sys.stdout.flush()
                    os._exit(1)

        _keep_signals_from_forks()
        # With it, a forked child starts gRPC's threads again on the parent's state, and can crash.
        os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
        # Imports last, and tasks die young: the collector has little to find.
        gc.freeze()
        gc.set_threshold(10_000, 20, 20)
        uvloop.run(serve_until_signalled())

    async def serve(self) -> None:
        """Serve on the running event loop until `stop`. Cancelling it stops the running functions."""
        hello, concurrency = self._hello(), self._concurrency()
        connection = find("hatchery", self.address, self.token)
        self._leave, self._hurry = asyncio.Event(), asyncio.Event()
        pool = self._pool = Pool(dict(self._handlers), concurrency)
        watchdog = Watchdog(pool)
        link = Link(connection, self.ca_file, hello, pool, watchdog)
        calling = asyncio.create_task(link.run())
        try:
            await _first(calling, self._leave)
            pool.drain()
            if not calling.done() and not pool.finished.is_set():
                logger.info("finishing %d running operations; signal again to stop them", len(pool.attempts))
                await _first(calling, pool.finished, self._hurry, seconds=self.drain_seconds)
        finally:
            pool.stop_all()
            await _first(pool.drained, seconds=STOP_SECONDS)
            if pool.drained.is_set() and link.leave():
                await _first(calling, seconds=STOP_SECONDS)
            calling.cancel()
            await asyncio.wait([calling])
            watchdog.close()
            pool.close()
        if not calling.cancelled():
            calling.result()

    def stop(self) -> None:
        """Take no more work, and let `serve` return once the running functions have. Call it again to stop them."""
        (self._hurry if self._leave.is_set() else self._leave).set()

    def _hello(self) -> Hello:
        if not self._handlers:
            raise ShoalError('this worker serves nothing; put @worker.operation("NAME") above a function')
        types = [ServedType(type=name, version=handler.version) for name, handler in self._handlers.items()]
        return Hello(name=self.name or f"{socket.gethostname()}-{os.getpid()}", types=types)

    def _concurrency(self) -> int:
        if self.concurrency is None:
            is_all_async = all(handler.is_async for handler in self._handlers.values())
            return ASYNC_CONCURRENCY if is_all_async else PLAIN_CONCURRENCY
        if type(self.concurrency) is not int or not 1 <= self.concurrency <= MOST_CONCURRENCY:
            raise ShoalError(f"concurrency is a whole number from 1 to {MOST_CONCURRENCY:,}, not {self.concurrency!r}")
        return self.concurrency


def _keep_signals_from_forks() -> None:
    """A forked child shares the event loop's signal pipe, so a `multiprocessing` pool that ends its children with
    SIGTERM would drain the worker, and leave them running."""

    def in_child() -> None:
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        release()

    hold, release = (partial(signal.pthread_sigmask, how, SIGNALS) for how in (signal.SIG_BLOCK, signal.SIG_UNBLOCK))
    os.register_at_fork(before=hold, after_in_parent=release, after_in_child=in_child)


async def _first(*awaited: asyncio.Task[None] | asyncio.Event, seconds: float | None = None) -> None:
    """Wait until one task has ended or one event is set, or the time is up."""
    waits = [asyncio.create_task(each.wait()) for each in awaited if isinstance(each, asyncio.Event)]
    tasks: list[asyncio.Task[Any]] = [each for each in awaited if isinstance(each, asyncio.Task)]
    try:
        await asyncio.wait(tasks + waits, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for wait in waits:
            wait.cancel()


def _is_async(function: Callable[..., Any]) -> bool:
    """Also for an object with an async `__call__`, and for an async function behind a plain decorator."""
    return any(map(inspect.iscoroutinefunction, (function, inspect.unwrap(function), type(function).__call__)))


def _takes_context(function: Callable[..., Any]) -> bool:
    signature = inspect.signature(function)
    second = [*signature.parameters.values(), None, None][1]
    wants_it = second is not None and (second.name in ("context", "ctx") or second.default is second.empty)
    for arguments in (("payload", "context"),) * wants_it + (("payload",),):
        with contextlib.suppress(TypeError):
            signature.bind(*arguments)
            return len(arguments) == 2
    name = getattr(function, "__name__", repr(function))
    raise TypeError(f"{name}{signature} must take (payload) or (payload, context)")


def _fingerprint(function: Callable[..., Any]) -> str:
    try:
        return hashlib.sha256(inspect.getsource(function).encode()).hexdigest()[:16]
    except (OSError, TypeError):  # it has no source file
        return ""
