"""Submitting agendas. The scheduler checks and decides; this reads only whose agenda it is, and its id."""

import asyncio
import re
from collections.abc import Callable
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct
from starlette.responses import Response

from shoal.domain.agenda import LONGEST_ID, Plan, parse_agenda
from shoal.domain.operations import OperationPlan
from shoal.domain.problems import Refusal
from shoal.domain.templates import expand
from shoal.domain.values import dump, load_untrusted, size_bytes
from shoal.messages.base import Answer
from shoal.messages.commands import SubmitAgenda
from shoal.telemetry.tracing import tracer
from shoal_agenda_api.backend import Backend
from shoal_agenda_api.caps import BacklogFull
from shoal_agenda_api.http.call import Call
from shoal_agenda_api.http.routing import Routes
from shoal_agenda_api.ids import new_id
from shoal_agenda_api.model import agenda_queries
from shoal_agenda_api.model.recent import Whole
from shoal_agenda_api.routes import entries
from shoal_agenda_api.routes.lookup import await_end, progress_parts, reread
from shoal_agenda_api.shapes import Shape, agenda_shown, whole_progress

routes = Routes()

EXAMPLE = {
    "customerId": "acme",
    "operations": [
        {"name": "first", "type": "residentSample", "payload": {"resultPayload": {"word": "hello"}}},
        {"name": "second", "type": "logMessages", "payload": {"logMessages": ["@<first.out::/word>"]}},
    ],
}
_TRACEPARENT = re.compile(r"00-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")
_one_at_a_time = asyncio.Lock()


class Operation(Shape):
    name: str
    type: str
    payload: Any = None
    params: dict[str, Any] | None = None


class Agenda(Shape):
    """The main fields. The scheduler checks a submission, and keeps fields that it does not know."""

    customer_id: str
    operations: list[Operation]
    id: str | None = None
    title: str | None = None
    link_id: str | None = None
    params: dict[str, Any] | None = None


class Node(Shape):
    name: str
    type: str
    needs: tuple[str, ...]
    members: list["Node"]


class Run(Shape):
    agenda_template_id: str
    payload: Any
    id: Annotated[str, Meta(max_length=LONGEST_ID)] = ""


class _Head(Struct, rename="camel", gc=False):
    customer_id: Annotated[str, Meta(min_length=1, max_length=LONGEST_ID)]
    id: Annotated[str, Meta(max_length=LONGEST_ID)] | None = None


_head_of = msgspec.json.Decoder(_Head).decode


@routes.on("POST", "/agenda", takes=Agenda, example=EXAMPLE, query=["wait"], status=201)
async def post_agenda(call: Call) -> Response:
    """Submit an agenda"""
    return await _accepted(call, await _submit(call, await call.text(), new_id()))


@routes.on(
    "POST",
    "/agenda/service/run",
    takes=Run,
    example={"agendaTemplateId": "transcode", "payload": '{"url": "https://example.com/clip.mp4"}'},
    query=["wait"],
    status=201,
)
async def run_template(call: Call) -> Response:
    """Submit the agenda that a template makes of a payload"""
    run, limits = await call.body(Run), call.backend.config.limits
    payload = load_untrusted(run.payload, limits, "the payload") if type(run.payload) is str else run.payload
    template = await entries.find_known(call, "agendatemplate", run.agenda_template_id)
    try:
        async with _one_at_a_time:
            agenda = await asyncio.to_thread(expand, template, payload, limits)
        text = dump(agenda | {"id": run.id or None})
        if size_bytes(text) > limits.request_bytes:
            raise Refusal.of(413, f"the agenda is larger than {limits.request_bytes} bytes (limits.request_bytes)")
        answer = await _submit(call, text, call.request.headers.get("x-pop-cid", "")[:LONGEST_ID] or new_id())
    except Refusal as refusal:
        raise Refusal(400, refusal.problems) if call.is_pop and refusal.status in (404, 422) else refusal from None
    return await _accepted(call, answer, also_as="agendas")


@routes.on("POST", "/agenda/service/validate", access="read", gives=Node, takes=Agenda, example=EXAMPLE)
async def validate(call: Call) -> Response:
    """Check an agenda and draw its graph, storing nothing"""
    plan = await parse(call, await call.text())
    return call.reply(graph_of(plan.operations), warnings=plan.warnings or None)


async def parse(call: Call, text: str) -> Plan:
    """A large agenda takes seconds and much memory."""
    async with _one_at_a_time:
        return await asyncio.to_thread(parse_agenda, text, call.backend.config.limits)


def graph_of(operations: tuple[OperationPlan, ...]) -> list[Node]:
    return [Node(each.name, each.type, each.needs, graph_of(each.members)) for each in operations]


async def _submit(call: Call, text: str, cid: str) -> Answer:
    backend = call.backend
    try:
        head = _head_of(text)
    except (msgspec.MsgspecError, RecursionError):
        plan = await parse(call, text)  # most likely to refuse it, with all its problems
        head = _Head(plan.customer_id, plan.id)
    call.must_write(head.customer_id)
    agenda_id = head.id or new_id()
    traceparent = call.request.headers.get("traceparent", "")
    traceparent = traceparent if traceparent and _TRACEPARENT.fullmatch(traceparent) else ""
    span = tracer.begin("submit", traceparent, {"shoal.customer_id": head.customer_id, "shoal.agenda_id": agenda_id})

    def command(request_id: str) -> SubmitAgenda:
        return SubmitAgenda(agenda_id, text, request_id, cid, span.traceparent)

    error = "not accepted"
    try:
        answer = await _ask(backend, head.customer_id, agenda_id, command)
        error = ""
        return answer
    finally:
        span.end(error)


async def _ask(backend: Backend, customer_id: str, agenda_id: str, command: Callable[[str], SubmitAgenda]) -> Answer:
    partition = backend.cluster.partition_of(agenda_id)
    try:
        account = await backend.admit(customer_id)
    except BacklogFull:
        # Sending an agenda again adds nothing to the backlog, and is how a client learns that it was taken.
        if await backend.database.read(agenda_queries.named, agenda_id, [customer_id]):
            return await backend.ask(partition, command)
        raise
    account.undecided += 1
    try:
        return await backend.ask(partition, command)
    finally:
        account.undecided -= 1


async def _accepted(call: Call, answer: Answer, also_as: str = "") -> Response:
    if whole := call.backend.recent.agendas.get(answer.progress_id):
        agenda = agenda_shown(whole.accepted, whole.accepted.agenda_json)
    else:
        summary = await reread(call, answer.progress_id)
        bodies = await call.backend.database.read(agenda_queries.bodies, [summary.id])
        agenda = agenda_shown(summary.accepted, bodies.get(summary.id, "{}"))
    more: dict[str, Any] = {"warnings": answer.warnings or None}
    if also_as:
        more[also_as] = [agenda]
    if "wait" not in call.query:
        return call.reply([agenda], 201, **more)
    outcome = await await_end(call, answer.progress_id)
    if isinstance(outcome, Whole):
        return call.reply([agenda], 201, progress=whole_progress(outcome), **more)
    return await call.stream("progress", progress_parts(call, outcome), 1, 201, all=[agenda], **more)
