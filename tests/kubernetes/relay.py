"""Stands between a launcher and the API server, to count its calls and to break its watch."""

import asyncio
import ssl
import threading
from contextlib import suppress
from typing import NamedTuple

import aiohttp
from aiohttp import web

from shoal.local.ports import free_ports


class Call(NamedTuple):
    method: str
    path: str
    status: int
    text: bytes
    """How the reply began."""


class Relay:
    def __init__(self, kube):
        self._kube, (self._port,) = kube, free_ports(1)
        self.url, self.calls, self.bookmarks = f"http://127.0.0.1:{self._port}", [], 0
        self.blind = False
        """While this is set, lists and watches get a 503."""
        self.expire_next_watch = False
        """The next watch asks the real server for a version that it no longer has."""
        self._streams, self._loop = set(), asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._stop(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def cut(self):
        """Drop the connection of every watch and followed log."""

        async def abort():
            for transport in self._streams:
                transport.abort()

        asyncio.run_coroutine_threadsafe(abort(), self._loop).result()

    async def _start(self):
        # Not the administrator's context: that may hold a client certificate.
        connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=self._kube.ca_file), limit=0)
        self._session = aiohttp.ClientSession(self._kube.url, connector=connector, timeout=aiohttp.ClientTimeout())
        self._runner = web.ServerRunner(web.Server(self._pass_on, handler_cancellation=True), shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self._port).start()

    async def _stop(self):
        await self._runner.cleanup()
        await self._session.close()

    async def _pass_on(self, request):
        query, transport = dict(request.query), request.transport
        if self.blind and "labelSelector" in query:
            return web.Response(status=503)
        if "watch" in query and self.expire_next_watch:
            query["resourceVersion"], self.expire_next_watch = "1", False
        headers = {name: request.headers[name] for name in ("Authorization", "Content-Type")}
        body = await request.content.read()
        if "watch" in query or query.get("follow") == "true":
            self._streams.add(transport)
        try:
            async with self._session.request(
                request.method, request.path, params=query, headers=headers, data=body or None
            ) as reply:
                response, first = web.StreamResponse(status=reply.status), b""
                with suppress(ConnectionError):
                    await response.prepare(request)
                    async for chunk in reply.content.iter_any():
                        if not first:
                            self.calls.append(Call(request.method, request.path, reply.status, first := chunk[:400]))
                        self.bookmarks += b'"type":"BOOKMARK"' in chunk
                        await response.write(chunk)
                return response
        finally:
            self._streams.discard(transport)
