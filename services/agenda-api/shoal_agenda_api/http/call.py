"""One request: who makes it, what it asks for, and the ways to answer it."""

import asyncio
import base64
import math
import time
from collections.abc import AsyncIterator, Collection, Sequence
from typing import Any, TypeVar
from urllib.parse import parse_qsl, unquote

import msgspec
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.types import Message

from shoal.domain.access import Caller
from shoal.domain.problems import Refusal, from_validation, which_of
from shoal.domain.values import Json, load_untrusted
from shoal.web import authenticate, read_text
from shoal_agenda_api.backend import Backend
from shoal_agenda_api.http.envelope import JSON, encode
from shoal_agenda_api.http.room import FREE_BYTES, Room
from shoal_agenda_api.model.paging import Place, Window
from shoal_agenda_api.model.projection import Projection

T = TypeVar("T")

DEFAULT_LIMIT, LARGEST_LIMIT = 100, 1000
LARGEST_NUMBER = 2**62
LONGEST_WAIT_SECONDS = 3600
RECHECK_SECONDS = 2
STREAM_BYTES = 1 << 20


class Call:
    def __init__(self, request: Request, backend: Backend, caller: Caller, room: Room) -> None:
        self.request, self.backend, self.caller, self._room = request, backend, caller, room
        self.is_pop: bool = request.scope["shoal.is_pop"]
        pairs = parse_qsl(request.scope["query_string"].decode(errors="replace"), keep_blank_values=True)
        self.query = {name.lower(): value for name, value in pairs}
        """Names are in lower case."""
        self.is_stale = False
        self.reserved_bytes = 0
        self._deadline = time.monotonic() + self._wait_seconds()

    # What is asked for

    @property
    def id(self) -> str:
        """From the path, or else the query. Empty if there is none."""
        return unquote(self.request.path_params.get("id", "")) or self.query.get("id", "")

    @property
    def customer_ids(self) -> Collection[str] | None:
        """Whose things to look at: the caller's customers, or the one of them that is asked for. None is all."""
        if asked := self.query.get("customerid") or self.query.get("bycustomerid"):
            return [asked] if self.caller.may_read(asked) else []
        return None if self.caller.sees_all else self.caller.customer_ids

    def sees(self, customer_id: str) -> bool:
        customer_ids = self.customer_ids
        return customer_ids is None or customer_id in customer_ids

    def must_write(self, customer_id: str) -> None:
        if not self.caller.may_write(customer_id):
            raise Refusal.of(403, f"this token may not act for customer {customer_id[:200]!r}", "$.customerId")

    def number(self, name: str, lowest: int = 0, highest: int = LARGEST_NUMBER) -> int | None:
        if not (text := self.query.get(name)):
            return None
        try:
            if lowest <= int(text) <= highest:
                return int(text)
        except ValueError:
            pass
        bounds = f"from {lowest} to {highest}" if highest < LARGEST_NUMBER else f"from {lowest} up"
        raise Refusal.of(400, f"must be a whole number {bounds}, not {text[:100]!r}", f"?{name}")

    def flag(self, name: str, default: bool = False) -> bool:
        return self.query[name].lower() not in ("false", "0") if name in self.query else default

    def words(self, name: str, known: Collection[str]) -> set[str] | None:
        """A list with commas."""
        words = {word.strip().lower() for word in self.query.get(name, "").split(",")} - {""}
        for word in sorted(words.difference(known)):
            advice = which_of(word, known)
            raise Refusal.of(400, f"{word[:100]!r} is not known{advice}", f"?{name}")
        return words or None

    @property
    def limit(self) -> int:
        return min(self.number("limit", 1) or self.number("bylimit", 1) or DEFAULT_LIMIT, LARGEST_LIMIT)

    def window(self) -> Window:
        below: Place | None = self.cursor(tuple[int, str])
        return Window(self.limit, below, self.number("after"), self.number("before"))

    def cursor(self, shape: type[T]) -> T | None:
        if not (text := self.query.get("cursor")):
            return None
        try:
            parts: Any = msgspec.json.decode(base64.urlsafe_b64decode(f"{text}=="), type=shape)
            if all(abs(part) < LARGEST_NUMBER if type(part) is int else "\0" not in part for part in parts):
                return parts  # type: ignore[no-any-return]
        except (ValueError, RecursionError, msgspec.MsgspecError):
            pass
        raise Refusal.of(400, "must be the `next` of an earlier page of this list", "?cursor")

    @property
    def fields(self) -> set[str] | None:
        return (
            {name.strip().lower() for name in self.query["byfields"].split(",")} if self.query.get("byfields") else None
        )

    async def text(self) -> str:
        most, request, seen = self.backend.config.limits.request_bytes, self.request, 0

        async def receive_counted() -> Message:
            nonlocal seen
            message = await self.request.receive()
            self._reserve(seen := seen + len(message.get("body", b"")))
            return message

        if (declared := request.headers.get("content-length")) is None:
            request = Request(request.scope, receive_counted)
        elif int(declared) <= most:
            self._reserve(int(declared))
        return await read_text(request, most)

    def _reserve(self, total_bytes: int) -> None:
        if (more := total_bytes - FREE_BYTES - self.reserved_bytes) > 0:
            self._room.reserve(self.caller, more)
            self.reserved_bytes += more

    async def value(self) -> Json:
        """An empty body is an empty object."""
        return load_untrusted((await self.text()).strip() or "{}", self.backend.config.limits, "the body")

    async def object(self) -> dict[str, Json]:
        """A field that is null counts as not given."""
        if type(value := await self.value()) is not dict:
            raise Refusal.of(422, "the body must be a JSON object")
        return {name: inner for name, inner in value.items() if inner is not None}

    async def body(self, shape: type[T]) -> T:
        try:
            return msgspec.convert(await self.object(), shape, strict=False)
        except msgspec.ValidationError as error:
            raise Refusal(422, [from_validation(error)]) from None

    # Time

    async def refresh(self, projection: Projection) -> None:
        """Bring SQL up to all that Kafka holds now, so that any replica shows what any other has confirmed."""
        self.is_stale |= not await projection.catch_up()
        await projection.flush()

    def _wait_seconds(self) -> float:
        try:
            seconds = float(self.query.get("wait") or 0)
        except ValueError:
            seconds = math.nan
        if not seconds >= 0:
            raise Refusal.of(400, "must be a number of seconds, zero or more", "?wait")
        return min(seconds, LONGEST_WAIT_SECONDS)

    @property
    def may_wait(self) -> bool:
        return time.monotonic() < self._deadline and not self.backend.stopping.is_set()

    async def hold(self, news: asyncio.Future[None]) -> None:
        """Until there is news, the call's `wait` is over, or its client has gone."""
        while self.may_wait and not news.done():
            await asyncio.wait([news], timeout=min(self._deadline - time.monotonic(), RECHECK_SECONDS))
            if not news.done() and await self.request.is_disconnected():
                self._deadline = 0
            if not self.caller.is_operator:  # the token may have been revoked meanwhile
                await authenticate(self.request, self.backend.mirror)

    # Answers

    def reply(self, items: Sequence[Any], status: int = 200, **more: Any) -> Response:
        envelope = {"all": self.project(items), **self._envelope(len(items), more)}
        return Response(encode(envelope), self._status(status), media_type=JSON)

    def project(self, items: Sequence[Any]) -> Sequence[Any]:
        if fields := self.fields:
            whole = (msgspec.json.decode(encode(item), type=dict[str, msgspec.Raw]) for item in items)
            return [{name: value for name, value in item.items() if name.lower() in fields} for item in whole]
        return items

    async def stream(
        self, field: str, parts: AsyncIterator[bytes], count: int, status: int = 200, **more: Any
    ) -> Response:
        """A reply in which one field's JSON comes in parts, so that a huge one is never in memory whole."""
        head = bytearray(encode(self._envelope(count, more))[:-1] + f',"{field}":'.encode())

        async def everything() -> AsyncIterator[bytes]:
            yield bytes(head)
            async for part in parts:
                yield part
            yield b"}"

        async for part in parts:
            head += part
            if len(head) > STREAM_BYTES:
                return StreamingResponse(everything(), self._status(status), media_type=JSON)
        return Response(bytes(head + b"}"), self._status(status), media_type=JSON)

    def missing(self, what: str) -> Refusal:
        """The same for what is another customer's as for what does not exist."""
        if self.is_stale:
            return Refusal.of(503, f"Kafka is not answering, and {what} is not among what is stored; try again")
        return Missing.of(404, f"there is no {what}")

    def _envelope(self, count: int, more: dict[str, Any]) -> dict[str, Any]:
        optional = {"cid": self.request.headers.get("x-pop-cid"), "stale": self.is_stale or None, **more}
        return {"count": count, "error": False} | {name: value for name, value in optional.items() if value is not None}

    def _status(self, status: int) -> int:
        return 200 if self.is_pop else status


class Missing(Refusal):
    """POP's clients expect an empty list for it."""


def cursor_at(*parts: int | str) -> str:
    return base64.urlsafe_b64encode(encode(parts)).decode().rstrip("=")
