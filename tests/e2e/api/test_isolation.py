"""Every route and method of the three public services, called by those who should get nothing from it.

An owner has one of everything, all under one id. An intruder, a customer in good standing, must get the same answer
about that id as about one that nobody uses, see nothing of the owner's, and leave it all as it was.
"""

import json
from types import SimpleNamespace

import grpc
import pytest
from google.protobuf import descriptor_pool, json_format, message_factory
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from shoal.stubs import scynet_pb2, streams_pb2, workers_pb2  # noqa: F401 (they fill the descriptor pool)
from tests.e2e.api.calls import APPROVAL, agenda, items, one
from tests.support.names import fresh
from tests.support.receiver import Receiver, envelope
from tests.support.waiting import eventually

# In a row, OWNER and SELF are customers, NAME is the shared id, and so on: see `names` in the `owner` fixture.
MINE, THEIRS = agenda("SELF", id="NAME"), agenda("OWNER", id="NAME")
ENTRY = {"id": "NAME", "customerId": "SELF", "title": "mine"}

API = {
    "POST /agenda": [("", THEIRS, 403), ("", MINE, 201)],
    "GET /agenda": [("", None, 200), ("?byId=NAME", None, 200), ("?byCustomerId=OWNER&byCount=true", None, 200)],
    "DELETE /agenda": [("?id=NAME", None, 404), ("?id=PROGRESS&customerId=OWNER", None, 404)],
    "GET /agenda/{id}": [("NAME", None, 404), ("PROGRESS", None, 404), ("NAME?customerId=OWNER", None, 404)],
    "DELETE /agenda/{id}": [("NAME", None, 404), ("PROGRESS", None, 404)],
    "GET /agenda/{id}/graph": [("PROGRESS", None, 404)],
    **{
        f"POST /agenda/{{id}}/{verb}": [("NAME", None, 404), ("PROGRESS", None, 404)]
        for verb in ("cancel", "pause", "resume", "rerun", "approve", "reject")
    },
    "POST /agenda/service/run": [("", {"agendaTemplateId": "NAME", "payload": "{}"}, 404)],
    "POST /agenda/service/rerun": [("", {"agendaId": "PROGRESS"}, 404)],
    "POST /agenda/service/validate": [("", THEIRS, 200)],
    "GET /progress/agenda": [("?byLinkId=NAME", None, 200), ("?search=NAME", None, 200), ("?id=PROGRESS", None, 404)],
    "GET /progress/agenda/{id}": [("NAME", None, 404), ("PROGRESS?wait=30", None, 404)],
    "GET /progress/agenda/{id}/operations": [("PROGRESS", None, 404)],
    "GET /progress/agenda/{id}/logs": [("PROGRESS", None, 404)],
    "POST /progress/agenda/service": [("", {"linkId": "NAME"}, 200)],
    "GET /progress/operation": [("?byAgendaProgressId=PROGRESS", None, 404), ("?id=PROGRESS-ask", None, 404)],
    "GET /progress/operation/{id}": [("PROGRESS-ask", None, 404)],
    "GET /approvals": [("", None, 200), ("?customerId=OWNER", None, 200)],
    **{
        route.replace("KIND", kind): rows
        for kind in ("customer", "resourcepool", "insight", "agendatemplate", "schedule")
        for name in ["OWNER" if kind == "customer" else "NAME"]
        for route, rows in {
            "GET /KIND": [("", None, 200), (f"?byid={name}&bycount=true", None, 200)],
            "GET /KIND/{id}": [(name, None, 404)],
            "PUT /KIND": [("", ENTRY | {"id": name}, 404)],
            "PUT /KIND/{id}": [(name, {"title": "mine"}, 404)],
            "DELETE /KIND": [(f"?id={name}", None, 404)],
            "DELETE /KIND/{id}": [(name, None, 404)],
        }.items()
    },
    "POST /customer": [("", ENTRY | {"id": "OWNER"}, 403)],
    "POST /resourcepool": [("", ENTRY, 403)],
    "POST /insight": [("", ENTRY, 403)],
    "POST /agendatemplate": [("", ENTRY | {"customerId": "OWNER"}, 403), ("", ENTRY | {"agenda": MINE}, 201)],
    "POST /schedule": [("", ENTRY | {"agendaTemplateId": "NAME", "cron": "0 0 1 1 *"}, 422)],
    "POST /schedule/{id}/backfill": [("NAME", {"from": 1000, "to": 2000}, 404)],
    "GET /limit": [("", None, 200)],
    "GET /limit/{id}": [("encode-NAME", None, 404)],
    **{
        route: [("NAME" if "{id}" in route else "", {}, 403)]
        for route in (
            *("POST /limit", "PUT /limit", "PUT /limit/{id}", "DELETE /limit", "DELETE /limit/{id}"),
            *("POST /token", "GET /token", "GET /token/{id}", "DELETE /token/{id}"),
            *("GET /status", "GET /metrics", "GET /deadletters", "POST /deadletters/{id}/replay"),
        )
    },
    "GET /overview": [("", None, 200), ("?search=NAME", None, 200)],
    "GET /whoami": [("", None, 200)],
    "GET /queues": [("", None, 200), ("?customerId=OWNER", None, 200)],
    "GET /usage": [("", None, 200), ("?customerId=OWNER", None, 200)],
    "GET /deliveries": [("", None, 200), ("?subjectId=NAME", None, 200)],
    "GET /deliveries/{id}": [("DELIVERY", None, 404)],
    "POST /deliveries/{id}/replay": [("DELIVERY", None, 404)],
    "POST /deliveries/replay": [("?customerId=OWNER", {"since": 0}, 200)],
    **{
        f"GET /hatchery/{kind}": [("", None, 200), ("?id=NAME&customerId=OWNER", None, 200)]
        for kind in ("components", "agents", "streams", "subscriptions")
    },
}
OARFISH = {
    "POST /notify": [("?customerId=OWNER", "NOTICE", 403), ("", "NOTICE", 200)],
    "POST /subscribe/{jobId}/{status}": [
        ("NAME/COMPLETED?customerId=OWNER", {"url": "HOOK/intruder"}, 403),
        ("NAME/COMPLETED", {"url": "HOOK/intruder"}, 200),
    ],
    "GET /status/{jobId}": [("NAME", None, 404), ("NAME?customerId=OWNER", None, 403)],
    "GET /triggers": [("", None, 200), ("?customerId=OWNER", None, 403)],
    "GET /metrics": [("", None, 403)],
    "GET /secret": [("?customerId=OWNER", None, 403)],
}
EGG = {"uuid": "NAME", "componentType": "nobody"}
GRPC = {
    "Scynet.Hatchery/RegisterComponent": ({"uuid": "NAME", "address": "COMPONENT", "runnerType": ["other"]}, "OK"),
    "Scynet.Hatchery/RegisterAgent": ({"agent": EGG}, "OK"),
    "Scynet.Hatchery/UnregisterComponent": ({"uuid": "NAME"}, "NOT_FOUND"),
    "Scynet.Hatchery/AgentStopped": ({"agent": EGG}, "NOT_FOUND"),
    "Scynet.Publisher/Publish": ({"agentId": "NAME", "message": [{"data": "bWluZQ=="}]}, "OK"),
    "Scynet.Subscriber/Subscribe": ({"id": "mine", "agetnId": "NAME"}, "NOT_FOUND"),
    "Scynet.Subscriber/Unsubscribe": ({"id": "NAME"}, "NOT_FOUND"),
    "Scynet.Subscriber/Acknowledge": ({"id": "NAME", "acknowledgeMessage": "INDEX"}, "NOT_FOUND"),
    "Scynet.Subscriber/StreamingPull": ({"id": "NAME"}, "NOT_FOUND"),
    "Scynet.Subscriber/Seek": ({"id": "NAME", "key": 99}, "NOT_FOUND"),
    "Scynet.Subscriber/Pull": ({"id": "NAME", "returnImmediately": True}, "NOT_FOUND"),
    "shoal.streams.v1.Streams/Subscribe": ({"subscription": {"id": "mine", "agetnId": "NAME"}}, "NOT_FOUND"),
    "shoal.streams.v1.Streams/Receive": ({"id": "NAME", "returnImmediately": True}, "NOT_FOUND"),
    "shoal.streams.v1.Streams/Settle": ({"id": "NAME", "acknowledge": ["INDEX"]}, "NOT_FOUND"),
    "shoal.streams.v1.Streams/DeleteStream": ({"uuid": "NAME"}, "NOT_FOUND"),
    "shoal.streams.v1.Streams/DeleteAgent": ({"uuid": "NAME"}, "NOT_FOUND"),
    "shoal.workers.Workers/Work": ({"hello": {"types": [{"type": "NAME"}]}, "window": 1}, "PERMISSION_DENIED"),
}
OPEN_TO_ALL = {"grpc.health.v1.Health", "grpc.reflection.v1alpha.ServerReflection"}
READS = {"POST /agenda/service/validate", "POST /progress/agenda/service"}
ROWS = [
    pytest.param(service, route, *row, id=f"{service} {route} {row[0]} {row[2]}")
    for service, table in (("api", API), ("oarfish", OARFISH))
    for route, rows in table.items()
    for row in rows
]


