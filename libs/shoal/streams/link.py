"""Calls to the hatchery, with the caller's token, tried again while it is away."""

from copy import copy
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote

import grpc
from tenacity import AsyncRetrying, retry_if_exception, stop_after_delay, wait_random_exponential

from shoal.channel import bearer, open_channel
from shoal.connection import Connection, NotConnected, ShoalError
from shoal.stubs.scynet_pb2_grpc import HatcheryStub, PublisherStub, SubscriberStub
from shoal.stubs.streams_pb2_grpc import StreamsStub

CALL_SECONDS = 120


class HatcheryError(ShoalError):
    """The hatchery refused a call. `code` is its gRPC status."""

    def __init__(self, code: grpc.StatusCode, details: str) -> None:
        super().__init__(details)
        self.code = code


class Stubs:
    def __init__(self, channel: grpc.aio.Channel) -> None:
        self.channel = channel
        self.registry: Any = HatcheryStub(channel)
        self.publisher: Any = PublisherStub(channel)
        self.subscriber: Any = SubscriberStub(channel)
        self.streams: Any = StreamsStub(channel)


class Link:
    def __init__(self, connection: Connection, ca_file: str | Path, patience_seconds: float) -> None:
        self._connection, self.patience_seconds = connection, patience_seconds
        # On first use, since a channel belongs to the event loop that it is made on.
        self._stubs = cache(lambda: Stubs(open_channel(connection.address, ca_file)))
        self.metadata = bearer(connection.token)

    @property
    def stubs(self) -> Stubs:
        return self._stubs()

    def adding(self, name: str, value: str) -> "Link":
        """The same channel, with one more piece of metadata."""
        link = copy(self)
        link.metadata = tuple((dict(self.metadata) | {name: quote(value)}).items())
        return link

    async def call(self, method: Any, request: Any) -> Any:
        try:
            try:
                return await method(request, metadata=self.metadata, timeout=CALL_SECONDS)
            except grpc.aio.AioRpcError as error:
                if not is_passing(error):
                    raise
            # Only now, because setting this up costs as much as a call.
            again = AsyncRetrying(
                retry=retry_if_exception(is_passing),
                wait=wait_random_exponential(0.1, max=1),
                stop=stop_after_delay(self.patience_seconds),
                reraise=True,
            )
            async for attempt in again:
                with attempt:
                    return await method(request, metadata=self.metadata, timeout=CALL_SECONDS)
        except grpc.aio.AioRpcError as error:
            raise self.explained(error) from None

    def explained(self, error: grpc.aio.AioRpcError) -> ShoalError:
        if is_passing(error):
            return NotConnected(f"the hatchery at {self._connection.address} does not answer: {error.details()}")
        return HatcheryError(error.code(), error.details() or error.code().name)


def is_passing(error: BaseException) -> bool:
    # A server that is stopping cancels its calls.
    passing = grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED, grpc.StatusCode.CANCELLED
    return isinstance(error, grpc.aio.AioRpcError) and error.code() in passing
