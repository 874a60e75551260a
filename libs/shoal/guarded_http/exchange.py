"""One request and its reply, in libcurl's terms."""

import asyncio
import errno
import math
import os
import re
import socket
from collections.abc import Callable, Mapping
from email.parser import HeaderParser
from typing import Any

import pycurl
from multidict import CIMultiDict
from yarl import URL

from shoal.addresses import AddressGuard
from shoal.guarded_http.calls import CallFailed, CallRefused, Reply

OpenSocket = Callable[[int, int, int], socket.socket]

DRAINED_BYTES = 1 << 16
"""Of a body that nobody wants. A connection can be used again only once it has passed."""
IDLE_SECONDS = 15

_HEADER = re.compile(r"[\w!#$%&'*+.^`|~-]+: [^\0-\x08\n-\x1f\x7f]*", re.ASCII)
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
    pycurl.ACCEPT_ENCODING: "gzip, deflate",
    pycurl.SOCKOPTFUNCTION: _keep_from_children,
    **({pycurl.CAINFO: os.environ["SSL_CERT_FILE"]} if "SSL_CERT_FILE" in os.environ else {}),
}


class Exchange:
    """It serves one request after another, since setting a handle up costs a quarter of a request."""

    def __init__(self, guard: AddressGuard, open_socket: OpenSocket) -> None:
        self._guard, self._open_socket, self.curl = guard, open_socket, pycurl.Curl()
        self._url = URL()
        self._addresses: list[str] = []
        self._head: list[bytes] = []
        self._body = bytearray()
        callbacks = {
            pycurl.OPENSOCKETFUNCTION: self._connect,
            pycurl.PREREQFUNCTION: self._send_once,
            pycurl.HEADERFUNCTION: self._head.append,
            pycurl.WRITEFUNCTION: self._take,
        }
        for option, value in (_ALWAYS | callbacks).items():
            self.curl.setopt(option, value)

    def aim(self, method: str, url: URL, addresses: list[str], timeout_seconds: float, maximum_bytes: int) -> None:
        if url is not self._url or addresses is not self._addresses:  # each lookup renews what libcurl knows
            self.curl.setopt(pycurl.URL, str(url))
            self.curl.setopt(pycurl.RESOLVE, [f"+{url.host_subcomponent}:{url.port}:{','.join(addresses)}"])
        self._method, self._url, self._addresses, self._maximum_bytes = method, url, addresses, maximum_bytes
        self._objection, self._may_connect, self._was_sent = "", False, False
        self.curl.setopt(pycurl.CUSTOMREQUEST, method)
        self.curl.setopt(pycurl.NOBODY, method == "HEAD")
        self.curl.setopt(pycurl.TIMEOUT_MS, max(1, math.ceil(timeout_seconds * 1000)))

    def load(self, headers: Mapping[str, str], body: bytes | None) -> None:
        self.curl.setopt(pycurl.HTTPHEADER, [self._line(*header) for header in headers.items()] + _NOT_LIBCURLS)
        if self._method != "HEAD" and (body is not None or self._method in ("POST", "PUT", "PATCH")):
            self.curl.setopt(pycurl.POSTFIELDS, body or b"")

    def clear(self) -> None:
        self._head.clear()
        self._body.clear()
        self.curl.setopt(pycurl.POSTFIELDS, b"")
        self.curl.setopt(pycurl.HTTPGET, True)

    def has_enough(self) -> bool:
        """Whether there is a reply to give, although the transfer broke off."""
        if self._maximum_bytes:
            return len(self._body) > self._maximum_bytes
        return bool(self.curl.getinfo(pycurl.RESPONSE_CODE) >= 200)

    def reply(self) -> Reply:
        status, most = self.curl.getinfo(pycurl.RESPONSE_CODE), self._maximum_bytes
        if not most and status < 300:
            return Reply(status, {}, b"", False)
        first = max(number for number, line in enumerate(self._head) if line.upper().startswith(b"HTTP/"))  # after 1xx
        head = HeaderParser().parsestr(b"".join(self._head[first + 1 :]).decode(errors="replace"))
        return Reply(status, CIMultiDict(head.items()), bytes(self._body[:most]), len(self._body) > most > 0)

    def explained(self, code: int, text: str) -> Exception:
        """In our own words, since libcurl's may quote the URL or a header."""
        host = self._url.host
        match code:
            case pycurl.E_OPERATION_TIMEDOUT:
                return TimeoutError()
            case pycurl.E_COULDNT_CONNECT if not self._may_connect and self._objection:
                return CallRefused(f"{host} is refused: {self._objection}")
            case pycurl.E_COULDNT_CONNECT:
                reason = os.strerror(self.curl.getinfo(pycurl.OS_ERRNO) or errno.EHOSTUNREACH)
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
        except OSError:
            return pycurl.SOCKET_BAD
        asyncio.get_running_loop().call_soon(opened.close)  # libcurl gets a copy
        return opened

    def _send_once(self, *_: object) -> int:
        """If a kept connection closes unanswered, libcurl sends again, though the server may have acted."""
        is_repeat, self._was_sent = self._was_sent, True
        return pycurl.PREREQFUNC_ABORT if is_repeat and self._method not in ("GET", "HEAD") else pycurl.PREREQFUNC_OK

    def _take(self, chunk: bytes) -> int:
        """Taking less than is offered stops the transfer."""
        self._body += chunk
        return len(chunk) if len(self._body) <= (self._maximum_bytes or DRAINED_BYTES) else 0