def filled(text, names):
    for placeholder, name in names.items():
        text = text.replace(placeholder, name)
    return text


def blanked(text, names):
    for placeholder, name in names.items():
        text = text.replace(name, placeholder)
    return text


def call_grpc(channel, method, fields, names, token, **metadata):
    """The status, and the first reply or the error's text."""
    described = descriptor_pool.Default().FindMethodByName(method.replace("/", "."))
    request_type, reply_type = map(message_factory.GetMessageClass, (described.input_type, described.output_type))
    request = json_format.Parse(filled(json.dumps(fields), names), request_type())
    metadata |= {"authorization": f"Bearer {token}"} if token else {}
    stub = channel.stream_stream(f"/{method}", request_type.SerializeToString, reply_type.FromString)
    try:
        return "OK", next(stub(iter([request]), timeout=60, metadata=tuple(metadata.items())))
    except grpc.RpcError as error:
        return error.code().name, error.details()


@pytest.fixture(scope="module")
def channel(shoal):
    with grpc.insecure_channel(shoal.connection["hatchery"], [("grpc.enable_http_proxy", 0)]) as opened:
        yield opened


@pytest.fixture(scope="module")
def owner(shoal, channel):
    """A customer with one of everything. It must all be as it was when the tests have run."""
    customer, name, private = fresh("owner"), fresh("name"), fresh("private")
    token = shoal.new_token(customer)["token"]
    http, oarfish = shoal.client(token), shoal.client(token, shoal.connection["oarfish"])
    entry = {"id": name, "customerId": customer, "title": private}
    with Receiver() as receiver:
        one(shoal.http.post("/resourcepool", json=entry))
        one(shoal.http.post("/customer", json=entry | {"id": customer, "resourcePoolId": name}))
        insight = {"resourcePoolId": name, "mappers": {"operationName": ["ask"]}, "maximumRunning": 5}
        one(shoal.http.post("/insight", json=entry | insight))
        one(http.post("/agendatemplate", json=entry | {"agenda": agenda(customer, APPROVAL)}))
        one(http.post("/schedule", json=entry | {"agendaTemplateId": name, "cron": "0 0 1 1 *", "paused": True}))
        log = {"name": "log", "type": "logMessages", "payload": {"logMessages": [private]}}
        body = agenda(customer, APPROVAL, log, {"name": "work", "type": "echo"}, id=name, linkId=name, title=private)
        progress_id = one(http.post("/agenda", json=body))["progressId"]
        for job_id in (name, private):
            oarfish.post(f"/subscribe/{job_id}/COMPLETED", json={"url": f"{receiver.url}/{private}"}).raise_for_status()
        oarfish.post("/notify", content=envelope(name, "COMPLETED")).raise_for_status()
        (delivery,) = eventually(lambda: items(http.get("/deliveries?state=delivered")))
        eventually(lambda: items(http.get("/usage")))

        fixed = {"HOOK": receiver.url, "COMPONENT": f"127.0.0.1:{receiver.server_port}"}
        names = fixed | {"NAME": name, "OWNER": customer, "PROGRESS": progress_id, "DELIVERY": delivery["id"]}
        for method in ("Scynet.Hatchery/RegisterComponent", "Scynet.Hatchery/RegisterAgent"):
            assert call_grpc(channel, method, GRPC[method][0], names, token)[0] == "OK"
        published = {"agentId": name, "message": [{"data": "b3du"}]}
        names["INDEX"] = call_grpc(channel, "Scynet.Publisher/Publish", published, {}, token)[1].index[0]
        assert call_grpc(channel, "Scynet.Subscriber/Subscribe", {"id": name, "agetnId": name}, {}, token)[0] == "OK"

        def belongings():
            paths = ["/agenda", "/progress/agenda?operations=true", f"/progress/agenda/{name}/logs", "/approvals"]
            paths += ["/customer", "/resourcepool", "/insight", "/agendatemplate", "/schedule", "/deliveries", "/usage"]
            paths += [f"/hatchery/{kind}?byFields=id" for kind in ("components", "agents", "streams", "subscriptions")]
            found = [items(http.get(path)) for path in paths]
            assert all(found)
            return found, oarfish.get("/triggers").json(), oarfish.get(f"/status/{name}").text

        before = belongings()
        yield SimpleNamespace(names=names, secrets=(customer, private, name, progress_id))
        assert belongings() == before
        assert receiver.calls_to("/intruder") == []
        pulled = call_grpc(channel, "Scynet.Subscriber/Pull", {"id": name}, {}, token)[1]
        assert [message.data for message in pulled.messages] == [b"own"]
        call_grpc(channel, "Scynet.Hatchery/UnregisterComponent", {"uuid": name}, {}, token)


