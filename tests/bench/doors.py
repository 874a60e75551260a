"""A small and a large agenda, from submission to result, through REST, the Python SDK, the CLI and Kafka's topics.

One agenda runs at a time, and the doors take turns. The CLI's time is that of a whole `shoal submit --watch --json`,
whose CPU counts as the client's and whose memory is not counted. The Kafka client uses nothing of Shoal's but schemas.
"""

import asyncio
import contextlib
import statistics
import time
import uuid
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from functools import partial

import msgspec

from shoal import Client
from shoal.messages.events import ENDED
from tests.bench.figures import WARM_UP_SECONDS, report, sized
from tests.bench.shoal_engine import WAIT_SECONDS, Progress, ShoalEngine, counting_outputs, fan_agenda, running_shoal
from tests.bench.usage import Usage
from tests.bench.workloads import FAN_WIDTH, MANY, check, crowd, seconds_for
from tests.contract.outsider import Outsider

SIZES = (1, sized(FAN_WIDTH, 100))
SECONDS, ROUNDS = sized((0.8, 3), (0.2, 1))

Run = Callable[[], Awaitable[None]]
"""Runs a fan through an open door, and checks its outputs."""


@contextlib.contextmanager
def rest(shoal: ShoalEngine, size: int) -> Iterator[Run]:
    yield partial(shoal.fan, size)


@contextlib.contextmanager
def sdk(shoal: ShoalEngine, size: int) -> Iterator[Run]:
    agenda = msgspec.json.decode(fan_agenda(size))
    expected = {name: msgspec.json.decode(output) for name, output in counting_outputs(size).items()}
    with Client(data=shoal.system.data) as client:
        yield partial(asyncio.to_thread, lambda: check(client.run(agenda, WAIT_SECONDS), expected))


@contextlib.contextmanager
def cli(shoal: ShoalEngine, size: int) -> Iterator[Run]:
    (file := shoal.system.folder / "agenda.json").write_bytes(fan_agenda(size))

    def run() -> None:
        done = shoal.system.cli("submit", file, "--watch", "--json")
        assert done.returncode == 0, done.stderr
        check(msgspec.json.decode(done.stdout, type=Progress).outputs, counting_outputs(size))

    yield partial(asyncio.to_thread, run)


@contextlib.contextmanager
def topics(shoal: ShoalEngine, size: int) -> Iterator[Run]:
    outsider = Outsider(shoal.system.connection["kafka"], shoal.system.connection["prefix"])

    def run() -> None:
        agenda_id, progress_id, outputs = uuid.uuid4().hex, None, {}
        deadline = time.monotonic() + WAIT_SECONDS
        outsider.submit(agenda_id, fan_agenda(size).decode(), "")
        while time.monotonic() < deadline:
            match next(events):
                case "shoal.AgendaAccepted", event if event["agenda_id"] == agenda_id:
                    progress_id = event["progress_id"]
                case "shoal.OperationChanged", event if event["progress_id"] == progress_id:
                    outputs[event["name"]] = event["output_json"]
                case "shoal.AgendaChanged", event if event["progress_id"] == progress_id and event["state"] in ENDED:
                    return check((event["state"], outputs), ("succeeded", counting_outputs(size)))
        raise TimeoutError(f"agenda {agenda_id} has not ended after {WAIT_SECONDS} s")

    with contextlib.closing(outsider.read("events", "Events", range(outsider.partitions))) as events:
        yield partial(asyncio.to_thread, run)


DOORS = {"REST": rest, "Python SDK": sdk, "CLI": cli, "Kafka topics": topics}


async def main() -> None:
    async with running_shoal("tests.bench.adders:worker") as shoal:
        await crowd(shoal.chain, sized(MANY, 4), WARM_UP_SECONDS)
        for size in SIZES:
            await compare(shoal, size)


async def compare(shoal: ShoalEngine, size: int) -> None:
    print("one operation" if size == 1 else f"a fan of {size:,}", flush=True)
    usages, medians, runs = {name: Usage(shoal.pids) for name in DOORS}, defaultdict(list), defaultdict(int)
    for _ in range(ROUNDS):
        for name, door in DOORS.items():
            with door(shoal, size) as run:
                await run()  # connects, and reads past the events of earlier turns
                await shoal.catch_up()
                with usages[name]:
                    taken = []
                    while sum(taken) < SECONDS:
                        taken.append(await seconds_for(run()))
                    await shoal.catch_up()
            medians[name].append(1000 * statistics.median(taken))
            runs[name] += len(taken)
    for name in DOORS:
        report(name, medians[name], "ms")
        usages[name].report(runs[name] * size)
    for name in list(DOORS)[1:]:
        report(f"{name} over REST", [a / b for a, b in zip(medians[name], medians["REST"], strict=True)], "times")
