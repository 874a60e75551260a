"""Seconds until work moves again after kill -9, and whether history slows a restart."""

import json
import shutil
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

from confluent_kafka import TopicPartition

from shoal.local.services import SERVICES
from shoal.messages.commands import SubmitAgenda
from shoal.messages.events import AgendaChanged
from shoal.messages.topics import AGENDAS, COMMANDS, STATUS
from tests.bench.figures import report, sized
from tests.support import load
from tests.support.kafka import any_kafka, read_messages, write_messages
from tests.support.system import Services, Up
from tests.support.waiting import eventually

BATCH = 500
TINY = json.dumps({"customerId": "acme", "operations": [{"name": "only", "type": "residentSample"}]})


def main():
    kills()
    with any_kafka() as kafka:
        takeover(kafka)
        few, many = (restart_seconds(kafka, history) for history in sized((1000, 100_000), (500, 1000)))
    report("restart with much history over little", many / few, "times", at_most=1.5)


def kills():
    """Work has moved when an agenda that was held at the kill has ended, and a new one has been accepted."""
    with Up(None, load.CONFIG, load.FILES) as up:
        for victim in [*SERVICES, "kafka"]:
            names = [f"{victim}-{number}" for number in range(sized(200, 20))]
            (gate := up.folder / "closed").touch()
            load.submit(up, names)
            began = time.monotonic()
            up.kill(victim)
            gate.unlink()
            with ThreadPoolExecutor(1) as pool:
                accepted = pool.submit(load.submit, up, [f"after-{victim}"])
                load.checked_outputs(up, names[-1])
                accepted.result()
            seconds = time.monotonic() - began
            for name in [*names, f"after-{victim}"]:
                load.checked_outputs(up, name)
            report(f"kill -9 of {victim}", seconds, "s", at_most=5 if victim == "scheduler" else 10)


def takeover(kafka):
    with Services(kafka, "[kafka]\npartitions = 2", {"scheduler": 2}) as shoal:
        eventually(lambda: list(partitions_held(shoal.cluster).values()) == [1, 1])
        seconds = with_answers(shoal.cluster, lambda: shoal.kill("scheduler"))
    report("kill -9 of a scheduler, with another taking over", seconds, "s", at_most=15)


def partitions_held(cluster):
    statuses = read_messages(cluster, STATUS)
    return {status.instance: len(json.loads(status.details_json)["partitions"]) for status in statuses}


def restart_seconds(kafka, history):
    with Services(kafka, services=["scheduler"]) as shoal:
        cluster = shoal.cluster
        for first in range(0, history, BATCH):
            write_messages(cluster, COMMANDS, *(SubmitAgenda(str(n), TINY) for n in range(first, first + BATCH)))
        with_answers(cluster, lambda: None)
        events = read_messages(cluster, AGENDAS.events)
        assert sum(isinstance(event, AgendaChanged) and event.state == "succeeded" for event in events) >= history
        shoal.stop("scheduler")  # so that what is timed is the history, and not a replay of its last moments
        shoal.start("scheduler")
        samples = [with_answers(cluster, lambda: shoal.restart("scheduler")) for _ in range(sized(3, 1))]

        def move():
            shoal.kill("scheduler")
            shutil.rmtree(shoal.data / "state")
            shoal.start("scheduler")

        report(f"start of a scheduler with no disk, and {history:,} finished agendas", with_answers(cluster, move), "s")
    return report(f"restart of a scheduler with {history:,} finished agendas", samples, "s")


def with_answers(cluster, fault):
    """Seconds from the fault until every scheduler partition has answered a new submission."""
    consumer, mark = cluster.consumer(fetch_wait_max_ms=20), uuid.uuid4().hex
    waiting = set(range(cluster.partitions))
    places = [TopicPartition(cluster.name(AGENDAS.events), partition) for partition in waiting]
    for place in places:
        place.offset = consumer.get_watermark_offsets(place, timeout=30)[1]
    consumer.assign(places)
    began = time.monotonic()
    fault()
    for partition in waiting:
        name = next(name for n in range(1000) if cluster.partition_of(name := f"{mark}-{n}") == partition)
        write_messages(cluster, COMMANDS, SubmitAgenda(name, TINY, request_id=mark), partition=partition)
    while waiting:
        assert time.monotonic() < began + 300, f"partitions {waiting} never answered"
        if (record := consumer.poll(1)) and mark.encode() in record.value():
            waiting.discard(record.partition())
    seconds = time.monotonic() - began
    consumer.close()
    return seconds
