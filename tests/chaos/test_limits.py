"""The limits of docs/limits.md that need a running system, each tried at its value and far above it."""

import asyncio
import json
import resource
import signal
from collections import Counter
from contextlib import contextmanager

import aiohttp
import grpc
import pytest

from shoal.channel import bearer, open_channel
from shoal.domain.settings import MIB
from shoal.kafka.outbox import KafkaUnavailable, Outbox
from shoal.kafka.requests import Requests
from shoal.messages.commands import SubmitAgenda
from shoal.messages.topics import COMMANDS
from shoal.stubs import scynet_pb2 as pb
from shoal.stubs.workers_pb2_grpc import WorkersStub
from tests.e2e.workers.test_calls import hello
from tests.support.kafka import new_cluster, own_broker, read_messages
from tests.support.names import fresh
from tests.support.receiver import HANG, Receiver, envelope
from tests.support.scynet import Wire, refused
from tests.support.submitted import submit
from tests.support.waiting import eventually

pytestmark = pytest.mark.timeout(600)

REFUSAL_CPU_SECONDS = 10
ONLY = {"name": "only", "type": "residentSample"}


@contextmanager
def cheaply(shoal):
    """Processor time, which a busy machine does not stretch."""

    def used():
        return sum(sum(process.cpu_times()[:2]) for process in shoal.processes.values())

    before = used()
    yield
    assert used() - before < REFUSAL_CPU_SECONDS


def agenda(*operations, **fields):
    return json.dumps({"customerId": "acme", "operations": operations or [ONLY]} | fields, separators=(",", ":"))


def nested(depth):
    """The agenda, its list and its operation are three levels."""
    return agenda(ONLY | {"payload": "HERE"}).replace('"HERE"', "[" * (depth - 3) + "]" * (depth - 3))


def backfill(minutes):
    return json.dumps({"from": 1_700_000_040_000, "to": 1_700_000_040_000 + 60_000 * minutes})


def token(customers):
    return json.dumps({"customerIds": [f"c{number}" for number in range(customers)]})


def subscription(length):
    return json.dumps({"url": "https://receiver.example/".ljust(length, "x")})


# What a size makes: the service, path and body. Then the limit, a size far above it, and what the refusal says.
REQUESTS = {
    "request": (lambda n: ("http", "/agenda", agenda().ljust(n)), 8 * MIB, 200 * MIB, "request_bytes"),
    "nesting": (lambda n: ("http", "/agenda", nested(n)), 100, 1_000_000, "nesting"),
    "id": (lambda n: ("http", "/agenda", agenda(id="x" * n)), 1024, MIB, "1024"),
    "title": (lambda n: ("http", "/agenda", agenda(title="x" * n)), 1024, MIB, "1024"),
    "name": (lambda n: ("http", "/agenda", agenda(ONLY | {"name": "x" * n})), 256, MIB, "256"),
    "seconds": (lambda n: ("http", "/agenda", agenda(params={"timeoutSeconds": n})), 10**9, 10**18, "1000000000"),
    "entry id": (lambda n: ("http", "/customer", json.dumps({"id": "x" * n})), 512, MIB, "512"),
    "token": (lambda n: ("http", "/token", token(n)), 1000, 500_000, "1000"),
    "notification": (lambda n: ("oarfish", "/notify", envelope("j", "ERROR").ljust(n)), 2 * MIB, 200 * MIB, "2097152"),
    "job id": (lambda n: ("oarfish", "/notify", envelope("x" * n, "ERROR")), 256, MIB, "256"),
    "url": (lambda n: ("oarfish", "/subscribe/job/completed", subscription(n)), 8192, 60_000, "8192"),
}


@pytest.mark.parametrize("name", REQUESTS)
def test_a_request(capped, name):
    make, limit, far_above, saying = REQUESTS[name]

    def post(size):
        service, path, body = make(size)
        return getattr(capped, service).post(path, content=body)

    assert (reply := post(limit)).is_success, reply.text
    for size in (limit + 1, far_above):
        with cheaply(capped):
            reply = post(size)
        assert (reply.is_client_error, saying in reply.text.replace(",", "")) == (True, True), reply.text[:500]
        assert len(reply.text) < 2000


def test_operations(capped):
    def validate(count):
        operations = ({"name": f"{number:x}", "type": "a"} for number in range(count))
        return capped.http.post("/agenda/service/validate", content=agenda(*operations))

    assert validate(250_000).is_success
    assert "limits.operations" in validate(250_001).text
    items = ONLY | {"payload": {"resultPayload": [0] * 1_000_000}}
    with cheaply(capped):
        ended = capped.run(json.loads(agenda(items, ONLY | {"name": "each", "params": {"forEach": "@<only.out>"}})))
    assert "limits.operations" in ended["reason"]


