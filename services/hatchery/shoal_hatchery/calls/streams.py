"""Scynet's Publisher and Subscriber services, and Shoal's Streams."""

import asyncio
import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress

import grpc

from shoal.domain.problems import Refusal
from shoal.kafka.outbox import KafkaUnavailable
from shoal.messages.hatchery import OpenStream, Remove
from shoal.streams.wire import READER_METADATA
from shoal.stubs import scynet_pb2 as scynet
from shoal.stubs.streams_pb2 import Settlement, SubscribeRequest, SubscribeResponse
from shoal_hatchery.calls.backend import Scope, Servicer, brief, lasting
from shoal_hatchery.calls.subscribing import subscribe
from shoal_hatchery.checks import check_id, check_publish, check_seconds, check_size
from shoal_hatchery.gate import metadata
from shoal_hatchery.streams.records import partition_in

SINGLES_AT_ONCE = 32
"""StreamingPull takes this many at a time, so that its callers get to share."""
ANSWER_MARGIN_SECONDS = 0.25


class Publisher(Servicer):
    @brief
    async def Publish(self, request: scynet.PublishRequest, scope: Scope) -> scynet.PublishResponse:
        check_publish(request, self.config.message_bytes)
        id = request.agentId
        owner = await scope.owner_of_stream(id) or scope.home
        if self.directory.streams.get(owner, id) is None:
            await self.directory.ask(OpenStream("", owner, id))
        response: scynet.PublishResponse = await self.router.call(owner, id, request)
        return response


class _Receiving(Servicer):
    async def _owner(self, id: str, scope: Scope) -> str:
        if scope.home in self.directory.subscriptions.named(id):
            return scope.home
        return await scope.owner_of(self.directory.subscriptions, id, "id")

    async def _flow(
        self,
        request: scynet.PullRequest,
        scope: Scope,
        send: Callable[[scynet.PullResponse, list[str]], Awaitable[None]],
    ) -> None:
        """`send` takes each message that it has written off the list of the indexes of those that it has not."""
        owner = await self._owner(request.id, scope)
        unsent: list[str] = []
        reader = _reader(scope) or uuid.uuid4().hex
        await scope.call.send_initial_metadata(())
        try:
            while True:
                batch: scynet.PullResponse = await self.router.call(owner, request.id, request, reader)
                if batch.messages:
                    await send(batch, unsent)
                elif request.returnImmediately:
                    return
        except (asyncio.CancelledError, grpc.aio.BaseError):
            with suppress(Refusal, KafkaUnavailable):
                leaving = Settlement(release=unsent, rewind=True)
                await asyncio.shield(self.router.call(owner, request.id, leaving, reader))
            raise


class Subscriber(_Receiving):
    @brief
    async def Subscribe(self, request: scynet.SubscriptionRequest, scope: Scope) -> scynet.SubscriptionResponse:
        made = await subscribe(self.backend, SubscribeRequest(subscription=request), scope)
        return scynet.SubscriptionResponse(agentId=made.stream)

    @brief
    async def Unsubscribe(self, request: scynet.UnsubscribeRequest, scope: Scope) -> scynet.Void:
        await self.directory.ask(Remove("", await self._owner(request.id, scope), request.id, "subscription"))
        return scynet.Void()

    @brief
    async def Acknowledge(self, request: scynet.AcknowledgeRequest, scope: Scope) -> scynet.Void:
        id, index = request.id, request.acknowledgeMessage
        owner = await self._owner(id, scope)
        # The index tells the partition, so a client that leaves it at zero is not wrong.
        if request.partition and request.partition != partition_in(index, "acknowledgeMessage"):
            raise Refusal.of(400, f"partition {request.partition} is not that of the message with index {index}")
        settlement = Settlement(acknowledge=(check_id(index, "acknowledgeMessage"),))
        response: scynet.Void = await self.router.call(owner, id, settlement)
        return response

    @lasting
    async def StreamingPull(self, request: scynet.StreamingPullRequest, scope: Scope) -> None:
        async def send(batch: scynet.PullResponse, unsent: list[str]) -> None:
            unsent += [message.index for message in reversed(batch.messages)]
            for message in batch.messages:
                unsent.pop()
                await scope.call.write(scynet.StreamingPullResponse(message=message))

        await self._flow(scynet.PullRequest(id=request.id, maxMessages=SINGLES_AT_ONCE), scope, send)

    @brief
    async def Seek(self, request: scynet.SeekRequest, scope: Scope) -> scynet.Void:
        owner = await self._owner(request.id, scope)
        if request.WhichOneof("target") is None:
            raise Refusal.of(400, "give either an index or a key to seek to")
        if request.HasField("index"):
            check_id(request.index, "index")
        response: scynet.Void = await self.router.call(owner, request.id, request)
        return response

    @lasting
    async def Pull(self, request: scynet.PullRequest, scope: Scope) -> scynet.PullResponse:
        """It waits until it has a message, or until just before its caller's deadline."""
        owner, left_seconds = await self._owner(request.id, scope), scope.call.time_remaining()
        waits = not request.returnImmediately and left_seconds is not None
        with suppress(TimeoutError):
            async with asyncio.timeout(max(left_seconds - ANSWER_MARGIN_SECONDS, left_seconds / 2) if waits else None):
                while True:
                    batch: scynet.PullResponse = await self.router.call(owner, request.id, request, _reader(scope))
                    if batch.messages or request.returnImmediately:
                        return batch
        return scynet.PullResponse()


class Streams(_Receiving):
    @brief
    async def Subscribe(self, request: SubscribeRequest, scope: Scope) -> SubscribeResponse:
        made = await subscribe(self.backend, request, scope)
        return SubscribeResponse(agent_id=made.stream, acknowledge_seconds=made.terms.acknowledge_seconds)

    @lasting
    async def Receive(self, request: scynet.PullRequest, scope: Scope) -> None:
        await self._flow(request, scope, lambda batch, _: scope.call.write(batch))

    @brief
    async def Settle(self, request: Settlement, scope: Scope) -> scynet.Void:
        owner = await self._owner(request.id, scope)
        check_size(request.ByteSize())
        check_seconds(request.extend_seconds, "extend_seconds")
        if request.leave and not _reader(scope):
            raise Refusal.of(400, f"leave needs the metadata {READER_METADATA}, to name who leaves")
        response: scynet.Void = await self.router.call(owner, request.id, request, _reader(scope))
        return response

    @brief
    async def DeleteStream(self, request: scynet.AgentRequest, scope: Scope) -> scynet.Void:
        owner = await scope.owner_of(self.directory.streams, request.uuid, "uuid")
        await self.directory.ask(Remove("", owner, request.uuid, "stream"))
        return scynet.Void()

    @brief
    async def DeleteAgent(self, request: scynet.AgentRequest, scope: Scope) -> scynet.Void:
        owner = await scope.owner_of(self.directory.agents, request.uuid, "uuid")
        await self.directory.ask(Remove("", owner, request.uuid, "agent"))
        return scynet.Void()


def _reader(scope: Scope) -> str:
    return metadata(scope.call, READER_METADATA)
