"""uvicorn, inside a service."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress

import uvicorn
from starlette.types import ASGIApp

from shoal.config import ConfigError
from shoal.service import Service
from shoal.web.protocol import Protocol

BACKLOG = 4096
DRAIN_SECONDS = 5


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self.leaving = asyncio.Event()

    async def main_loop(self) -> None:
        """uvicorn's own wakes ten times a second, to renew the Date header once."""
        while not self.leaving.is_set():
            await self.on_tick(0)
            with suppress(TimeoutError):
                await asyncio.wait_for(self.leaving.wait(), 1)

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals are the service's."""
        yield


@asynccontextmanager
async def serve_http(service: Service, app: ASGIApp, port: int) -> AsyncIterator[None]:
    """The port is open inside the block. On leaving it, requests under way get a few seconds to finish."""
    host = service.config.host
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=BACKLOG)
    except OSError as error:
        raise ConfigError(f"cannot listen on {host}:{port} ({error.strerror}); free it or set another port") from None
    logging.getLogger("uvicorn.error").setLevel(logging.ERROR)
    config = uvicorn.Config(
        app,
        http=Protocol,
        ws="none",
        lifespan="off",
        interface="asgi3",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        backlog=BACKLOG,
        # Longer than common clients and load balancers keep a connection, so that they are the ones to close it.
        timeout_keep_alive=75,
    )
    server, stopped = _Server(config), asyncio.Event()

    async def run() -> None:
        await server.serve([listener])
        stopped.set()

    service.spawn(run())
    yield
    server.leaving.set()
    with suppress(TimeoutError):
        await asyncio.wait_for(stopped.wait(), DRAIN_SECONDS)
    # Left to uvicorn, a request that still waits would be answered 500. A cut connection says "unknown".
    for connection in list(server.server_state.connections):
        connection.transport.abort()