@pytest.fixture(scope="module")
def nobody(owner):
    """Names like the owner's, of things that do not exist."""
    return owner.names | {placeholder: fresh("none") for placeholder in ("NAME", "OWNER", "PROGRESS", "DELIVERY")}


@pytest.fixture(scope="module")
def bad_tokens(shoal, owner):
    """All for the owner's own customer, or for none."""
    revoked = shoal.new_token(owner.names["OWNER"], operationTypes=["*"])
    read_only = shoal.new_token(owner.names["OWNER"], operationTypes=["*"], readOnly=True)["token"]
    oarfish = shoal.client(revoked["token"], shoal.connection["oarfish"])
    assert oarfish.get("/triggers").is_success
    one(shoal.http.delete(f"/token/{revoked['id']}"))
    eventually(lambda: oarfish.get("/triggers").status_code == 401)
    return SimpleNamespace(strangers=("", "made-up", revoked["token"]), read_only=read_only)


@pytest.fixture(scope="module")
def anonymous(shoal):
    return {service: shoal.client("", shoal.connection[service]) for service in ("api", "oarfish")}


@pytest.fixture
def intruder(shoal):
    customer = fresh("intruder")
    return SimpleNamespace(customer=customer, token=shoal.new_token(customer)["token"])


def test_the_tables_have_every_route_and_method(anonymous, channel):
    for service, table in (("api", API), ("oarfish", OARFISH)):
        paths = anonymous[service].get("/openapi.json").json()["paths"]
        assert {f"{method.upper()} {path}" for path, methods in paths.items() for method in methods} == set(table)
    served = ProtoReflectionDescriptorDatabase(channel)
    services = map(descriptor_pool.DescriptorPool(served).FindServiceByName, set(served.get_services()) - OPEN_TO_ALL)
    assert {f"{service.full_name}/{method.name}" for service in services for method in service.methods} == set(GRPC)


