"""An HTTP client for URLs that users choose. It reaches no private address unless the operator allows it.

The guard sits where a socket is opened, so it judges the very address that is connected to: a name that resolves
differently the second time, or an odd spelling of an address, gains nothing. Redirects are not followed.
"""

import asyncio
import errno
import os
import socket
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from typing import Any, NamedTuple

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from yarl import URL

from shoal.addresses import AddressGuard

LONGEST_URL = 8192
_DRAIN_SECONDS = 1
_REFUSED_ERRNO = errno.EPERM


class CallFailed(Exception):
    """No reply came. The text says why, and holds no part of the URL but its host."""


class CallRefused(CallFailed):
    """The request was not sent, and sending the same again would not help."""


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    """Names match in any case."""
    body: bytes
    is_cut_short: bool
    """The body was longer than the caller allowed."""

    def retry_after_seconds(self, now_seconds: float) -> float:
        """How long the server asks to be left alone, in seconds or by a date. Zero if it does not."""
        header = self.headers.get("Retry-After", "")
        try:
            date = parsedate_tz(header)
            seconds = mktime_tz(date) - now_seconds if date else int(header)
        except (ValueError, OverflowError):
            return 0
        return min(max(seconds, 0), 1 << 31)


def parse_url(text: str) -> URL:
    """Raises CallRefused unless it is an absolute http(s) URL."""
    if len(text) > LONGEST_URL:
        raise CallRefused(f"the URL is longer than {LONGEST_URL} characters")
    try:
        url = URL(text)
        if url.scheme in ("http", "https") and url.host and " " not in url.host and url.port and text.isprintable():
            return url
    except ValueError:
        pass
    raise CallRefused("the URL must be a valid one that starts with http:// or https:// and names a host")


class _SiftingResolver(AbstractResolver):
    """Leaves out a name's refused addresses if it has others, so that a failure to connect is reported as that."""

    def __init__(self, resolver: AbstractResolver, guard: AddressGuard) -> None:
        self._resolver, self._guard = resolver, guard

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        found = await self._resolver.resolve(host, port, family)
        return [each for each in found if not self._guard.objection(each["host"])] or found[:1]

    async def close(self) -> None:
        await self._resolver.close()


class GuardedClient:
    """Keeps connections alive, but no cookies. The caller limits how many requests run at once."""

    def __init__(
        self,
        allow: Iterable[str],
        resolver: AbstractResolver | None = None,
        open_socket: Callable[[int, int, int], socket.socket] = socket.socket,
    ) -> None:
        """Call it on the event loop. `allow` is `[webhooks] allow`."""
        self.guard, self._open_socket = AddressGuard(allow), open_socket
        resolver = _SiftingResolver(resolver or aiohttp.ThreadedResolver(), self.guard)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, resolver=resolver, socket_factory=self._guarded_socket),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(),
            headers={"User-Agent": "Shoal"},
        )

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
        target = parse_url(url) if isinstance(url, str) else url
        try:
            async with asyncio.timeout(timeout_seconds) as deadline:
                reply = await self._session.request(method, target, headers=headers, data=body, allow_redirects=False)
                try:
                    if not maximum_reply_bytes:
                        deadline.reschedule(None)
                        await _drain(reply.content)
                        return Reply(reply.status, reply.headers, b"", False)
                    return Reply(reply.status, reply.headers, *await _read(reply.content, maximum_reply_bytes))
                finally:
                    reply.release()
        except TimeoutError:
            raise CallFailed(f"{target.host} did not answer within {timeout_seconds:g} seconds") from None
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise _explained(error, target.host) from None

    async def close(self) -> None:
        await self._session.close()

    def _guarded_socket(self, address_info: tuple[Any, ...]) -> socket.socket:
        family, kind, protocol, _, address = address_info
        if objection := self.guard.objection(address[0]):
            raise OSError(_REFUSED_ERRNO, objection)
        return self._open_socket(family, kind, protocol)


async def _read(content: aiohttp.StreamReader, maximum_bytes: int) -> tuple[bytes, bool]:
    body = bytearray()
    while len(body) <= maximum_bytes and (chunk := await content.read(1 << 16)):
        body += chunk
    return bytes(body[:maximum_bytes]), len(body) > maximum_bytes


async def _drain(content: aiohttp.StreamReader) -> None:
    """A connection can be used again only once its body has passed, which is worth a short wait."""
    if not content.is_eof():
        with suppress(TimeoutError, aiohttp.ClientError):
            async with asyncio.timeout(_DRAIN_SECONDS):
                await _read(content, 1 << 16)


def _explained(error: Exception, host: str | None) -> CallFailed:
    """In our own words, since aiohttp's may quote the URL or a header."""
    match error:
        case aiohttp.ClientConnectorCertificateError():
            reason = getattr(error.certificate_error, "verify_message", "it cannot be verified")
            return CallFailed(f"the certificate of {host} is not trusted: {reason}")
        case aiohttp.ClientSSLError():
            return CallFailed(f"the TLS handshake with {host} failed")
        case aiohttp.ClientConnectorDNSError():
            return CallFailed(f"the name {host} cannot be resolved")
        case aiohttp.ClientConnectorError() if error.errno == _REFUSED_ERRNO:
            return CallRefused(f"{host} is refused: {error.strerror}")
        case aiohttp.ClientConnectorError():
            return CallFailed(f"cannot connect to {host}: {os.strerror(error.errno or errno.EHOSTUNREACH)}")
        case aiohttp.ClientConnectionError() | OSError():
            return CallFailed(f"{host} closed the connection before it had answered")
        case ValueError():
            return CallRefused(f"the request to {host} has a method, header or URL that HTTP does not allow")
        case _:
            return CallFailed(f"the reply from {host} is not valid HTTP, or is incomplete")
