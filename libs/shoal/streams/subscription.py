"""Reading a subscription: receiving and acknowledging in batches, and keeping what is being handled from expiring."""

import asyncio
import logging
import uuid
from collections import deque
from contextlib import suppress
from typing import Any, Self

import grpc
import msgspec

from shoal.connection import NotConnected, ShoalError
from shoal.streams.link import Link, is_passing
from shoal.streams.wire import READER_METADATA
from shoal.stubs.scynet_pb2 import DataMessage, PullRequest
from shoal.stubs.streams_pb2 import Settlement, SubscribeRequest

logger = logging.getLogger("shoal.streams")

RECONNECT_SECONDS = 0.5


class Message:
    """Call `ack` or `nack` on each. Until then it stays this reader's, however long that takes."""

    __slots__ = ("_subscription", "_wire", "index")

    def __init__(self, wire: DataMessage, subscription: "Subscription") -> None:
        self._wire, self._subscription, self.index = wire, subscription, wire.index

    @property
    def data(self) -> bytes:
        return self._wire.data

    @property
    def key(self) -> int:
        return self._wire.key

    @property
    def partition_key(self) -> str:
        return self._wire.partitionKey

    @property
    def redelivered(self) -> bool:
        return self._wire.redelivary

    def json(self) -> Any:
        return msgspec.json.decode(self.data)

    def ack(self) -> None:
        """Be done with it. This is sent in the background, and at the latest when the subscription's block ends."""
        self._subscription.settle(self.index, True)

    def nack(self) -> None:
        """Have it delivered again. That counts towards `maximum_deliveries`."""
        self._subscription.settle(self.index, False)


class Subscription:
    """An asynchronous iterator of messages, which goes on through restarts of the hatchery."""

    stream: str

    def __init__(self, link: Link, request: SubscribeRequest) -> None:
        self._request, self.id = request, request.subscription.id
        self._link = link
        self._is_ordered = request.subscription.strongOrdering
        self._arrived: deque[DataMessage] = deque()
        self._handed_out: set[str] = set()
        self._done: list[str] = []
        self._failed: list[str] = []
        self._has_arrivals, self._has_verdicts, self._is_awaited = (asyncio.Event() for _ in range(3))
        self._sending = asyncio.Lock()
        self._fault: BaseException | None = None

    async def __aenter__(self) -> Self:
        self._link = self._link.adding(READER_METADATA, uuid.uuid4().hex)
        made = await self._link.call(self._link.stubs.streams.Subscribe, self._request)
        self.stream = made.agent_id
        receiving = self._pull_in_order() if self._is_ordered else self._receive()
        work = receiving, self._send_verdicts(), self._extend(made.acknowledge_seconds / 3)
        self._tasks = [asyncio.create_task(each) for each in work]
        for task in self._tasks:
            task.add_done_callback(self._note_fault)
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        """What has no verdict returns at once. If the block raised, what it was handling counts as failed."""
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)
        if kind is not None and issubclass(kind, Exception):
            self._failed += self._handed_out
        try:
            await self._send(leave=True)
        except ShoalError:
            if kind is None:  # or it would hide what was raised
                raise

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Message:
        while not self._arrived or self._fault:
            if self._fault:
                raise self._fault
            self._has_arrivals.clear()
            self._is_awaited.set()
            await self._has_arrivals.wait()
        message = Message(self._arrived.popleft(), self)
        self._handed_out.add(message.index)
        return message

    async def flush(self) -> None:
        """Return once the broker has every acknowledgement so far."""
        await self._send()

    def settle(self, index: str, is_done: bool) -> None:
        self._handed_out.discard(index)
        (self._done if is_done else self._failed).append(index)
        self._has_verdicts.set()
        if self._is_ordered and not is_done:
            self._arrived.clear()  # they come again, behind it

    async def _receive(self) -> None:
        while True:
            call = self._link.stubs.streams.Receive(PullRequest(id=self.id), metadata=self._link.metadata)
            try:
                async for batch in call:
                    self._arrived.extend(batch.messages)
                    self._has_arrivals.set()
            except grpc.aio.AioRpcError as error:
                if not is_passing(error):
                    raise self._link.explained(error) from None
            finally:
                call.cancel()
            await asyncio.sleep(RECONNECT_SECONDS)

    async def _pull_in_order(self) -> None:
        """Only when asked to, so that no later message is on its way here when an earlier one is handed back."""
        stubs, metadata = self._link.stubs, self._link.metadata
        while True:
            try:
                # A reply that was lost may have held the first messages.
                await stubs.streams.Settle(Settlement(id=self.id, rewind=True), metadata=metadata)
                while True:
                    await self._is_awaited.wait()
                    await self.flush()
                    batch = await stubs.subscriber.Pull(PullRequest(id=self.id), metadata=metadata)
                    self._arrived.extend(batch.messages)
                    self._is_awaited.clear()
                    self._has_arrivals.set()
            except (grpc.aio.AioRpcError, NotConnected) as error:
                if isinstance(error, grpc.aio.AioRpcError) and not is_passing(error):
                    raise self._link.explained(error) from None
            await asyncio.sleep(RECONNECT_SECONDS)

    async def _send_verdicts(self) -> None:
        while True:
            await self._has_verdicts.wait()
            self._has_verdicts.clear()
            try:
                await self.flush()
            except NotConnected as error:
                logger.warning("%s; still trying", error)
                self._has_verdicts.set()

    async def _send(self, leave: bool = False) -> None:
        async with self._sending:
            done, failed = list(self._done), list(self._failed)
            if done or failed or leave:
                settlement = Settlement(id=self.id, acknowledge=done, nack=failed, leave=leave)
                await self._link.call(self._link.stubs.streams.Settle, settlement)
                del self._done[: len(done)], self._failed[: len(failed)]

    async def _extend(self, every_seconds: float) -> None:
        while True:
            await asyncio.sleep(every_seconds)
            if held := [*self._handed_out, *(message.index for message in self._arrived)]:
                with suppress(NotConnected):
                    await self._link.call(self._link.stubs.streams.Settle, Settlement(id=self.id, extend=held))

    def _note_fault(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled():
            self._fault = task.exception()
            self._has_arrivals.set()
