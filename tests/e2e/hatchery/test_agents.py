"""Components and agents, and the operations and schedules that join them to agendas."""

import json
import socket

from shoal.messages.topics import DEAD_LETTERS, HATCHERY
from shoal.stubs import scynet_pb2 as pb
from tests.e2e.hatchery.conftest import listed, token_for
from tests.support.kafka import read_messages
from tests.support.names import fresh
from tests.support.scynet import Wire, refused, texts
from tests.support.waiting import eventually


def reaches(system, id, state):
    return eventually(lambda: (agent := listed(system, "agent", id)) and agent["state"] == state and agent)


def test_an_egg_waits_visibly_and_then_hatches_with_its_unknown_fields(system, wire, component):
    unknown_fields = b"\x38\x07\x40\x08"
    egg = pb.Agent.FromString(unknown_fields)
    egg.MergeFrom(pb.Agent(uuid=fresh(), componentType=(type := fresh()), eggData=b"\xff", inputs=["upstream"]))
    wire.RegisterAgent(pb.AgentRegisterRequest(agent=egg))
    assert type in reaches(system, egg.uuid, "waiting")["reason"]
    host = component("other", type)
    egg.componentId = host.id
    assert host.egg(egg.uuid) == egg
    assert host.egg(egg.uuid).SerializeToString().endswith(unknown_fields)
    assert reaches(system, egg.uuid, "running")["componentId"] == host.id


def test_an_agent_can_be_read_by_type_and_its_inputs_before_they_publish(wire):
    agent = wire.hatch(type := fresh(), inputs=[upstream := fresh()])
    assert wire.Subscribe(pb.SubscriptionRequest(id=(by_type := fresh()), agentType=type)).agentId == agent
    early = wire.subscribe(upstream)
    wire.publish(upstream, "in")
    wire.publish(agent, "out")
    assert texts(wire.pull(early, 1) + wire.pull(by_type, 1)) == ["in", "out"]


def test_an_agent_that_vanishes_restarts_and_a_clean_stop_is_final(system, wire, component):
    host = component(type := fresh())
    vanishing, ending = wire.hatch(type), wire.hatch(type)
    wire.AgentStopped(pb.AgentStoppedEvent(agent=host.egg(ending), resaon="done"))
    reaches(system, vanishing, "running")
    host.agents.clear()
    host.egg(vanishing)
    assert sorted(host.starts) == sorted([vanishing, vanishing, ending])
    assert (reaches(system, vanishing, "running")["restarts"], reaches(system, ending, "stopped")["reason"]) == (
        1,
        "done",
    )


def test_a_dead_components_agent_moves_and_is_stopped_there_when_it_returns(system, wire, component):
    first = component(type := fresh())
    reaches(system, id := wire.hatch(type), "running")
    second = component(type)
    first.close()
    second.egg(id)
    first.listen()
    eventually(lambda: first.stops == [id] and listed(system, "component", first.id)["alive"])
    assert reaches(system, id, "running")["componentId"] == second.id
    # A late start by a replica that was cut off is undone, but an agent of the component's own is left alone.
    first.agents |= {"its own": pb.Agent(uuid="its own"), id: second.egg(id)}
    eventually(lambda: list(first.agents) == ["its own"])


def test_unregistering_stops_and_deletes_the_agents(system, wire, component):
    host = component(type := fresh())
    host.egg(id := wire.hatch(type))
    wire.UnregisterComponent(pb.ComponentUnregisterRequest(uuid=host.id))
    eventually(lambda: host.stops == [id])
    assert (listed(system, "agent", id), listed(system, "component", host.id)) == (None, None)


def agenda(customer, type, payload, **params):
    return {"customerId": customer, "operations": [{"name": "it", "type": type, "payload": payload, "params": params}]}


def submit(system, body):
    return system.http.post("/agenda", json=body).json()["all"][0]["id"]


def outcome(system, id):
    progress = system.http.get(f"/progress/agenda/{id}?wait=60").json()["all"][0]
    return progress["processingStateMessage"], progress["operationProgress"][0]


def test_stream_publish_writes_its_payload_with_named_secrets(system, wire):
    customer, stream = fresh("customer"), fresh()
    (folder := system.data / "secrets" / customer).mkdir(parents=True)
    (folder / "pin").write_text("correct-horse")
    payload = {"stream": stream, "key": 5, "partitionKey": "k", "data": {"pin": "@<secret.pin>"}}
    message, operation = outcome(system, submit(system, agenda(customer, "streamPublish", payload)))
    (published,) = wire.pull(wire.subscribe(stream), 1)
    assert (json.loads(published.data), published.key, published.partitionKey) == ({"pin": "correct-horse"}, 5, "k")
    assert (message, json.loads(operation["resultPayload"])) == (
        "succeeded",
        {"stream": stream, "index": published.index},
    )


def test_a_bad_payload_fails_at_once_and_says_why(system):
    message, operation = outcome(system, submit(system, agenda("c", "streamPublish", {"data": 1})))
    assert (message, operation["attemptCount"]) == ("failed", 1)
    assert "stream" in json.dumps(operation["diagnosticEvents"])


