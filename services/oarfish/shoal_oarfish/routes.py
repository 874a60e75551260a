"""Oarfish's HTTP routes. Replies and errors are plain text, as the original's were."""

from collections.abc import AsyncIterator
from functools import cache
from importlib.metadata import version
from ipaddress import ip_address
from typing import Annotated

import msgspec
from fastapi import FastAPI, Path, Query, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse, StreamingResponse
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from shoal.addresses import AddressGuard
from shoal.domain.access import Caller
from shoal.domain.problems import Refusal, from_validation
from shoal.guarded_http import CallRefused, parse_url
from shoal.kafka.catalog import CatalogMirror
from shoal.kafka.outbox import KafkaUnavailable
from shoal.web import authenticate, read_text
from shoal.web.metrics import metrics_for
from shoal_oarfish.inbox import Inbox
from shoal_oarfish.intake import Intake
from shoal_oarfish.jobs import read_final_state, read_job_id
from shoal_oarfish.signing import Signer

ENVELOPE_BYTES = 2 << 20
"""SNS's largest message, with every character escaped."""
SUBSCRIPTION_BYTES = 64 << 10

JobId = Annotated[str, Path(alias="jobId")]
CustomerId = Annotated[str, Query(alias="customerId", description="Act for this one of the token's customers")]

_fixed_reply = cache(PlainTextResponse)


class Subscription(msgspec.Struct, rename="camel"):
    url: str
    customer_id: str = ""


def create_app(mirror: CatalogMirror, intake: Intake, inbox: Inbox, guard: AddressGuard, signer: Signer) -> ASGIApp:
    app = FastAPI(
        title="Oarfish",
        version=version("shoal"),
        docs_url=None,
        redoc_url=None,
        default_response_class=PlainTextResponse,
        exception_handlers=dict.fromkeys([Refusal, KafkaUnavailable, HTTPException], _refuse),
    )

    @app.post("/notify")
    async def notify(request: Request) -> Response:
        """Take a job's status, in an SNS envelope."""
        customer_ids = None
        if "authorization" in request.headers or not intake.topics:
            named = request.query_params.get("customerId", "") if request.scope["query_string"] else ""
            customer_ids = _customers(_writer(await authenticate(request, mirror)), named)
        text = await read_text(request, ENVELOPE_BYTES, "the most that an SNS envelope needs")
        return _fixed_reply(await intake.take(text, customer_ids))

    @app.post("/subscribe/{jobId:path}/{status}")
    async def subscribe(request: Request, job_id: JobId, status: str, customer_id: CustomerId = "") -> str:
        """Call the body's `url` once, when the job has this status."""
        caller = _writer(await authenticate(request, mirror))
        wanted = _read_subscription(await read_text(request, SUBSCRIPTION_BYTES, "the most that a URL needs"), guard)
        owner = _one_customer(caller, wanted.customer_id or customer_id)
        await inbox.subscribe(read_job_id(job_id, "$"), read_final_state(status), owner, wanted.url)
        return "OK"

    @app.get("/status/{jobId:path}")
    async def job_status(request: Request, job_id: JobId, customer_id: CustomerId = "") -> str:
        """The job's final state."""
        customer_ids = _customers(await authenticate(request, mirror), customer_id)
        return await inbox.status(read_job_id(job_id, "$"), customer_ids)

    @app.get("/triggers", response_class=JSONResponse)
    async def triggers(request: Request, customer_id: CustomerId = "") -> Response:
        """The triggers not yet delivered, each as the JSON text of its job, trigger and url."""
        slices = inbox.triggers(_customers(await authenticate(request, mirror), customer_id))
        return StreamingResponse(_json_list(await anext(slices), slices), media_type="application/json")

    @app.get("/secret", response_class=JSONResponse)
    async def secret(request: Request, customer_id: CustomerId = "") -> Response:
        """What a receiver verifies this customer's deliveries with."""
        owner = _one_customer(_writer(await authenticate(request, mirror)), customer_id)
        body = {"customerId": owner, "secrets": signer.secrets(owner)}
        return JSONResponse(body, headers={"Cache-Control": "no-store"})

    @app.get("/metrics")
    async def metrics(request: Request) -> Response:
        """This replica's metrics, for the operator."""
        return await metrics_for(await authenticate(request, mirror))

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        """Notifications skip the framework, which would cost more than all else that is done for them."""
        if scope["path"] != "/notify" or scope["method"] != "POST":
            return await app(scope, receive, send)
        request = Request(scope, receive)
        try:
            response = await notify(request)
        except (Refusal, KafkaUnavailable) as error:
            response = await _refuse(request, error)
        return await response(scope, receive, send)

    return serve


def _writer(caller: Caller) -> Caller:
    if caller.read_only:
        raise Refusal.of(403, "this token is read-only")
    return caller


def _customers(caller: Caller, named: str) -> tuple[str, ...]:
    own = tuple(sorted(filter(None, caller.customer_ids)))  # an empty id would stand for the operator
    if not own:
        raise Refusal.of(403, "this token is tied to no customer")
    if named and not (caller.may_read(named) and named.isprintable()):
        raise Refusal.of(403, f"this token may not act for customer {named[:100]!r}")
    return (named,) if named else own


def _one_customer(caller: Caller, named: str) -> str:
    """Empty for the operator."""
    customer_ids = _customers(caller, named)
    if "*" in customer_ids:
        return ""
    if len(customer_ids) > 1:
        raise Refusal.of(422, f"this token has several customers; add ?customerId= one of: {', '.join(customer_ids)}")
    return customer_ids[0]


def _read_subscription(text: str, guard: AddressGuard) -> Subscription:
    try:
        wanted = msgspec.json.decode(text, type=Subscription)
        host = parse_url(wanted.url).host or ""
    except msgspec.ValidationError as error:
        raise Refusal(400, [from_validation(error)]) from None
    except (msgspec.DecodeError, RecursionError):
        raise Refusal.of(400, 'the body is not JSON; send {"url": "https://…"}') from None
    except CallRefused as refusal:
        raise Refusal.of(400, str(refusal), "$.url") from None
    try:
        address = ip_address("127.0.0.1" if host == "localhost" else host)
    except ValueError:
        return wanted  # what a name stands for is judged at each try
    if objection := guard.objection(str(address)):
        raise Refusal.of(422, objection, "$.url")
    return wanted


async def _json_list(first: list[str], rest: AsyncIterator[list[str]]) -> AsyncIterator[bytes]:
    yield msgspec.json.encode(first)[:-1]
    separator = b"," if first else b""
    try:
        async for texts in rest:
            if texts:
                yield separator + msgspec.json.encode(texts)[1:-1]
                separator = b","
    except KafkaUnavailable:
        return  # too late for a 503, but without its bracket the list cannot be taken for whole
    yield b"]"


async def _refuse(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return PlainTextResponse(f"{error.detail}; /openapi.json lists the routes", error.status_code, error.headers)
    if not isinstance(error, Refusal):
        return PlainTextResponse("Kafka has not answered in time; send it again", 503, {"Retry-After": "1"})
    # SNS sends the password in its URL only after this challenge.
    headers = {"WWW-Authenticate": 'Basic realm="oarfish"'} if error.status == 401 else None
    return PlainTextResponse(str(error).removeprefix("$: "), error.status, headers)
