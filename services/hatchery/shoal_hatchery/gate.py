"""Who is calling."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import Any
from urllib.parse import unquote, urlsplit

import grpc

from shoal.config.hatchery import HatcheryConfig
from shoal.domain.access import Caller, token_from
from shoal.kafka.catalog import CatalogMirror
from shoal.kafka.outbox import KafkaUnavailable

Call = grpc.aio.ServicerContext[Any, Any]
RECHECK_SECONDS = 1


class Gate:
    def __init__(self, config: HatcheryConfig, catalog: CatalogMirror) -> None:
        self._catalog = catalog
        self._trusted_networks = [ip_network(network) for network in config.trusted_networks]
        self._trusted = Caller(frozenset({config.default_customer}))

    async def caller(self, call: Call) -> Caller:
        """Ends the call with UNAUTHENTICATED if it stands for nobody."""
        authorization = metadata(call, "authorization")
        if not authorization:
            source = source_of(call.peer())
            if source and any(source in network for network in self._trusted_networks):
                return self._trusted
            await call.abort(grpc.StatusCode.UNAUTHENTICATED, "send the metadata 'authorization: Bearer TOKEN'")
        token = token_from(authorization)
        try:
            caller = self._catalog.caller(token) or await self._catalog.authenticate(token)
        except KafkaUnavailable:
            await call.abort(grpc.StatusCode.UNAVAILABLE, "the token cannot be checked while Kafka is away; try again")
        if caller is None:
            await call.abort(grpc.StatusCode.UNAUTHENTICATED, "the token is unknown, revoked or expired")
        return caller

    @asynccontextmanager
    async def watching(self, call: Call) -> AsyncIterator[Caller]:
        """For a long call: the block is interrupted, and the call ended, once its token no longer means the same."""
        caller, token = await self.caller(call), token_from(metadata(call, "authorization"))
        loop = asyncio.get_running_loop()
        timer: asyncio.TimerHandle

        def recheck() -> None:
            nonlocal timer
            if token and self._catalog.caller(token) != caller:
                validity.reschedule(0)
            else:
                timer = loop.call_later(RECHECK_SECONDS, recheck)

        timer = loop.call_later(RECHECK_SECONDS, recheck)
        try:
            async with asyncio.timeout(None) as validity:
                yield caller
        except TimeoutError:
            if not validity.expired():
                raise
            await call.abort(grpc.StatusCode.UNAUTHENTICATED, "the token was revoked, or has expired")
        finally:
            timer.cancel()


def metadata(call: Call, name: str) -> str:
    for key, value in call.invocation_metadata() or ():
        if key == name:
            return str(value)
    return ""


@lru_cache(1024)
def source_of(peer: str) -> IPv4Address | IPv6Address | None:
    """gRPC names a peer as ipv4:10.0.0.1:5000, or ipv6:%5B::1%5D:5000."""
    kind, _, address = unquote(peer).partition(":")
    return ip_address(urlsplit(f"//{address}").hostname or "") if kind in ("ipv4", "ipv6") else None
