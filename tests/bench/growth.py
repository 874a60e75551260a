"""An operation's cost at 1, 8 and 64 partitions and with 1, 2 and 4 replicas, and how evenly the load spreads.

The load is the flood of `engines`, shared among the API's replicas. As in a cluster, they share one PostgreSQL, and
each hatchery has a worker. All share this machine's cores, so more replicas show their cost here, and not their gain.
What Kafka and the read model hold is counted over a system's whole life, warm-up and heartbeats included.
"""

import contextlib
import itertools
import os
import statistics
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import NamedTuple

from confluent_kafka.admin import OffsetSpec
from prometheus_client.parser import text_string_to_metric_families

from shoal.kafka.offsets import Offsets
from shoal.local.services import SERVICES
from shoal.messages.topics import AGENDAS, LAYOUT, TOPICS, Topic
from tests.bench.database import server_pid, table_sizes
from tests.bench.figures import WARM_UP_SECONDS, number, report, sized
from tests.bench.shoal_engine import ShoalEngine, driving
from tests.bench.usage import Usage
from tests.bench.workloads import FLOOD, crowd
from tests.support.kafka import BrokerProcess, own_broker
from tests.support.postgres import new_database, own_postgres
from tests.support.system import Services
from tests.support.waiting import eventually
from tests.support.workers import running_worker


class Size(NamedTuple):
    partitions: int
    replicas: int

    def __str__(self) -> str:
        return f"partitions {self.partitions}, replicas {self.replicas}"


SIZES = sized([Size(1, 1), Size(8, 1), Size(8, 2), Size(8, 4), Size(64, 1)], [Size(1, 1), Size(4, 2)])
IN_FLIGHT = sized(FLOOD, 32)
SETTLE_SECONDS, SECONDS, ROUNDS = sized((3, 2.5, 3), (0.3, 0.5, 1))
OWNERS = ("scheduler", "oarfish", "hatchery")
BUSY = ("agenda-api", "scheduler", "hatchery", "worker")
SMALLEST_SHOWN = 0.02
"""Of all the bytes. A topic or a table with less counts only in the total."""


async def main() -> None:
    costs = {}
    with own_broker() as broker, own_postgres() as server:
        for size in SIZES:
            print(size, flush=True)
            costs[size] = await measure(size, broker, new_database(server))
    print(f"CPU for each operation, over that with {SIZES[0]}")
    for size in SIZES[1:]:
        report(str(size), costs[size] / costs[SIZES[0]], "times")


async def measure(size: Size, broker: BrokerProcess, database: str) -> float:
    """Gives the CPU seconds for one operation."""
    config = {"kafka": {"partitions": size.partitions}, "api": {"database": database}}
    shared = {"kafka": broker.pid, "postgres": server_pid(database), "client": os.getpid()}
    with Services(broker.client, config, dict.fromkeys(SERVICES, size.replicas)) as system:
        eventually(lambda: all(has_settled(system, service, size) for service in OWNERS), every=0.25)
        async with serving(system, shared) as engines:
            turns = itertools.cycle(engines)

            async def flood(seconds: float) -> tuple[int, float]:
                done = await crowd(lambda length: next(turns).chain(length), IN_FLIGHT, seconds)
                await engines[0].catch_up()
                return done

            # The first size also warms the broker, which all share.
            early, _ = await flood(WARM_UP_SECONDS if size == SIZES[0] else SETTLE_SECONDS)
            with Usage(engines[0].pids) as usage:
                rounds = [await flood(SECONDS) for _ in range(ROUNDS)]
        operations = sum(done for done, _ in rounds)
        report("throughput", [done / seconds for done, seconds in rounds], "ops/s")
        by_service(usage).report(operations)
        system.stop_all()  # for the last checkpoints
        if size.partitions > 1:
            events = log_bytes(system, broker, AGENDAS.events)
            report("busiest partition over the mean, by bytes of events", skew(events), "times")
        for service in BUSY if size.replicas > 1 else ():
            report(f"busiest {service} over the mean, by CPU", skew(by_replica(usage.cpu_seconds)[service]), "times")
        print_shares("Kafka", "records", await topic_sizes(system, broker), early + operations)
        print_shares("the read model", "rows", table_sizes(database), early + operations)
    return sum(usage.cpu_seconds.values()) / operations