def test_an_agent_operation_is_retried_after_a_crash_and_ends_with_its_agent(system, wire, component):
    host, id = component(type := fresh()), fresh()
    payload = {"componentType": type, "uuid": id, "eggData": {"password": "hunter2-secret"}}
    submitted = submit(system, agenda(fresh("customer"), "agent", payload, retryDelaySeconds=0))
    assert json.loads(host.egg(id).eggData) == {"password": "hunter2-secret"}
    wire.AgentStopped(pb.AgentStoppedEvent(agent=host.agents.pop(id), resaon="bad hunter2-secret", code=3))
    wire.AgentStopped(pb.AgentStoppedEvent(agent=host.egg(id), resaon="all done"))
    message, operation = outcome(system, submitted)
    assert (message, json.loads(operation["resultPayload"])) == ("succeeded", {"uuid": id, "reason": "all done"})
    assert "(code 3)" in (told := repr(read_messages(system.cluster, HATCHERY.events)))
    assert "hunter2" not in told


def test_cancelling_an_agenda_stops_its_agent(system, component):
    host, id = component(type := fresh()), fresh()
    submitted = submit(system, agenda("c", "agent", {"componentType": type, "uuid": id}))
    host.egg(id)
    system.http.post(f"/agenda/{submitted}/cancel").raise_for_status()
    eventually(lambda: host.stops == [id])


def test_a_schedule_makes_one_agenda_for_each_message_through_a_crash(system):
    customer, template, schedule = fresh("customer"), fresh(), fresh()
    wire, other = (Wire(system.connection["hatchery"], system.token, each) for each in (customer, "another"))
    body = agenda(customer, "streamPublish", {"stream": "out", "data": "@<pop.payload::/n>"})
    system.http.post(
        "/agendatemplate", json={"id": template, "customerId": customer, "agenda": body}
    ).raise_for_status()
    entry = {"id": schedule, "customerId": customer, "agendaTemplateId": template, "stream": "in"}
    system.http.post("/schedule", json=entry).raise_for_status()

    def agendas():
        return system.http.get("/agenda", params={"customerId": customer, "limit": 200}).json()["all"]

    other.publish("in", '{"n": "not ours"}')
    wire.publish("in", "not JSON", *(json.dumps({"n": n}) for n in range(20)), spread=True)
    eventually(agendas)
    system.restart("hatchery")
    wire.Seek(pb.SeekRequest(id=f"schedule:{schedule}", key=0))  # as if no acknowledgement had been saved
    wire.publish("in", '\ufeff{"n": 20}')
    eventually(lambda: len(agendas()) >= 21)
    assert sorted(each["operations"][0]["payload"]["data"] for each in agendas()) == list(range(21))
    eventually(
        lambda: any(
            schedule in letter.reason and "not JSON" in letter.reason
            for letter in read_messages(system.cluster, DEAD_LETTERS)
        )
    )
    system.http.delete(f"/schedule/{schedule}").raise_for_status()
    eventually(lambda: not listed(system, "subscription", f"schedule:{schedule}"))


def test_customers_with_the_same_ids_share_nothing(system, wire, component):
    (ann, _), (bob, _) = (token_for(system, fresh(name)) for name in ("ann", "bob"))
    stream, id, type = fresh(), fresh(), fresh()
    host = component(type, wire=ann)
    ann.publish(stream, "ann's")
    ann.subscribe(stream, id)
    with refused("NOT_FOUND"):
        bob.subscribe(stream)
    with refused("NOT_FOUND"):
        bob.drain(id)
    with refused("NOT_FOUND"):
        bob.UnregisterComponent(pb.ComponentUnregisterRequest(uuid=host.id))
    bob.publish(stream, "bob's")
    assert (texts(bob.drain(bob.subscribe(stream, id))), texts(ann.drain(id))) == (["bob's"], ["ann's"])
    bobs = bob.hatch(type)
    host.egg(anns := ann.hatch(type))
    assert (host.starts, listed(system, "agent", bobs)["state"]) == ([anns], "waiting")
    with refused("INVALID_ARGUMENT", "shoal-customer"):
        wire.publish(stream, "whose?")


def test_revoking_a_token_ends_its_open_calls_and_its_components(system, component):
    wire, token_id = token_for(system, fresh())
    host, id = component(fresh(), wire=wire), wire.filled("before")
    call = wire.StreamingPull(pb.StreamingPullRequest(id=id))
    next(call)
    system.http.delete(f"/token/{token_id}").raise_for_status()
    with refused("UNAUTHENTICATED", "revoked"):
        next(call)
    eventually(lambda: "revoked" in listed(system, "component", host.id)["reason"])


def test_a_customer_cannot_have_a_private_address_called(system):
    wire, _ = token_for(system, fresh())
    with socket.create_server(("127.0.0.2", 0)) as private, refused("PERMISSION_DENIED", "[webhooks] allow"):
        wire.RegisterComponent(pb.ComponentRegisterRequest(uuid="c", address=f"127.0.0.2:{private.getsockname()[1]}"))
