"""One request and its reply, in libcurl's terms."""

import asyncio
import errno
import math
import os
import re
import socket
from collections.abc import Callable, Mapping
from typing import Any

import pycurl
from yarl import URL

from shoal.addresses import AddressGuard
from shoal.guarded_http.calls import CallFailed, CallRefused, Reply
from shoal.guarded_http.incoming import Incoming
from shoal.guarded_http.transfers import TIMED_OUT, Transfers

OpenSocket = Callable[[int, int, int], socket.socket]

DRAIN_SECONDS = 1
"""For a body that nobody wants."""
IDLE_SECONDS = 15

_HEADER = re.compile(r"[\w!#$%&'*+.^`|~-]+: [^\0-\x08\n-\x1f\x7f\ud800-\udfff]*", re.ASCII)
_NOT_LIBCURLS = [b"Expect:", b"Content-Type:"]  # it would add these to a body unasked


def _keep_from_children(descriptor: int, _purpose: int) -> int:
    os.set_inheritable(descriptor, False)
    return pycurl.SOCKOPT_OK


_ALWAYS: dict[int, Any] = {
    pycurl.PROTOCOLS: pycurl.PROTO_HTTP | pycurl.PROTO_HTTPS,
    pycurl.HTTP_VERSION: pycurl.CURL_HTTP_VERSION_1_1,
    pycurl.PROXY: "",  # the guard would see only the proxy's address
    pycurl.NOSIGNAL: True,
    pycurl.MAXAGE_CONN: IDLE_SECONDS,
    pycurl.USERAGENT: "Shoal",
    pycurl.ACCEPT_ENCODING: "gzip",
    pycurl.HTTP_CONTENT_DECODING: False,
    pycurl.SOCKOPTFUNCTION: _keep_from_children,
    **({pycurl.CAINFO: _trusted} if (_trusted := os.environ.get("SSL_CERT_FILE")) else {}),
}


