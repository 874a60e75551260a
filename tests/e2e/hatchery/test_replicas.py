"""Two replicas, and their deaths."""

import asyncio
import random
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from shoal import Hatchery
from shoal.stubs import scynet_pb2 as pb
from shoal.stubs.streams_pb2 import Settlement
from tests.support.names import fresh
from tests.support.scynet import OldComponent, Wire, refused, texts
from tests.support.waiting import eventually

POLL_INTERVAL_SECONDS = 6
CONFIG = f"""
[kafka]
partitions = 2
session_timeout_seconds = {POLL_INTERVAL_SECONDS}
client."session.timeout.ms" = {POLL_INTERVAL_SECONDS * 1000}
client."max.poll.interval.ms" = {POLL_INTERVAL_SECONDS * 1000}
[hatchery]
acknowledge_seconds = 600
reconcile_seconds = 0.1
"""


@pytest.fixture(scope="module")
def pair(start_module_shoal):
    return start_module_shoal(CONFIG, {"hatchery": 2})


@pytest.fixture(scope="module")
def wires(pair):
    return [Wire(pair.replica("hatchery", number).address, pair.token) for number in range(2)]


def test_each_call_may_reach_either_replica(wires):
    """Whichever owns the stream, every call is made once on the owner and once on the other."""
    stream, numbers = fresh(), [str(number) for number in range(10)]
    indexes = wires[0].publish(stream, *numbers[:5], spread=True) + wires[1].publish(stream, *numbers[5:], spread=True)
    for one, other in (wires, wires[::-1]):
        id = one.subscribe(stream, strongOrdering=True)
        first = other.pull(id, 2) + one.pull(id, 2)
        one.ack(id, *first[:2])
        other.settle(id, nack=first[2:])
        assert (texts(first), texts(other.drain(id))) == (numbers[:4], numbers[2:])
        other.Seek(pb.SeekRequest(id=id, index=indexes[8]))
        call = one.StreamingPull(pb.StreamingPullRequest(id=id))
        assert texts([next(call).message, next(call).message]) == numbers[8:]
        with refused("INVALID_ARGUMENT", "acknowledgeMessage"):
            one.ack(id, pb.DataMessage(index="999"))
        other.Unsubscribe(pb.UnsubscribeRequest(id=id))
        with refused("NOT_FOUND"):
            next(call)


async def test_a_message_handled_for_longer_than_the_poll_interval_completes_once(pair, wires):
    wires[0].publish(stream := fresh(), "slow")
    id, handled, finished = fresh(), [], asyncio.Event()

    async def read(number):
        async with (
            Hatchery(pair.replica("hatchery", number).address, pair.token) as hatchery,
            hatchery.subscribe(id, stream, acknowledge_seconds=4) as messages,
        ):
            async for message in messages:
                handled.append(message.data)
                await asyncio.sleep(POLL_INTERVAL_SECONDS + 1)  # the handling itself
                message.ack()
                await messages.flush()
                finished.set()

    readers = [asyncio.create_task(read(number)) for number in range(2)]
    await asyncio.wait_for(finished.wait(), 90)
    for reader in readers:
        reader.cancel()
    await asyncio.wait(readers)
    assert (handled, wires[1].drain(id)) == ([b"slow"], [])


def test_kill_9_amid_acknowledgements_out_of_order_loses_nothing(pair, wires):
    numbers = [str(number) for number in range(3000)]
    id = wires[0].filled(*numbers, spread=True, bufferSize=3000)
    host = OldComponent(wires[0], type := fresh())
    host.egg(agent := wires[1].hatch(type))
    messages, answered, tried = wires[1].pull(id, 3000), set(), set()
    random.Random(4).shuffle(messages)
    wires[0].settle(id, acknowledge=messages[:500])
    answered.update(texts(messages[:500]))

    def acknowledge(number):
        for message in messages[500 + number : 2500 : 8]:
            tried.add(message.data.decode())
            request = pb.AcknowledgeRequest(id=id, acknowledgeMessage=message.index, partition=message.partition)
            try:
                wires[number % 2].Acknowledge(request, wait_for_ready=False)
            except grpc.RpcError:
                return
            answered.add(message.data.decode())

    with ThreadPoolExecutor(8) as pool:
        work = pool.map(acknowledge, range(8))
        eventually(lambda: len(answered) > 600, every=0.001)
        for number in range(2):
            pair.kill("hatchery", number)
        list(work)
    pair.start_all()
    again = wires[1].drain(id)
    assert len(again) == len(set(texts(again)))
    assert set(numbers) - answered - tried <= set(texts(again)) <= set(numbers) - answered
    assert all(message.redelivary for message in again)
    host.agents.clear()
    host.egg(agent)
    assert host.starts == [agent, agent]
    host.close()


def test_the_survivor_takes_over_every_stream(pair, wires):
    streams = [fresh() for _ in range(6)]
    for stream in streams:
        wires[0].publish(stream, "a", "b", "c")
        wires[0].ack(wires[0].subscribe(stream, stream), wires[0].pull(stream, 2)[1])
    pair.kill("hatchery", 0)
    for stream in streams:
        wires[1].publish(stream, "d")
        assert texts(wires[1].drain(stream))[-2:] == ["c", "d"]
        wires[1].Settle(Settlement(id=stream, release=["0", "1", "2", "3"]))
        assert texts(wires[1].drain(stream)) == ["a", "c", "d"]
