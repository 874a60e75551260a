"""What a call goes to, and what comes of it."""

from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz
from functools import lru_cache
from typing import NamedTuple

from yarl import URL

LONGEST_URL = 8192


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


@lru_cache(256)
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