class Exchange:
    """It serves one request after another, since setting a handle up costs a quarter of a request."""

    def __init__(self, transfers: Transfers, guard: AddressGuard, open_socket: OpenSocket) -> None:
        self._transfers, self._guard, self._open_socket = transfers, guard, open_socket
        self._curl, self._loop, self._url = pycurl.Curl(), asyncio.get_running_loop(), URL()
        self._addresses: list[str] = []
        self._drain_timer: asyncio.TimerHandle | None = None
        callbacks = {
            pycurl.OPENSOCKETFUNCTION: self._connect,
            pycurl.PREREQFUNCTION: self._send_once,
            pycurl.HEADERFUNCTION: self._take_line,
            pycurl.WRITEFUNCTION: self._take_body,
        }
        for option, value in (_ALWAYS | callbacks).items():
            self._curl.setopt(option, value)

    def aim(self, url: URL, addresses: list[str]) -> None:
        if url is not self._url or addresses is not self._addresses:  # each lookup renews what libcurl knows
            self._url, self._addresses = url, addresses
            self._curl.setopt(pycurl.URL, str(url))
            self._curl.setopt(pycurl.RESOLVE, [f"+{url.host_subcomponent}:{url.port}:{','.join(addresses)}"])

    def load(self, method: str, headers: Mapping[str, str], body: bytes | None) -> None:
        self._method = method
        self._curl.setopt(pycurl.HTTPHEADER, [self._line(*header) for header in headers.items()] + _NOT_LIBCURLS)
        self._curl.setopt(pycurl.CUSTOMREQUEST, method)
        if method == "HEAD":
            self._curl.setopt(pycurl.NOBODY, True)
        elif body is not None or method in ("POST", "PUT", "PATCH"):
            self._curl.setopt(pycurl.POSTFIELDS, body or b"")

    async def run(self, timeout_seconds: float, maximum_reply_bytes: int) -> Reply:
        """Raises CallFailed or TimeoutError."""
        self._incoming = Incoming(maximum_reply_bytes)
        self._objection, self._errno, self._may_connect, self._was_sent = "", errno.EHOSTUNREACH, False, False
        self._curl.setopt(pycurl.TIMEOUT_MS, max(1, math.ceil(timeout_seconds * 1000)))
        try:
            code, text = await self._transfers.run(self._curl)
            if reply := self._incoming.reply(has_ended=code == pycurl.E_OK):
                return reply
            raise self._explained(code, text)
        finally:
            if self._drain_timer:
                self._drain_timer.cancel()
            del self._incoming
            self._curl.setopt(pycurl.POSTFIELDS, b"")
            self._curl.setopt(pycurl.HTTPGET, True)

    def _explained(self, code: int, text: str) -> Exception:
        """In our own words, since libcurl's may quote the URL or a header."""
        host = self._url.host
        match code:
            case pycurl.E_OPERATION_TIMEDOUT:
                return TimeoutError()
            case pycurl.E_COULDNT_CONNECT if not self._may_connect and self._objection:
                return CallRefused(f"{host} is refused: {self._objection}")
            case pycurl.E_COULDNT_CONNECT:
                reason = os.strerror(self._curl.getinfo(pycurl.OS_ERRNO) or self._errno)
                return CallFailed(f"cannot connect to {host}: {reason}")
            case pycurl.E_PEER_FAILED_VERIFICATION:
                return CallFailed(f"the certificate of {host} is not trusted: {text.rpartition(': ')[2]}")
            case pycurl.E_SSL_CACERT_BADFILE:
                return CallFailed("the trusted certificates cannot be read; set SSL_CERT_FILE to a file of them")
            case pycurl.E_SSL_CONNECT_ERROR:
                return CallFailed(f"the TLS handshake with {host} failed")
            case pycurl.E_GOT_NOTHING | pycurl.E_SEND_ERROR | pycurl.E_RECV_ERROR | pycurl.E_ABORTED_BY_CALLBACK:
                return CallFailed(f"{host} closed the connection before it had answered")
            case _ if not self._was_sent:
                return self._not_http()
            case _:
                return CallFailed(f"the reply from {host} is not valid HTTP, or is incomplete")

    def _line(self, name: str, value: str) -> bytes:
        """libcurl checks nothing, and has a form of its own for an empty value."""
        if ":" in name or not _HEADER.fullmatch(line := f"{name}: {value}"):
            raise self._not_http()
        return (line if value.strip() else f"{name};").encode()

    def _not_http(self) -> CallRefused:
        return CallRefused(f"the request to {self._url.host} has a header or URL that HTTP does not allow")

    def _connect(self, _purpose: int, address: Any) -> socket.socket | int:
        if objection := self._guard.objection(address.addr[0]):
            self._objection = objection
            return pycurl.SOCKET_BAD
        self._may_connect = True
        try:
            opened = self._open_socket(address.family, address.socktype, address.protocol)
        except OSError as error:
            self._errno = error.errno or self._errno
            return pycurl.SOCKET_BAD
        self._loop.call_soon(opened.close)  # libcurl gets a copy
        return opened

    def _send_once(self, *_: object) -> int:
        """If a kept connection closes unanswered, libcurl sends again, though the server may have acted."""
        is_repeat, self._was_sent = self._was_sent, True
        return pycurl.PREREQFUNC_ABORT if is_repeat and self._method not in ("GET", "HEAD") else pycurl.PREREQFUNC_OK

    def _take_line(self, line: bytes) -> None:
        if self._incoming.take_line(line) and not self._incoming.maximum_bytes:
            self._drain_timer = self._loop.call_later(DRAIN_SECONDS, self._transfers.end, self._curl, TIMED_OUT)

    def _take_body(self, chunk: bytes) -> int:
        """Taking less than is offered stops the transfer."""
        return len(chunk) if self._incoming.take_body(chunk) else 0
