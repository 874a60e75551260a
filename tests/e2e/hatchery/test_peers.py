"""A hatchery that trusts its network, and its peer behind TLS."""

import asyncio

import pytest

from shoal import Hatchery, NotConnected
from shoal.stubs import scynet_pb2 as pb
from tests.support.names import fresh
from tests.support.receiver import write_certificate
from tests.support.scynet import Wire, refused, texts


@pytest.fixture(scope="module")
def far(start_module_shoal, tmp_path_factory):
    pem = write_certificate(tmp_path_factory.mktemp("tls") / "peer.pem").read_text()
    settings = {"certificate_file": "peer.pem", "key_file": "peer.pem", "acknowledge_seconds": 600}
    return start_module_shoal({"hatchery": settings}, ["hatchery"], {"peer.pem": pem})


@pytest.fixture(scope="module")
def near(start_module_shoal, far):
    peer = {"address": far.connection["hatchery"], "token": far.token, "ca_file": str(far.folder / "peer.pem")}
    settings = {"peers": {"far": peer}, "trusted_networks": ["127.0.0.0/8"], "acknowledge_seconds": 600}
    return start_module_shoal({"hatchery": settings}, ["hatchery"])


def at(far, work, **options):
    async def run():
        async with Hatchery(data=far.data, **{"ca_file": far.folder / "peer.pem"} | options) as hatchery:
            return await work(hatchery)

    return asyncio.run(run())


def test_a_peers_stream_is_relayed_in_order_and_resumes_after_either_restarts(near, far):
    wire, agent, type = Wire(near.connection["hatchery"], token=""), fresh(), fresh()
    at(far, lambda hatchery: hatchery.hatch(agent, type))
    assert wire.Subscribe(pb.SubscriptionRequest(id="s", agentType=type, strongOrdering=True)).agentId == agent
    seen = {}
    for restarted, letters in [(None, "abc"), (far, "def"), (near, "ghi")]:
        if restarted:
            restarted.restart("hatchery")
        for letter in letters:
            at(far, lambda hatchery, letter=letter: hatchery.publish(agent, letter, partition_key=letter))
        while letters[-1] not in seen:
            wire.ack("s", *(messages := wire.pull("s", 1)))
            seen |= dict.fromkeys(texts(messages))
    assert "".join(seen) == "abcdefghi"


def test_a_peers_agent_counts_for_more_than_a_mention_in_inputs(near, far):
    wire, stream = Wire(near.connection["hatchery"], near.token), fresh()
    at(far, lambda hatchery: hatchery.publish(stream, "from afar"))
    wire.hatch("reader", inputs=[stream, nowhere := fresh()])
    assert texts(wire.pull(wire.subscribe(stream), 1)) == ["from afar"]
    assert wire.drain(wire.subscribe(nowhere)) == []
    with refused("NOT_FOUND"):
        wire.subscribe("nobody")
    with refused("NOT_FOUND"):
        Wire(near.connection["hatchery"], near.token, "another").subscribe(stream)


def test_trust_covers_neither_a_wrong_token_nor_another_customer(near):
    with refused("UNAUTHENTICATED"):
        Wire(near.connection["hatchery"], "wrong").publish("x", "x")
    with refused("PERMISSION_DENIED"):
        Wire(near.connection["hatchery"], "", "another").publish("x", "x")


def test_a_tls_port_takes_no_plain_call(far):
    with pytest.raises(NotConnected):
        at(far, lambda hatchery: hatchery.publish("x", "x"), ca_file="", patience_seconds=0)
