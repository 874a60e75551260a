"""Get and list with 1,000,000 agendas in the read model, against 1,000."""

import json
import random
import time
from contextlib import ExitStack

from sqlalchemy import create_engine

from shoal.messages.events import AgendaAccepted, AgendaChanged, OperationChanged
from shoal_agenda_api.model.agendas import AgendaBatch
from tests.bench.figures import report, sized
from tests.support.kafka import any_kafka
from tests.support.system import Services

START_MS = 1_700_000_000_000
BODY = json.dumps({"operations": [{"name": "only", "type": "work", "payload": {"n": 1}}]})
CUSTOMERS = 5

# Each takes a random agenda's number, and gives a path and the id of the first agenda that it must list.
READS = {
    "get an agenda": lambda n, last: (f"/agenda/{agenda_id(n)}", n),
    "get its progress": lambda n, last: (f"/progress/agenda/{agenda_id(n)}", n),
    "list by link id": lambda n, last: (f"/agenda?byLinkId=link-{n}&byCustomerId=c{n % CUSTOMERS}", n),
    "list the newest": lambda n, last: ("/agenda", last),
    "list from a time": lambda n, last: (f"/progress/agenda?before={START_MS + n + 1}", n),
    "list a customer's": lambda n, last: (f"/progress/agenda?byCustomerId=c{last % CUSTOMERS}", last),
    "list the failed": lambda n, last: ("/progress/agenda?state=failed", last),
}


def agenda_id(number):
    return f"agenda-{number:09}"


def events_of(number):
    progress_id, time_ms = f"{number:032x}", START_MS + number
    state = "failed" if number % 10 == 9 else "succeeded"
    who = (agenda_id(number), f"c{number % CUSTOMERS}")
    yield AgendaAccepted(progress_id, *who, time_ms, BODY, 1, 3, progress_id, link_id=f"link-{number}")
    yield OperationChanged(progress_id, 0, "only", "work", state, time_ms, time_ms, time_ms, '{"n":1}', '{"n":2}', 1)
    yield AgendaChanged(progress_id, state, 1, time_ms, time_ms, time_ms, 1)


def fill(shoal, count):
    """By the API's own code for writing, but without the trip through Kafka, which would take many minutes."""
    engine = create_engine(f"sqlite:///{shoal.data / 'api.sqlite'}")
    for start in range(0, count, 20_000):
        batch = AgendaBatch(0)
        batch.add(0, [event for number in range(start, min(count, start + 20_000)) for event in events_of(number)])
        with engine.begin() as connection:
            batch.write(connection, 0)
    engine.dispose()


def milliseconds(shoal, count, read, chance):
    path, first = read(chance.randrange(count // 10, count), count - 1)
    started = time.perf_counter()
    reply = shoal.http.get(path)
    took = time.perf_counter() - started
    found = reply.json()["all"][0]
    assert found.get("agendaId", found["id"]) == agenda_id(first), reply.text[:300]
    return 1000 * took


def main():
    sizes, chance = (1000, sized(1_000_000, 5000)), random.Random(1)
    with any_kafka() as kafka, ExitStack() as stack:
        systems = {count: stack.enter_context(Services(kafka, "", ["agenda-api"])) for count in sizes}
        for count, shoal in systems.items():
            fill(shoal, count)
        for name, read in READS.items():
            rounds = [[milliseconds(systems[n], n, read, chance) for n in sizes] for _ in range(sized(200, 10))]
            few, many = (report(f"{name}, {n:,} stored", [it[i] for it in rounds], "ms") for i, n in enumerate(sizes))
            report(f"{name}: ratio", many / few, "times", at_most=2)
