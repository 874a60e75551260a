"""Reading a request. What is wrong with it is raised as a Refusal, which each service renders in its own way."""

import asyncio
from contextlib import nullcontext

from starlette.requests import ClientDisconnect, Request

from shoal.domain.access import Caller, token_from
from shoal.domain.problems import Refusal
from shoal.kafka.catalog import CatalogMirror
from shoal.web.protocol import HAS_ARRIVED

BODY_SECONDS = 120


async def authenticate(request: Request, mirror: CatalogMirror) -> Caller:
    """May also raise KafkaUnavailable, when a token is unknown and may be new."""
    token = token_from(request.headers.get("authorization", ""))
    if not token:
        raise Refusal.of(401, "a token is needed: send 'Authorization: Bearer TOKEN', or give it as the Basic password")
    caller = mirror.caller(token) or await mirror.authenticate(token)
    if caller is None:
        raise Refusal.of(401, "the token is unknown, expired or revoked")
    return caller


async def read_body(request: Request, limit_bytes: int, setting: str = "limits.request_bytes") -> bytes:
    """Stops reading as soon as the body is known to be too large."""
    chunks: list[bytes] = []
    declared, size = int(request.headers.get("content-length", 0)), 0
    try:
        async with nullcontext() if HAS_ARRIVED in request.scope.get("state", ()) else asyncio.timeout(BODY_SECONDS):
            while max(declared, size) <= limit_bytes:
                message = await request.receive()
                if message["type"] == "http.disconnect":
                    raise ClientDisconnect
                chunks.append(message.get("body", b""))
                size += len(chunks[-1])
                if size <= limit_bytes and not message.get("more_body"):
                    return b"".join(chunks)
    except (TimeoutError, ClientDisconnect):
        raise Refusal.of(408, f"the body did not arrive whole within {BODY_SECONDS} seconds") from None
    raise Refusal.of(413, f"the body is larger than {limit_bytes} bytes ({setting})")


async def read_text(request: Request, limit_bytes: int, setting: str = "limits.request_bytes") -> str:
    try:
        return (await read_body(request, limit_bytes, setting)).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise Refusal.of(400, f"the body is not UTF-8: see byte {error.start}") from None