def has_settled(system: Services, service: str, size: Size) -> bool:
    """Whether the group has done moving partitions to the replicas that joined late."""
    owned = [
        family.samples[0].value
        for replica in system.replicas[service]
        for family in text_string_to_metric_families(replica.health("/metrics").text)
        if family.name == "shoal_inbox_partitions_owned"
    ]
    return owned == [size.partitions / size.replicas] * size.replicas


@contextlib.asynccontextmanager
async def serving(system: Services, shared: Mapping[str, int]) -> AsyncIterator[list[ShoalEngine]]:
    """Starts the workers, and gives an engine for each replica of the API."""
    async with contextlib.AsyncExitStack() as stack:
        workers = []
        for hatchery in system.replicas["hatchery"]:
            found = {"SHOAL_HATCHERY_ADDRESS": hatchery.address, "SHOAL_TOKEN": system.token}
            workers.append(stack.enter_context(running_worker(system, "tests.bench.adders:worker", environment=found)))
        replicas = system.replicas | {"worker": workers}
        pids = {f"{name}/{n}": each.pid for name in replicas for n, each in enumerate(replicas[name])} | shared
        yield [await stack.enter_async_context(driving(system, api.url, pids)) for api in replicas["agenda-api"]]


def by_replica(figures: Mapping[str, float]) -> dict[str, list[float]]:
    grouped = defaultdict(list)
    for name, figure in figures.items():
        grouped[name.partition("/")[0]].append(figure)
    return grouped


def by_service(usage: Usage) -> Usage:
    total = Usage({})
    total.cpu_seconds = {name: sum(each) for name, each in by_replica(usage.cpu_seconds).items()}
    total.peak_megabytes = {name: sum(each) for name, each in by_replica(usage.peak_megabytes).items()}
    return total


def skew(loads: Sequence[float]) -> float:
    return max(loads) / statistics.mean(loads)


def log_bytes(system: Services, broker: BrokerProcess, topic: Topic) -> list[int]:
    """Of each partition, on the broker's disk."""
    logs, name = broker.log.with_name("logs"), system.cluster.name(topic)
    folders = (logs / f"{name}-{partition}" for partition in system.cluster.partitions_of(topic))
    return [sum(segment.stat().st_size for segment in folder.glob("*.log")) for folder in folders]


async def topic_sizes(system: Services, broker: BrokerProcess) -> dict[str, tuple[int, int]]:
    """Each topic's records, with the markers of transactions, and its bytes."""
    cluster, offsets, sizes = system.cluster, Offsets(system.cluster.admin()), {}
    for topic in (each for each in TOPICS if each is not LAYOUT):  # that is written only at the start
        ends = await offsets.at(cluster.name(topic), cluster.partitions_of(topic), OffsetSpec.latest())
        sizes[topic.name] = sum(ends.values()), sum(log_bytes(system, broker, topic))
    return sizes


def print_shares(where: str, unit: str, sizes: Mapping[str, tuple[int, int]], operations: int) -> None:
    total_bytes = sum(size for _, size in sizes.values())
    shown = [name for name, (_, size) in sizes.items() if size >= SMALLEST_SHOWN * total_bytes]
    for column, what in enumerate((unit, "bytes")):
        shares = {name: size[column] / operations for name, size in sizes.items()}
        parts = ", ".join(f"{name} {number(shares[name])}" for name in shown)
        print(f"    {what} in {where} for each operation: {number(sum(shares.values()))} ({parts})", flush=True)
