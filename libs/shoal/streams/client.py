"""The hatchery, for asyncio programs."""

from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from pathlib import Path
from typing import Any, Self

from shoal.connection import find
from shoal.streams.link import Link
from shoal.streams.subscription import Subscription
from shoal.streams.wire import CUSTOMER_METADATA, as_bytes
from shoal.stubs import scynet_pb2 as scynet
from shoal.stubs.streams_pb2 import SubscribeRequest

BATCH_MESSAGES, BATCH_BYTES = 2000, 2 << 20


class Hatchery:
    """Use it as `async with Hatchery() as hatchery`. Without arguments, it finds Shoal as the `shoal` command does.

    While the hatchery is away, a call is tried again for `patience_seconds`. That can publish a message twice.
    """

    def __init__(
        self,
        address: str | None = None,
        token: str | None = None,
        *,
        customer_id: str = "",
        data: str | Path | None = None,
        ca_file: str | Path = "",
        patience_seconds: float = 60,
    ) -> None:
        link = Link(find("hatchery", address, token, data), ca_file, patience_seconds)
        self.link = link.adding(CUSTOMER_METADATA, customer_id) if customer_id else link

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.link.stubs.channel.close()

    def acting_for(self, customer_id: str) -> Self:
        """The same connection, for one of the token's customers."""
        other = copy(self)
        other.link = self.link.adding(CUSTOMER_METADATA, customer_id)
        return other

    async def publish(self, stream: str, data: Any, *, key: int = 0, partition_key: str = "") -> str:
        """Bytes go as they are, text as UTF-8, and anything else as JSON. Gives the index, once the broker has it."""
        (index,) = await self.publish_many(stream, [data], key=key, partition_key=partition_key)
        return index

    async def publish_many(
        self, stream: str, items: Iterable[Any], *, key: int = 0, partition_key: str = ""
    ) -> list[str]:
        """In order, and in as few calls as it takes."""
        indexes: list[str] = []
        for request in _batches(stream, items, key, partition_key):
            indexes += (await self.link.call(self.link.stubs.publisher.Publish, request)).index
        return indexes

    def subscribe(
        self,
        id: str,
        stream: str = "",
        *,
        agent_type: str = "",
        ordered: bool = False,
        buffer_size: int = 0,
        timeout_seconds: int = 0,
        acknowledge_seconds: float = 0,
        dead_letter_stream: str = "",
        maximum_deliveries: int = 0,
        from_now: bool = False,
    ) -> Subscription:
        """Use it as `async with hatchery.subscribe(…) as messages`. Zero leaves a setting to the hatchery."""
        if bool(stream) == bool(agent_type):
            raise TypeError("give either a stream or an agent_type")
        wanted = scynet.SubscriptionRequest(
            id=id,
            strongOrdering=ordered,
            timeout=timeout_seconds,
            bufferSize=buffer_size,
        )
        if stream:
            wanted.agetnId = stream
        else:
            wanted.agentType = agent_type
        request = SubscribeRequest(
            subscription=wanted,
            acknowledge_seconds=acknowledge_seconds,
            maximum_deliveries=maximum_deliveries,
            dead_letter_stream=dead_letter_stream,
            from_now=from_now,
        )
        return Subscription(self.link, request)

    async def seek(self, id: str, *, index: str = "", key: int = 0) -> None:
        """Go to that message, or to the first whose key is at least that. By default, to the oldest."""
        request = scynet.SeekRequest(id=id, index=index) if index else scynet.SeekRequest(id=id, key=key)
        await self.link.call(self.link.stubs.subscriber.Seek, request)

    async def unsubscribe(self, id: str) -> None:
        await self.link.call(self.link.stubs.subscriber.Unsubscribe, scynet.UnsubscribeRequest(id=id))

    async def hatch(self, id: str, type: str, egg: Any = b"", inputs: Sequence[str] = ()) -> None:
        """Have an agent run on some component that serves its type. `egg` is encoded as published data is."""
        agent = scynet.Agent(uuid=id, componentType=type, eggData=as_bytes(egg), inputs=inputs)
        await self.link.call(self.link.stubs.registry.RegisterAgent, scynet.AgentRegisterRequest(agent=agent))

    async def delete_agent(self, id: str) -> None:
        await self.link.call(self.link.stubs.streams.DeleteAgent, scynet.AgentRequest(uuid=id))

    async def delete_stream(self, id: str) -> None:
        await self.link.call(self.link.stubs.streams.DeleteStream, scynet.AgentRequest(uuid=id))


def _batches(stream: str, items: Iterable[Any], key: int, partition_key: str) -> Iterator[scynet.PublishRequest]:
    request, size = scynet.PublishRequest(agentId=stream), 0
    for item in items:
        data = item if type(item) is bytes else as_bytes(item)
        request.message.add(data=data, key=key, partitionKey=partition_key)
        size += len(data) + len(partition_key)
        if size >= BATCH_BYTES or len(request.message) >= BATCH_MESSAGES:
            yield request
            request, size = scynet.PublishRequest(agentId=stream), 0
    if request.message:
        yield request