def test_an_output(capped):
    assert len(submit(capped, "print", 4 * MIB).output()) == 4 * MIB - 2
    for size in (4 * MIB + 1, 200 * MIB):
        with cheaply(capped):
            assert "payload_bytes" in submit(capped, "print", size).end()["reason"]


@pytest.mark.parametrize("form", ["list", "text"])
def test_a_resolved_payload(capped, form):
    def run(copies):
        references = ["@<big.out>"] * copies
        wide = ONLY | {"payload": {"all": references if form == "list" else " ".join(references)}}
        return capped.run(json.loads(agenda({"name": "big", "type": "print", "payload": MIB - 10}, wide)))

    assert run(4)["state"] == "succeeded"
    for copies in (5, 100_000):
        with cheaply(capped):
            assert "payload_bytes" in run(copies)["reason"]


def test_a_log(capped):
    assert len(submitted_log(capped, 15_000)) == 15_000
    with cheaply(capped):
        assert len(lines := submitted_log(capped, 500_000)) < 20_000
    assert "limits.log_bytes" in lines[-1]


def submitted_log(shoal, lines):
    (submitted := submit(shoal, "chatter", lines)).succeeded()
    return submitted.log()


@pytest.mark.parametrize("lines", [4_194, 15_000])
def test_what_the_api_keeps_of_a_log(capped, lines):
    (submitted := submit(capped, "chatter", lines)).succeeded()
    kept, page = [], {"next": "", "ended": False}
    while not page["ended"]:
        page = capped.http.get(f"/progress/agenda/{submitted.id}/logs?limit=1000&cursor={page['next']}").json()
        kept += [line["text"] for line in page["all"]]
    assert 4_194 <= len(kept) < 4_300  # whole batches are kept, of 64 KiB at most
    assert ("api.log_bytes" in kept[0]) == (lines > 4_194)


def test_child_agendas(capped):
    def family(depth):
        child = {"operations": [ONLY]}
        for _ in range(depth):
            post = {"name": "post", "type": "agendaPost", "payload": {"postData": child, "wait": True}}
            child = {"operations": [post]}
        return capped.run(child | {"customerId": "acme"})

    assert family(20)["state"] == "succeeded"
    assert "20" in family(21)["reason"]


def test_a_backfill(capped):
    template = {"id": "idle", "customerId": "acme", "agenda": {"operations": [ONLY]}}
    schedule = {"id": "often", "customerId": "acme", "agendaTemplateId": "idle", "cron": "* * * * *", "paused": True}
    for kind, entry in (("agendatemplate", template), ("schedule", schedule)):
        assert (reply := capped.http.post(f"/{kind}", json=entry)).is_success, reply.text
    with cheaply(capped):
        for minutes in (1001, 50_000_000):
            assert "1000 firings" in capped.http.post("/schedule/often/backfill", content=backfill(minutes)).text
    submit(capped, "residentSample")
    assert len(capped.http.post("/schedule/often/backfill", content=backfill(1000)).json()["agendaIds"]) == 1000
    eventually(lambda: capped.http.get("/agenda?byCount=true").json()["count"] > 1000)
    pages = [capped.http.get(f"/agenda?byFields=id&limit={limit}").json() for limit in (1000, 10**9)]
    assert [len(page["all"]) for page in pages] == [1000, 1000]


def test_triggers_of_one_job(capped):
    replies = [capped.oarfish.post("/subscribe/popular/error", content=subscription(50 + n)) for n in range(300)]
    assert [reply.status_code for reply in replies] == [200] * 100 + [422] * 200


def test_a_publish(capped):
    wire = Wire(capped.connection["hatchery"], capped.token, "publisher")

    def publish(count, size, stream="stream"):
        return wire.publish(stream, *[pb.DataMessage(data=bytes(size))] * count)

    for fits, too_much, saying in [
        ((1, 4_000_000), (1, 60_000_000), "message_bytes"),
        ((4, 4_000_000), (15, 4_000_000), "16777216"),
        ((50_000, 1), (1_000_000, 1), "50000"),
        ((1, 1, "x" * 16_384), (1, 1, "x" * MIB), "16384"),
    ]:
        assert len(publish(*fits)) == fits[0]
        with cheaply(capped), refused("INVALID_ARGUMENT", saying):
            publish(*too_much)
    with cheaply(capped), refused("RESOURCE_EXHAUSTED"):
        publish(50, 4_000_000)


