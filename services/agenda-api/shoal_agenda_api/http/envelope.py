"""POP's envelope, for failures."""

import msgspec
from starlette.requests import Request
from starlette.responses import Response

from shoal.domain.problems import Refusal
from shoal.messages.base import Problem
from shoal_agenda_api.caps import TooMuch

JSON = "application/json"
EXPECTED_BY_POP = frozenset({400, 403, 404, 409, 422})
"""Its clients discard the body of anything but a 2xx."""
_TITLES = {
    401: "UnauthorizedException",
    403: "UnauthorizedException",
    404: "ObjectNotFoundException",
    405: "MethodNotAllowedException",
    409: "ConflictException",
    422: "ValidationException",
    429: "TooManyRequestsException",
    503: "ServiceUnavailableException",
}

encode = msgspec.json.Encoder().encode


class ErrorResponse(msgspec.Struct, rename="camel", omit_defaults=True):
    title: str
    description: str
    response_code: int
    problems: tuple[Problem, ...]
    correlation_id: str | None = None


def refused(request: Request, refusal: Refusal) -> Response:
    status, cid = refusal.status, request.headers.get("x-pop-cid")
    description = "; ".join(each.text if each.path == "$" else f"{each.path}: {each.text}" for each in refusal.problems)
    error = ErrorResponse(_TITLES.get(status, "BadRequestException"), description, status, refusal.problems, cid)
    envelope = {"all": [], "count": 0, "error": True, "errorResponse": error} | ({"cid": cid} if cid else {})
    headers = {}
    if status in (429, 503):
        headers["Retry-After"] = str(refusal.retry_seconds if isinstance(refusal, TooMuch) else 1)
    elif status == 401:
        headers["WWW-Authenticate"] = "Bearer"
    is_hidden = request.scope["shoal.is_pop"] and status in EXPECTED_BY_POP
    return Response(encode(envelope), 200 if is_hidden else status, headers, JSON)
