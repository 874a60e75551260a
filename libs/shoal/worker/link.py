"""A worker's call to the hatchery, made again whenever it breaks."""

import asyncio
import contextlib
import logging
from pathlib import Path

import grpc
from tenacity import AsyncRetrying, retry_if_exception_type, wait_random_exponential

from shoal.channel import bearer, open_channel
from shoal.connection import Connection, ShoalError
from shoal.stubs.workers_pb2 import Hello, Orders, Reports
from shoal.stubs.workers_pb2_grpc import WorkersStub
from shoal.worker.batches import Batches
from shoal.worker.pool import Pool
from shoal.worker.watchdog import Watchdog

logger = logging.getLogger("shoal.worker")

Call = grpc.aio.StreamStreamCall[Reports, Orders]
SILENT_BEATS = 8
"""After this many seconds without a message, the call counts as broken."""
_REFUSALS = (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.PERMISSION_DENIED, grpc.StatusCode.INVALID_ARGUMENT)


class Broken(Exception):
    """The call has ended, and another may do better."""


class Link:
    def __init__(self, connection: Connection, ca_file: str | Path, hello: Hello, pool: Pool, watchdog: Watchdog):
        self._connection, self._ca_file, self._hello = connection, ca_file, hello
        self._pool, self._watchdog = pool, watchdog
        self._reports: Batches[Reports] | None = None
        self._silent_beats = 0
        self._is_leaving = self._has_complained = False

    async def run(self) -> None:
        """Returns after `leave`. Raises ShoalError if the hatchery turns the worker away."""
        again = AsyncRetrying(retry=retry_if_exception_type(Broken), wait=wait_random_exponential(0.1, max=1.5))
        await again(self._call)

    def leave(self) -> bool:
        """Say that nothing runs here. False if there is no call to say it on."""
        self._is_leaving = True
        if self._reports is not None:
            self._reports.open().leaving = True
        return self._reports is not None

    async def _call(self) -> None:
        address = self._connection.address
        async with open_channel(address, self._ca_file) as channel:
            call: Call = WorkersStub(channel).Work(metadata=bearer(self._connection.token))
            await self._converse(call)
            code, why = await call.code(), await call.details()
        if code in _REFUSALS:
            raise ShoalError(f"the hatchery at {address} turned this worker away: {why}")
        if self._is_leaving:
            return
        if not self._has_complained:
            self._has_complained = True
            why = "it does not answer" if self._silent_beats >= SILENT_BEATS else why
            logger.warning("out of touch with the hatchery at %s (%s); trying until it is back", address, why)
        raise Broken

    async def _converse(self, call: Call) -> None:
        reports = Batches(Reports)
        reports.open().hello.CopyFrom(self._hello)
        self._silent_beats = 0
        helpers = [asyncio.create_task(work) for work in (self._send(call, reports), self._beat(call, reports))]
        try:
            with contextlib.suppress(grpc.RpcError):
                while isinstance(orders := await call.read(), Orders):
                    self._take(orders, reports)
        except asyncio.CancelledError:
            # gRPC raises the same for a call that `_beat` has cancelled.
            if (task := asyncio.current_task()) and task.cancelling():
                raise
        finally:
            for helper in helpers:
                helper.cancel()
            if self._reports is not None:
                self._reports = None
                self._pool.detach()

    def _take(self, orders: Orders, reports: Batches[Reports]) -> None:
        self._silent_beats = 0
        if self._reports is None:
            self._reports, self._has_complained = reports, False
            self._pool.attach(reports, orders.welcome.output_bytes)
            types = ", ".join(served.type for served in self._hello.types)
            logger.info("serving %s for %s", types, self._connection.address)
        if orders.in_touch:
            self._watchdog.is_in_touch = True
        self._pool.take(orders)

    async def _send(self, call: Call, reports: Batches[Reports]) -> None:
        with contextlib.suppress(grpc.RpcError, asyncio.InvalidStateError):  # the reader learns why
            await reports.pump(call.write)

    async def _beat(self, call: Call, reports: Batches[Reports]) -> None:
        while self._silent_beats < SILENT_BEATS:
            await asyncio.sleep(1)
            self._silent_beats += 1
            reports.open()
        call.cancel()
