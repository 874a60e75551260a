"""The application. Routes are served as plain ASGI: FastAPI's injection would cost more than a submission does."""

import time
from collections.abc import Mapping, Sequence

from fastapi import FastAPI
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route as StarletteRoute
from starlette.types import ASGIApp, Receive, Scope, Send

from shoal.domain.access import Caller
from shoal.domain.problems import Refusal
from shoal.kafka.outbox import KafkaUnavailable
from shoal.web import authenticate
from shoal_agenda_api.backend import Backend
from shoal_agenda_api.console import console_routes
from shoal_agenda_api.http.call import Call, Missing
from shoal_agenda_api.http.envelope import JSON, encode, refused
from shoal_agenda_api.http.openapi import describe
from shoal_agenda_api.http.room import Room
from shoal_agenda_api.http.routing import Route
from shoal_agenda_api.metrics import count_request
from shoal_agenda_api.model.database import DatabaseUnavailable


def create_app(backend: Backend, routes: Sequence[Route]) -> ASGIApp:
    app = FastAPI(openapi_url=None, redirect_slashes=False, exception_handlers={404: _no_such_route})
    room = Room(backend.config.api.maximum_requests)
    endpoints = {
        path: _Endpoint(backend, room, {route.method: route for route in routes if route.path == path})
        for path in dict.fromkeys(route.path for route in routes)
    }
    fixed = {path: endpoint for path, endpoint in endpoints.items() if "{" not in path}
    app.router.routes.extend(StarletteRoute(path, it) for path, it in endpoints.items() if path not in fixed)

    async def openapi(_: Request) -> Response:
        return Response(encode(describe(routes)), media_type=JSON)

    app.add_route("/openapi.json", openapi)
    app.router.routes.extend(console_routes())
    return _Front(app, fixed, frozenset(path.split("/")[1] for path in endpoints))


class _Front:
    """Takes `/{stage}` or `/{stage}/pop` off a path, and leaves the rest encoded, since an id may hold a slash.

    A path without an id needs no matching, so it goes straight to its endpoint.
    """

    def __init__(self, app: ASGIApp, fixed: Mapping[str, ASGIApp], roots: frozenset[str]) -> None:
        self._app, self._fixed, self._roots = app, fixed, roots

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        parts = scope["raw_path"].decode(errors="replace").rstrip("/").split("/")[1:]
        start = next((index for index, part in enumerate(parts[:3]) if part in self._roots), 0)
        scope["shoal.is_pop"] = is_pop = start > 0 and parts[start - 1] == "pop"
        if is_pop and parts[start : start + 3] == ["progress", "agenda", "operation"]:  # as POP's wiki has it
            del parts[start + 1]
        scope["path"] = "/" + "/".join(parts[start:] if is_pop or start == 1 else parts)
        await self._fixed.get(scope["path"], self._app)(scope, receive, send)


class _Endpoint:
    """All the methods of one path."""

    def __init__(self, backend: Backend, room: Room, methods: dict[str, Route]) -> None:
        self._backend, self._room, self._methods = backend, room, methods

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, began = Request(scope, receive), time.perf_counter()
        try:
            route, call = await self._admit(request)
        except (Refusal, KafkaUnavailable) as fault:
            response = refused(request, _as_refusal(fault))
            response.headers["Allow"] = ", ".join(self._methods)
            count_request(None, response.status_code, False, began)
            return await response(scope, receive, send)
        try:
            response = await _answer(route, call)
            count_request(route, response.status_code, "wait" in call.query, began)
            return await response(scope, receive, send)
        finally:
            self._room.leave(call.caller, call.reserved_bytes)

    async def _admit(self, request: Request) -> tuple[Route, Call]:
        route = self._methods.get(request.method)
        if route is None:
            status = 400 if request.scope["shoal.is_pop"] and "/service" in request.scope["path"] else 405
            raise Refusal.of(status, f"{request.method} is not supported here; use {' or '.join(self._methods)}")
        # A browser that has been given the token as a Basic password would add it to any site's requests.
        if route.method != "GET" and request.headers.get("sec-fetch-site") in ("cross-site", "same-site"):
            raise Refusal.of(403, "a page of another site may not make this request")
        if not self._backend.is_ready:
            raise Refusal.of(503, "this replica is still loading its read model")
        caller = await authenticate(request, self._backend.mirror)
        _check_access(route, caller)
        call = Call(request, self._backend, caller, self._room)
        self._room.enter(caller)
        return route, call


def _check_access(route: Route, caller: Caller) -> None:
    if route.access == "operator" and not caller.is_operator:
        raise Refusal.of(403, "only the operator's token may do this")
    if route.access == "write" and caller.read_only:
        raise Refusal.of(403, "this token is read-only")


async def _answer(route: Route, call: Call) -> Response:
    try:
        return await route.handler(call)
    except (Refusal, KafkaUnavailable, DatabaseUnavailable) as fault:
        if isinstance(fault, Missing) and call.is_pop and route.method in ("GET", "DELETE"):
            return call.reply([])
        return refused(call.request, _as_refusal(fault))


def _as_refusal(fault: Exception) -> Refusal:
    if isinstance(fault, Refusal):
        return fault
    what = "the database" if isinstance(fault, DatabaseUnavailable) else "Kafka, or the service behind it,"
    return Refusal.of(503, f"{what} is not answering, so the outcome is unknown; send the request again")


async def _no_such_route(request: Request, _: Exception) -> Response:
    request.scope["shoal.is_pop"] = False  # not a failure that POP's clients expect
    return refused(request, Refusal.of(404, "there is no such route; /openapi.json lists them"))
