"""Other hatcheries: finding an agent at one, and relaying its stream. Only Scynet's own calls are used on them."""

import asyncio
import logging
import uuid
from contextlib import suppress
from typing import Any, NamedTuple

import grpc

from shoal.channel import bearer, open_channel
from shoal.config import Config, ConfigError
from shoal.domain.problems import Refusal
from shoal.kafka.outbox import KafkaUnavailable
from shoal.messages.hatchery import StreamChanged
from shoal.stubs import scynet_pb2 as scynet
from shoal.stubs.scynet_pb2_grpc import SubscriberStub
from shoal_hatchery.checks import check_id
from shoal_hatchery.streams.router import Router

logger = logging.getLogger(__name__)

RELAY_METADATA = "shoal-relay"
CALL_SECONDS = 30
RELAY_BUFFER, RELAY_BATCH_BYTES = 500, 2 << 20
RETRY_SECONDS = 1


class Found(NamedTuple):
    peer: str
    agent_id: str


class Peers:
    def __init__(self, config: Config, installation_id: str, router: Router) -> None:
        self._config, self._installation_id, self._router = config, installation_id, router
        self._peers = config.hatchery.peers
        for name, peer in self._peers.items():
            if peer.ca_file and not (config.folder / peer.ca_file).is_file():
                raise ConfigError(f"[hatchery.peers.{name}] ca_file {peer.ca_file} is not a file")

    def serve(self, customer_id: str) -> list[str]:
        """The peers whose streams this customer may read."""
        default = (self._config.hatchery.default_customer,)
        return [name for name, peer in self._peers.items() if customer_id in (peer.customer_ids or default)]

    async def find(self, customer_id: str, wanted: scynet.SubscriptionRequest) -> Found | None:
        """Scynet has no other way to ask for an agent than to subscribe to it."""
        probe = scynet.SubscriptionRequest(id=f"probe-{uuid.uuid4()}", timeout=60)
        setattr(probe, field := str(wanted.WhichOneof("agent")), getattr(wanted, field))
        fault = None
        for name in self.serve(customer_id):
            async with self._channel(name) as channel:
                stub, options = SubscriberStub(channel), self._options(name)
                try:
                    reply = await stub.Subscribe(probe, **options, timeout=CALL_SECONDS)
                except grpc.aio.AioRpcError as error:
                    if error.code() != grpc.StatusCode.NOT_FOUND:
                        fault = Refusal.of(503, f"the agent is not here, and peer {name} gave {error.code().name}")
                    continue
                with suppress(grpc.aio.AioRpcError):  # it times out anyway
                    await stub.Unsubscribe(scynet.UnsubscribeRequest(id=probe.id), **options, timeout=CALL_SECONDS)
                return Found(name, check_id(wanted.agetnId or reply.agentId, "the peer's agentId"))
        if fault:
            raise fault
        return None

    async def relay(self, stream: StreamChanged) -> None:
        """Until cancelled. The peer keeps the place, so it goes on from there whichever side restarts."""
        if stream.peer not in self.serve(stream.customer_id):
            logger.warning("%s is not relayed: [hatchery.peers] has no %r for its customer", stream.topic, stream.peer)
            return
        complaint = None
        while True:
            try:
                async with self._channel(stream.peer) as channel:
                    await self._relay(stream, SubscriberStub(channel))
            except* (grpc.aio.AioRpcError, KafkaUnavailable, Refusal, EOFError) as faults:
                fault = faults.exceptions[0]
                reason = fault.code().name if isinstance(fault, grpc.aio.AioRpcError) else type(fault).__name__
                if reason != complaint:
                    logger.warning(
                        "relaying %s from %s: %s; trying again", stream.topic, stream.peer, complaint := reason
                    )
            await asyncio.sleep(RETRY_SECONDS)

    async def _relay(self, stream: StreamChanged, stub: Any) -> None:
        id, options = f"relay-{self._installation_id}-{stream.topic}", self._options(stream.peer)
        wanted = scynet.SubscriptionRequest(id=id, agetnId=stream.id, strongOrdering=True, bufferSize=RELAY_BUFFER)
        await stub.Subscribe(wanted, **options, timeout=CALL_SECONDS)
        arrived: asyncio.Queue[scynet.DataMessage] = asyncio.Queue(RELAY_BUFFER)

        async def receive() -> None:
            async for reply in stub.StreamingPull(scynet.StreamingPullRequest(id=id), **options):
                await arrived.put(reply.message)
            raise EOFError

        async with asyncio.TaskGroup() as group:
            group.create_task(receive())
            while True:
                batch = [await arrived.get()]
                size = len(batch[0].data)
                while not arrived.empty() and size < RELAY_BATCH_BYTES:
                    batch.append(arrived.get_nowait())
                    size += len(batch[-1].data)
                await self._router.call(stream.customer_id, stream.id, scynet.PublishRequest(message=batch))
                for each in batch:
                    receipt = scynet.AcknowledgeRequest(id=id, acknowledgeMessage=each.index, partition=each.partition)
                    group.create_task(_awaited(stub.Acknowledge(receipt, **options, timeout=CALL_SECONDS)))

    def _channel(self, name: str) -> grpc.aio.Channel:
        peer = self._peers[name]
        return open_channel(peer.address, peer.ca_file and self._config.folder / peer.ca_file)

    def _options(self, name: str) -> dict[str, Any]:
        token = self._peers[name].token
        return {"metadata": (*(bearer(token) if token else ()), (RELAY_METADATA, "1"))}


async def _awaited(call: Any) -> None:
    await call