@pytest.mark.parametrize("kind", ["stream", "subscription", "agent", "component"])
def test_what_a_customer_may_have(capped, kind):
    wire = Wire(capped.connection["hatchery"], capped.token, f"has-{kind}s")
    address = capped.connection["hatchery"]
    add = {
        "stream": lambda: wire.publish(fresh(), "one"),
        "subscription": lambda: wire.publish("stream", "one") and wire.subscribe("stream"),
        "agent": lambda: wire.RegisterAgent(pb.AgentRegisterRequest(agent=pb.Agent(uuid=fresh(), componentType="x"))),
        "component": lambda: wire.RegisterComponent(pb.ComponentRegisterRequest(uuid=fresh(), address=address)),
    }[kind]
    for _ in range(5):
        add()
    for _ in range(50):
        with refused("RESOURCE_EXHAUSTED", f"hatchery.{kind}s_per_customer"):
            add()


@pytest.mark.parametrize(
    ("types", "length", "saying"),
    [(1000, 256, None), (1001, 9, "1000"), (100_000, 9, "1000"), (1, 257, "256"), (1, MIB, "256")],
)
async def test_a_workers_types(capped, types, length, saying):
    opening = hello(*(str(number).ljust(length, "x") for number in range(types)))
    async with open_channel(capped.connection["hatchery"]) as channel:
        call = WorkersStub(channel).Work(metadata=bearer(capped.token))
        await call.write(opening)
        if saying:
            assert (await call.code(), saying in await call.details()) == (grpc.StatusCode.INVALID_ARGUMENT, True)
        else:
            assert (await call.read()).HasField("welcome")


def test_http_calls_at_once_and_the_default_backlog(start_shoal):
    config = {"launcher": {"http_concurrency": 3}, "api": {"maximum_backlog": 1}, "webhooks": {"allow": ["127.0.0.1"]}}
    shoal = start_shoal(config, ["agenda-api", "scheduler", "pod-launcher"])
    with Receiver() as receiver:
        receiver.answers["/held"] = HANG
        calls = submit(shoal, "http", {"url": f"{receiver.url}/held", "body": "x"}, count=100)
        receiver.wait_for("/held", 3)
        assert {shoal.http.post("/agenda", content=agenda()).status_code for _ in range(100)} == {429}
        assert len(receiver.calls) == 3
        receiver.released.set()
        assert len(calls.outputs()) == len(receiver.calls) == 100


async def test_writes_that_kafka_has_not_confirmed():
    """Sixteen stay just below the limit, so one more is taken. What is refused is not held, and never arrives."""
    text = "x" * (8 * MIB - 1000)
    with own_broker() as broker, new_cluster(broker.client) as cluster:
        requests = Requests(outbox := Outbox(cluster))
        broker.signal(signal.SIGSTOP)
        try:
            for number in range(500):
                with pytest.raises(KafkaUnavailable):
                    await requests.ask(COMMANDS, 0, "", SubmitAgenda(str(number), text), timeout_seconds=0.02)
        finally:
            broker.signal(signal.SIGCONT)
        eventually(lambda: not outbox.congested)
        await outbox.confirmation(COMMANDS, 0, SubmitAgenda("after", ""))
        await outbox.close()
        assert [each.agenda_id for each in read_messages(cluster, COMMANDS)] == [*map(str, range(17)), "after"]


async def flood(shoal, count, method, path, body=None):
    headers, connector = {"Authorization": f"Bearer {shoal.token}"}, aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(shoal.connection["api"], headers=headers, connector=connector) as http:

        async def one():
            async with http.request(method, path, data=body) as reply:
                await reply.read()
                assert reply.ok or "Retry-After" in reply.headers
                return reply.status

        return Counter(await asyncio.gather(*(one() for _ in range(count))))


async def test_past_its_capacity_the_api_says_503_and_its_memory_stays_flat(capped):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    api, waits = capped.processes["agenda-api"], submit(capped, "approval")
    api.rlimit(resource.RLIMIT_NOFILE, resource.getrlimit(resource.RLIMIT_NOFILE))
    capped.stop("scheduler")  # so that every submission is held for its verdict
    try:
        sizes = []
        for _ in range(2):
            held = flood(capped, 1500, "GET", f"/progress/agenda/{waits.progress_id}?wait=5")
            large = flood(capped, 100, "POST", "/agenda", agenda(ONLY | {"payload": "x" * 3 * MIB}).encode())
            held, large = await asyncio.gather(held, large)
            assert (held.keys() - {200}, large.keys()) == ({503}, {503})
            sizes.append(api.memory_info().rss)
        assert sizes[1] < sizes[0] + 100 * MIB, sizes
    finally:
        capped.start("scheduler")
    eventually(lambda: capped.http.post("/agenda", content=agenda()).status_code == 201, 240)
