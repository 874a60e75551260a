"""One request to the API: its envelope, its errors, and when it is safe to send again."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

import msgspec
import urllib3
from tenacity import RetryCallState, Retrying, retry_if_exception, stop_before_delay
from urllib3.exceptions import ConnectTimeoutError, HTTPError, LocationValueError

from shoal.client.replies import AgendaProgress, Problem, Reply
from shoal.connection import Connection, NotConnected, ShoalError, authorization

T = TypeVar("T")
Query = Mapping[str, str | float | bool | None]

LARGEST_PAGE = 1000
_REPLY_SECONDS = 60


class ApiError(ShoalError):
    """The API refused a request."""

    def __init__(self, status: int, problems: list[Problem], retry_after_seconds: float = 0) -> None:
        super().__init__("\n".join(map(str, problems)))
        self.status, self.problems, self.retry_after_seconds = status, problems, retry_after_seconds


class Failure(Reply):
    description: str = ""
    problems: list[Problem] = []


class Envelope(Reply):
    all: msgspec.Raw = msgspec.Raw(b"[]")
    next: str | None = None
    ended: bool = False
    agenda_ids: list[str] = []
    warnings: list[Problem] = []
    progress: AgendaProgress | None = None
    error_response: Failure | None = None

    def of(self, kind: type[T]) -> list[T]:
        return msgspec.json.decode(self.all, type=list[kind])  # type: ignore[valid-type]


def path_of(*steps: str) -> str:
    if not all(steps):
        raise ShoalError("an id cannot be empty")
    # Dots too, or an id of `.` or `..` would be taken as a step.
    return "".join("/" + quote(step, safe="", errors="replace").replace(".", "%2E") for step in steps)


class Transport:
    def __init__(self, connection: Connection, patience_seconds: float) -> None:
        if not connection.address.startswith(("http://", "https://")):
            raise NotConnected(f"{connection.address!r} is not a URL; start it with http:// or https://")
        self.url, self._patience_seconds = connection.address, patience_seconds
        headers = {"Authorization": authorization(connection.token), "Content-Type": "application/json"}
        self._pool = urllib3.PoolManager(maxsize=32, headers=headers, retries=False)
        self._has_answered = False

    def close(self) -> None:
        self._pool.clear()

    def call(
        self, method: str, path: str, query: Query | None = None, body: Any = None, repeatable: bool = False
    ) -> Envelope:
        """`repeatable` says that a POST does no harm if it arrives twice."""
        reply = self.send(method, path, query or {}, body, repeatable or method in ("GET", "PUT"))
        try:
            return msgspec.json.decode(reply, type=Envelope)
        except msgspec.DecodeError as error:
            raise NotConnected(f"{self.url} does not answer as Shoal's API does ({error})") from None

    def each(self, kind: type[T], path: str, query: Query, limit: int | None = None) -> Iterator[T]:
        """Follows the pages of a list."""
        cursor = None
        while limit is None or limit > 0:
            page = self.call(
                "GET", path, {**query, "limit": min(limit or LARGEST_PAGE, LARGEST_PAGE), "cursor": cursor}
            )
            yield from (found := page.of(kind))
            if not (cursor := page.next):
                return
            limit = limit and limit - len(found)

    def send(self, method: str, path: str, query: Query, body: Any = None, repeatable: bool = True) -> bytes:
        given = {key: str(value).lower() if type(value) is bool else value for key, value in query.items()}
        search = urlencode({key: value for key, value in given.items() if value is not None}, errors="replace")
        url = self.url + path + (search and f"?{search}")
        try:
            content = None if body is None else msgspec.json.encode(body)
        except UnicodeError:
            raise ShoalError("the request holds text that is not valid Unicode") from None
        timeout = urllib3.Timeout(connect=10, read=_REPLY_SECONDS + float(query.get("wait") or 0))
        retrying = Retrying(
            retry=retry_if_exception(lambda error: self._is_passing(error, repeatable)),
            stop=stop_before_delay(self._patience_seconds),
            wait=_pause_seconds,
            reraise=True,
        )
        try:
            return retrying(self._send_once, method, url, content, timeout)
        except (ConnectTimeoutError, LocationValueError) as error:
            cause = getattr(error.__cause__, "strerror", None) or error
            raise NotConnected(f"nothing answers at {self.url} ({cause}); is `shoal up` running?") from None
        except HTTPError as error:
            raise NotConnected(f"{self.url} did not reply, and may have done what was asked ({error})") from None

    def _send_once(self, method: str, url: str, content: bytes | None, timeout: urllib3.Timeout) -> bytes:
        reply = self._pool.request(method, url, body=content, timeout=timeout, redirect=False)
        self._has_answered = True
        if reply.status >= 300:
            retry_after = reply.headers.get("Retry-After", "")
            raise ApiError(reply.status, _problems(reply), int(retry_after) if retry_after.isdecimal() else 0)
        return reply.data

    def _is_passing(self, error: BaseException, repeatable: bool) -> bool:
        if isinstance(error, ApiError):
            return error.status == 429 or (repeatable and error.status in (502, 503, 504))
        # Silence from a system that was there is a restart. Silence from the start is more likely a wrong address.
        never_sent = isinstance(error, ConnectTimeoutError)
        return self._has_answered and isinstance(error, HTTPError) and (repeatable or never_sent)


def _pause_seconds(state: RetryCallState) -> float:
    error = state.outcome and state.outcome.exception()
    return getattr(error, "retry_after_seconds", 0) or min(0.05 * 2.0 ** min(state.attempt_number, 10), 2)


def _problems(reply: urllib3.BaseHTTPResponse) -> list[Problem]:
    try:
        failure = msgspec.json.decode(reply.data, type=Envelope).error_response
    except msgspec.DecodeError:
        failure = None
    failure = failure or Failure(description=f"HTTP {reply.status}: {reply.data[:200].decode(errors='replace')}")
    return failure.problems or [Problem(path="$", text=failure.description)]
