"""Publish, pull and acknowledge 1 kB messages: in batches beside NATS JetStream, and singly beside bare grpcio."""

import asyncio
import os
import sys
import tempfile
import time
import uuid
from functools import partial

import grpc

from shoal import Hatchery
from shoal.channel import bearer
from shoal.local.ports import free_ports
from shoal.stubs import scynet_pb2 as pb
from shoal.stubs.scynet_pb2_grpc import PublisherStub, SubscriberStub
from tests.bench.figures import report, sized
from tests.bench.peers import python_library, running
from tests.bench.usage import Usage
from tests.support.kafka import any_kafka
from tests.support.system import Services
from tests.support.tools import debian_package

BATCH, CALLERS = 500, 64
BATCHED, SINGLES, RUNS = sized(100_000, 2000), sized(5000, 128), sized(3, 1)
FILLING = os.urandom(992)


def messages(start, count):
    return [number.to_bytes(8) + FILLING for number in range(start, start + count)]


class Tally:
    """Times a run, and checks that each message came once and whole."""

    def __init__(self, count):
        self.count, self.missing, self.started = count, set(range(count)), time.perf_counter()

    def add(self, data):
        assert data.endswith(FILLING) and len(data) == 1000
        self.missing.remove(int.from_bytes(data[:8]))

    def rate(self):
        assert not self.missing
        return self.count / (time.perf_counter() - self.started)


async def batched_on_shoal(hatchery, count):
    await hatchery.hatch(stream := uuid.uuid4().hex, "unplaced")
    async with hatchery.subscribe(stream, stream, buffer_size=4 * BATCH) as subscription:
        tally = Tally(count)

        async def publish():
            for start in range(0, count, BATCH):
                await hatchery.publish_many(stream, messages(start, BATCH), partition_key=str(start))

        async def pull():
            async for message in subscription:
                tally.add(message.data)
                message.ack()
                if not tally.missing:
                    return await subscription.flush()
            return None

        await asyncio.gather(publish(), pull())
        return tally.rate()


async def batched_on_jetstream(port, count):
    import nats
    from nats.js.api import AckPolicy, ConsumerConfig

    connection = await nats.connect(f"127.0.0.1:{port}")
    jetstream, stream = connection.jetstream(), uuid.uuid4().hex
    await jetstream.add_stream(name=stream, subjects=[stream])
    terms = ConsumerConfig(ack_policy=AckPolicy.EXPLICIT, max_ack_pending=4 * BATCH)
    subscription, tally = await jetstream.pull_subscribe(stream, "reader", config=terms), Tally(count)

    async def publish():
        for start in range(0, count, BATCH):
            await asyncio.gather(*[await jetstream.publish_async(stream, data) for data in messages(start, BATCH)])

    async def pull():
        while tally.missing:
            for message in await subscription.fetch(BATCH, timeout=60):
                tally.add(message.data)
                await message.ack()
        await connection.flush()

    await asyncio.gather(publish(), pull())
    rate = tally.rate()
    await jetstream.delete_stream(stream)
    await connection.close()
    return rate


async def singly(address, token, count, callers=CALLERS):
    """One Publish and one Acknowledge for each message, from many callers at once, and one StreamingPull."""
    async with grpc.aio.insecure_channel(address) as channel:
        publisher, subscriber, metadata = PublisherStub(channel), SubscriberStub(channel), bearer(token)
        id, arrived = uuid.uuid4().hex, asyncio.Queue()
        await publisher.Publish(pb.PublishRequest(agentId=id), metadata=metadata, wait_for_ready=True, timeout=60)
        await subscriber.Subscribe(pb.SubscriptionRequest(id=id, agetnId=id), metadata=metadata)
        tally, to_publish, to_acknowledge = Tally(count), iter(messages(0, count)), iter(range(count))

        async def publish():
            for data in to_publish:
                request = pb.PublishRequest(agentId=id, message=[pb.DataMessage(data=data)])
                await publisher.Publish(request, metadata=metadata)

        async def pull():
            call = subscriber.StreamingPull(pb.StreamingPullRequest(id=id), metadata=metadata)
            for _ in range(count):
                arrived.put_nowait((await call.read()).message)
            call.cancel()

        async def acknowledge():
            for _ in to_acknowledge:
                tally.add((message := await arrived.get()).data)
                request = pb.AcknowledgeRequest(id=id, acknowledgeMessage=message.index, partition=message.partition)
                await subscriber.Acknowledge(request, metadata=metadata)

        await asyncio.gather(pull(), *(work() for work in (publish, acknowledge) for _ in range(callers)))
        return tally.rate()


async def compare(name, ours, peer, theirs, count, pids, at_least):
    """The two take turns, so that both meet the same machine."""
    await ours(count // 2)
    await theirs(count // 4)
    their_rates, our_rates, cpu_us = [], [], []
    for _ in range(RUNS):
        their_rates.append(await theirs(count))
        with Usage(pids) as usage:
            our_rates.append(await ours(count))
        cpu_us.append(usage.cpu_seconds["hatchery"] * 1e6 / count)
    ratio = report(f"{name}: Shoal", our_rates, "msg/s") / report(f"{name}: {peer}", their_rates, "msg/s")
    report(f"{name}: Shoal over {peer}", ratio, "times", at_least=at_least)
    report(f"{name}: the hatchery's CPU for a message", cpu_us, "µs")


async def main():
    python_library("nats", "nats-py")
    nats_server, (nats_port, bare_port) = debian_package("nats-server") / "usr/sbin/nats-server", free_ports(2)
    bare = f"127.0.0.1:{bare_port}"
    with (
        tempfile.TemporaryDirectory() as folder,
        running(nats_server, "-js", "-a", "127.0.0.1", "-p", str(nats_port), "-sd", folder, "-l", f"{folder}/log"),
        running(sys.executable, "-m", "tests.bench.bare_streams", bare),
        any_kafka() as kafka,
        Services(kafka, services=["hatchery"]) as shoal,
    ):
        address, pids = shoal.connection["hatchery"], shoal.connection["pids"]
        async with Hatchery(data=shoal.data) as hatchery:
            ours, theirs = partial(batched_on_shoal, hatchery), partial(batched_on_jetstream, nats_port)
            await compare("batches of 500", ours, "JetStream without fsync", theirs, BATCHED, pids, 2)
        ours, theirs = partial(singly, address, shoal.token), partial(singly, bare, "none")
        await compare(f"single calls, {CALLERS} callers", ours, "bare grpcio", theirs, SINGLES, pids, 0.5)
        ours, theirs = partial(ours, callers=1), partial(theirs, callers=1)
        await compare("single calls, 1 caller", ours, "bare grpcio", theirs, SINGLES // 10, pids, None)
