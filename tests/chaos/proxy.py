"""TCP relays on loopback, whose connections can be reset or stalled, one caller at a time."""

import asyncio
import threading
from functools import partial

import uvloop

from shoal.local.ports import LOOPBACK


class Network:
    """A connection belongs to the caller whose name is in its first bytes, as a Kafka client's id is."""

    def __init__(self, callers):
        self.callers, self.links, self.stalled, self.refused = callers, set(), set(), set()
        self._loop, self._servers = uvloop.new_event_loop(), []
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        for server in self._servers:
            self._loop.call_soon_threadsafe(server.close)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()

    def relay(self, port, target_port, caller=None):
        """Give `caller` where the first bytes would not say."""
        opening = self._loop.create_server(partial(_Caller, self, target_port, caller), LOOPBACK, port)
        self._servers.append(asyncio.run_coroutine_threadsafe(opening, self._loop).result())

    def refuse(self, caller):
        self._change(self.refused.add, caller)

    def stall(self, caller):
        """Nothing passes, and nobody is told. What was sent arrives late."""
        self._change(self.stalled.add, caller)

    def mend(self, caller):
        self._change(self.refused.discard, caller)
        self._change(self.stalled.discard, caller)

    def _change(self, change, caller):
        def apply():
            change(caller)
            for link in list(self.links):
                link.obey()

        self._loop.call_soon_threadsafe(apply)


class _End(asyncio.Protocol):
    transport = other = None

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        if not self.other.transport.is_closing():
            self.other.transport.write(data)

    def connection_lost(self, _):
        if self.other and self.other.transport:
            self.other.transport.close()


class _Caller(_End):
    def __init__(self, network, target_port, name):
        self._network, self._target_port, self._name = network, target_port, name
        self._early = bytearray()
        self._dialling = None

    def data_received(self, data):
        if self._early is None:
            return super().data_received(data)
        self._early += data
        if not self._dialling:
            self._name = self._name or next((name for name in self._network.callers if name.encode() in data), None)
            self._dialling = asyncio.create_task(self._dial())
        return None

    def connection_lost(self, error):
        self._network.links.discard(self)
        super().connection_lost(error)

    def obey(self):
        for transport in (self.transport, self.other.transport):
            if self._name in self._network.refused:
                transport.abort()
            elif transport.is_closing():
                continue
            elif self._name in self._network.stalled:
                transport.pause_reading()
            else:
                transport.resume_reading()

    async def _dial(self):
        self.other = far = _End()
        far.other = self
        try:
            await asyncio.get_running_loop().create_connection(lambda: far, LOOPBACK, self._target_port)
        except OSError:
            return self.transport.abort()
        early, self._early = self._early, None
        if self.transport.is_closing():
            return far.transport.close()
        self._network.links.add(self)
        self.obey()
        return super().data_received(early)
