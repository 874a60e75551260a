"""An HTTP sender and receiver that cost a fifth of aiohttp's, and so leave the cores to what is measured."""

import asyncio

import httptools
from yarl import URL


class Receiver(asyncio.Protocol):
    """Gives each request's body and headers to `take`, and answers 200."""

    def __init__(self, take):
        self.take, self.data_received = take, httptools.HttpRequestParser(self).feed_data

    def connection_made(self, transport):
        self.transport = transport

    def on_message_begin(self):
        self.body, self.headers = b"", {}

    def on_header(self, name, value):
        self.headers[name.decode()] = value.decode()

    def on_body(self, part):
        self.body += part

    def on_message_complete(self):
        self.take(self.body, self.headers)
        self.transport.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")


class _Sender(asyncio.Protocol):
    def __init__(self, requests, statuses):
        self.requests, self.statuses, self.closed = requests, statuses, asyncio.Event()
        self.parser = httptools.HttpResponseParser(self)
        self.data_received = self.parser.feed_data

    def connection_made(self, transport):
        self.transport = transport
        self.send_next()

    def on_message_complete(self):
        self.statuses.append(self.parser.get_status_code())
        self.send_next()

    def send_next(self):
        if request := next(self.requests, None):
            self.transport.write(request)
        else:
            self.transport.close()

    def connection_lost(self, _):
        self.closed.set()


async def post_all(url, headers, bodies, connections):
    """Each connection waits for one reply before its next request. Gives the statuses."""
    url, loop, statuses = URL(url), asyncio.get_running_loop(), []
    lines = [f"POST {url.raw_path_qs} HTTP/1.1", f"Host: {url.raw_authority}", *map(": ".join, headers.items())]
    head = "\r\n".join(lines).encode()
    requests = (b"%s\r\nContent-Length: %d\r\n\r\n%s" % (head, len(body), body) for body in bodies)

    async def send():
        _, sender = await loop.create_connection(lambda: _Sender(requests, statuses), url.host, url.port)
        await sender.closed.wait()

    await asyncio.gather(*(send() for _ in range(connections)))
    return statuses
