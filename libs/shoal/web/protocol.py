"""uvicorn's side of a connection, made cheaper for small requests."""

import asyncio
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

HAS_ARRIVED = "shoal.has_arrived"
"""In a request's state once its body is whole, so that reading it needs no timer."""


class Protocol(HttpToolsProtocol):
    def connection_made(self, transport: Any) -> None:
        """uvicorn writes a reply's head and its body apart, which costs two packets and wakes the client twice."""
        paired: Any = PairedWrites(transport, self.loop)
        super().connection_made(paired)

    def on_message_complete(self) -> None:
        self.scope["state"][HAS_ARRIVED] = True
        super().on_message_complete()


class PairedWrites:
    """A transport that keeps a write for the next one, until the end of the loop's turn at most.

    It never keeps more than one, so a slow client still holds up whoever writes to it.
    """

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self._transport, self._loop, self._kept = transport, loop, b""
        self.is_closing = transport.is_closing

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if self._kept:
            kept, self._kept = self._kept, b""
            self._transport.writelines((kept, data))
        else:
            self._kept = data
            self._loop.call_soon(self._flush)

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def _flush(self) -> None:
        kept, self._kept = self._kept, b""
        if kept and not self.is_closing():
            self._transport.write(kept)