@pytest.mark.parametrize(("service", "route", "tail", "body", "status"), ROWS)
def test_http(anonymous, owner, nobody, bad_tokens, intruder, service, route, tail, body, status):
    method, path = route.split()
    head, _, rest = path.partition("{")
    where, mark, query = tail.partition("?")
    url = f"{head}{where}{rest.rpartition('}')[2]}{mark}{query}"
    content = envelope("NAME", "ERROR") if body == "NOTICE" else "" if body is None else json.dumps(body)

    def call(token, names):
        names = names | {"SELF": intruder.customer}
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return anonymous[service].request(method, filled(url, names), content=filled(content, names), headers=headers)

    assert [call(token, owner.names).status_code for token in bad_tokens.strangers] == [401] * 3
    if method != "GET" and route not in READS:
        assert call(bad_tokens.read_only, owner.names).status_code == 403

    real, absent = call(intruder.token, owner.names), call(intruder.token, nobody)
    assert (real.status_code, absent.status_code) == (status, status), real.text
    asked = filled(url + content, owner.names)
    assert not [secret for secret in owner.secrets if secret in real.text and secret not in asked]
    if status != 201:  # which holds new times and ids
        assert blanked(real.text, owner.names) == blanked(absent.text, nobody)


@pytest.mark.parametrize("method", GRPC)
def test_grpc(channel, owner, nobody, bad_tokens, intruder, method):
    fields, status = GRPC[method]

    def call(token, names=owner.names, **metadata):
        return call_grpc(channel, method, fields, names, token, **metadata)

    eventually(
        lambda: call_grpc(channel, "Scynet.Subscriber/Pull", {}, {}, bad_tokens.strangers[2])[0] == "UNAUTHENTICATED"
    )
    assert [call(token)[0] for token in bad_tokens.strangers] == ["UNAUTHENTICATED"] * 3
    assert call(bad_tokens.read_only)[0] == "PERMISSION_DENIED"
    assert call(intruder.token, **{"shoal-customer": owner.names["OWNER"]})[0] == "PERMISSION_DENIED"

    real, absent = call(intruder.token), call(intruder.token, nobody)
    assert (real[0], absent[0]) == (status, status), real
    if status != "OK":
        assert blanked(real[1], owner.names) == blanked(absent[1], nobody)
    elif method.endswith("RegisterComponent"):
        for names in (owner.names, nobody):
            call_grpc(channel, "Scynet.Hatchery/UnregisterComponent", {"uuid": "NAME"}, names, intruder.token)
