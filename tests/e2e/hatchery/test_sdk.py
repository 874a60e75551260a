"""The Python helpers, the commands, and what the manual shows."""

import asyncio
import re
import shlex
import sys

import pytest

from shoal import Component, Hatchery, HatcheryError
from shoal.stubs.scynet_pb2 import PullRequest
from shoal.stubs.streams_pb2 import Settlement
from tests.e2e.hatchery.conftest import listed
from tests.support.names import fresh
from tests.support.processes import Process
from tests.support.scynet import refused, texts
from tests.support.tools import ROOT
from tests.support.waiting import eventually, eventually_async

EXAMPLE = ROOT / "examples/agents/component.py"


def shown_in_the_manual(language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / "docs/streams.md").read_text(), re.DOTALL)[1]


@pytest.fixture
async def hatchery(system):
    async with Hatchery(data=system.data) as connected:
        yield connected


def test_the_manuals_chained_agents(system, tmp_path):
    assert EXAMPLE.read_text().endswith(shown_in_the_manual("python"))
    component = Process([sys.executable, EXAMPLE], tmp_path / "component.log", system.cli_environment).start()
    try:
        for command, output in re.findall(r"\$ shoal (.*)\n([^$]*)", shown_in_the_manual("console")):
            assert system.cli(*shlex.split(command)).stdout == output
        eventually(lambda: listed(system, "agent", "numbers")["state"] == "stopped")
        eventually(lambda: listed(system, "stream", "numbers")["published"] == 3)
        eventually(lambda: listed(system, "subscription", "7:squares/numbers")["lag"] == 0)
        assert re.search(r"squares +default +squarer +running .* arithmetic", system.cli("agents").stdout)
        assert re.search(r"numbers +default +3 ", system.cli("streams").stdout)
        assert re.search(r"squares/numbers +default +numbers +0 ", system.cli("streams", "lag", "numbers").stdout)
    finally:
        assert component.stop() == 0, component.logs()


def test_a_command_says_what_is_wrong_in_one_line(system):
    failed = system.cli("streams", "tail", "nobody")
    assert (failed.returncode, failed.stderr) == (1, 'error: there is no agent "nobody"\n')


async def test_an_agent_that_raises_goes_on_from_its_place(system):
    component, type, handled = Component(fresh(), data=system.data), fresh(), []

    @component.agent(type)
    async def fragile(agent):
        async with agent.subscribe(agent.inputs[0], ordered=True) as messages:
            async for message in messages:
                handled.append(message.data)
                if handled == [b"a", b"b"]:
                    raise ValueError("a hiccup")
                message.ack()
                if message.data == b"c":
                    return

    serving = asyncio.create_task(component.serve())
    async with Hatchery(data=system.data, customer_id=(customer := fresh("żółw"))) as hatchery:
        await hatchery.publish_many(stream := fresh(), "abc")
        await hatchery.hatch(id := fresh(), type, inputs=[stream])
        await eventually_async(lambda: listed(system, "agent", id)["state"] == "stopped", every=0.1)
    serving.cancel()
    await asyncio.wait([serving])
    agent = listed(system, "agent", id)
    assert (b"".join(handled), agent["restarts"], agent["customerId"]) == (b"abbc", 1, customer)


async def test_a_nack_keeps_the_order_until_the_message_is_dead_lettered(hatchery, wire):
    await hatchery.publish_many(stream := fresh(), "ab!cd")
    seen, options = "", {"ordered": True, "dead_letter_stream": f"{stream}.dead", "maximum_deliveries": 3}
    async with hatchery.subscribe(fresh(), stream, **options) as messages:
        async for message in messages:
            seen += message.data.decode()
            message.nack() if message.data == b"!" else message.ack()
            if message.data == b"d":
                break
    assert (seen, texts(wire.pull(wire.subscribe(f"{stream}.dead"), 1))) == ("ab!!!cd", ["!"])


async def test_leaving_gives_back_what_was_not_handled(hatchery, wire):
    await hatchery.publish_many(stream := fresh(), "abc")
    async with hatchery.subscribe(id := fresh(), stream) as messages:
        (await anext(messages)).ack()
    assert texts(wire.pull(id, 2)) == ["b", "c"]


def test_a_reader_that_has_left_takes_nothing_back_through_a_call_that_is_still_open(wire):
    id, named = wire.filled("a", "b"), [*wire.options["metadata"], ("shoal-reader", "leaver")]
    receiving = wire.Receive(PullRequest(id=id), metadata=named)
    assert next(receiving).messages
    wire.Settle(Settlement(id=id, leave=True), metadata=named)
    assert texts(wire.pull(id, 2)) == ["a", "b"]
    receiving.cancel()


def test_only_a_reader_with_a_name_can_leave(wire):
    with refused("INVALID_ARGUMENT", "shoal-reader"):
        wire.Settle(Settlement(id=wire.filled("a"), leave=True))


async def test_a_reader_learns_that_its_subscription_is_gone(hatchery):
    await hatchery.publish(stream := fresh(), "before")
    with pytest.raises(HatcheryError, match="no subscription"):
        async with hatchery.subscribe(id := fresh(), stream, from_now=True) as messages:
            await hatchery.unsubscribe(id)
            await anext(messages)
