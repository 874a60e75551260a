"""The client. It is libcurl's, since one written in Python costs a third of all that a webhook does."""

import socket
import time
from collections.abc import Iterable, Mapping

from yarl import URL

from shoal.addresses import AddressGuard
from shoal.guarded_http.calls import CallFailed, Reply, parse_url
from shoal.guarded_http.exchange import Exchange, OpenSocket
from shoal.guarded_http.names import LookUp, Names, system_addresses
from shoal.guarded_http.transfers import Transfers


class GuardedClient:
    """Keeps connections alive, but no cookies. The caller limits how many requests run at once."""

    def __init__(
        self, allow: Iterable[str], look_up: LookUp = system_addresses, open_socket: OpenSocket = socket.socket
    ) -> None:
        """Call it on the event loop. `allow` is `[webhooks] allow`."""
        self.guard, self._names, self._open_socket = AddressGuard(allow), Names(look_up), open_socket
        self._transfers = Transfers()
        self._spare: list[Exchange] = []

    async def request(
        self,
        method: str,
        url: str | URL,
        *,
        headers: Mapping[str, str] | None = None,
        body: bytes | None = None,
        timeout_seconds: float,
        maximum_reply_bytes: int,
    ) -> Reply:
        """Any status is a reply; anything else raises CallFailed. Allow zero bytes if only the status matters."""
        target, deadline = parse_url(url) if isinstance(url, str) else url, time.monotonic() + timeout_seconds
        exchange = self._spare.pop() if self._spare else Exchange(self._transfers, self.guard, self._open_socket)
        try:
            addresses = await self._names.addresses(target.raw_host or "", timeout_seconds)
            if not addresses:
                raise CallFailed(f"the name {target.host} cannot be resolved")
            exchange.aim(target, addresses)
            exchange.load(method, headers or {}, body)
            return await exchange.run(deadline - time.monotonic(), maximum_reply_bytes)
        except TimeoutError:
            raise CallFailed(f"{target.host} did not answer within {timeout_seconds:g} seconds") from None
        finally:
            self._spare.append(exchange)

    async def close(self) -> None:
        self._transfers.close()
