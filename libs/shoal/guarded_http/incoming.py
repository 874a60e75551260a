"""A reply, as libcurl hands it over."""

import re
import zlib
from collections.abc import Callable
from gzip import GzipFile
from io import BytesIO

from multidict import CIMultiDict

from shoal.guarded_http.calls import Reply

DRAINED_BYTES = 1 << 16
"""Of a body that nobody wants. A connection can be used again only once it has passed."""

_FINAL = re.compile(rb"HTTP/\S+\s+([2-9]\d\d)", re.IGNORECASE)


def _inflate_zlib(body: bytes, most: int) -> bytes:
    inflated = (stream := zlib.decompressobj()).decompress(body, most)
    if body and len(inflated) < most and not stream.eof:
        raise EOFError
    return inflated


# libcurl could do this, but fails a reply whose encoding it does not know, such as S3's `aws-chunked`.
_INFLATERS: dict[str, Callable[[bytes, int], bytes]] = {
    "gzip": lambda body, most: GzipFile(fileobj=BytesIO(body)).read(most),
    "deflate": _inflate_zlib,
}


class Incoming:
    def __init__(self, maximum_bytes: int) -> None:
        """With no bytes allowed, only the status matters."""
        self.maximum_bytes = maximum_bytes
        self.status = 0
        """The final one, once its head is whole."""
        self._head: list[bytes] = []
        self._body = bytearray()

    def take_line(self, line: bytes) -> bool:
        """Says whether it ends the final head."""
        if self.status:  # a trailer
            return False
        if not line.isspace():
            self._head.append(line)
        elif self._head and (final := _FINAL.match(self._head[0])):
            self.status = int(final[1])
        else:
            self._head.clear()
        return bool(self.status)

    def take_body(self, chunk: bytes) -> bool:
        """Says whether more is welcome."""
        self._body += chunk
        return len(self._body) <= (self.maximum_bytes or DRAINED_BYTES)

    def reply(self, has_ended: bool) -> Reply | None:
        """None unless what came is a reply: a whole one, or as much of one as was wanted."""
        most, body = self.maximum_bytes, bytes(self._body)
        if not self.status:
            return None
        if not most:
            return Reply(self.status, self._headers() if self.status >= 300 else {}, b"", False)
        headers, is_cut_short = self._headers(), len(body) > most
        if not (has_ended or is_cut_short or headers.get("Content-Length") == str(len(body))):
            return None
        if inflate := _INFLATERS.get(headers.get("Content-Encoding", "").lower()):
            try:
                body = inflate(body, most + 1)
            except (OSError, EOFError, zlib.error):
                return Reply(self.status, headers, b"", True) if is_cut_short else None
        return Reply(self.status, headers, body[:most], is_cut_short or len(body) > most)

    def _headers(self) -> CIMultiDict[str]:
        fields = (line.decode(errors="replace").partition(":") for line in self._head[1:])
        return CIMultiDict((name.strip(), value.strip()) for name, _, value in fields)
