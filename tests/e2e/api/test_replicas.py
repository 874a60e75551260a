"""The read model: shared by replicas, rebuilt, and there when Kafka is not."""

import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from confluent_kafka import OFFSET_END, TopicPartition
from sqlalchemy import NullPool, create_engine

from shoal.messages.runners import LogLines
from shoal.messages.topics import AGENDAS, LOGS
from shoal_agenda_api.model import tables
from tests.e2e.api.calls import APPROVAL, SAMPLE, agenda, every_page, items, one, problems
from tests.support.kafka import own_broker, read_messages, write_messages
from tests.support.system import Services
from tests.support.waiting import eventually

FAN = SAMPLE | {"params": {"forEach": list(range(150))}}


def everything(http):
    """All that can be read of the agendas, but for versions, which a rebuild renews."""
    progress = every_page(http, "/progress/agenda", operations="true")
    logs = [items(http.get(f"/progress/agenda/{each['id']}/logs")) for each in progress]
    return (
        every_page(http, "/agenda"),
        [each | {"version": 0} for each in progress],
        logs,
        items(http.get("/approvals")),
    )


def fill(shoal):
    """Agendas small and large, ended, waiting and deleted, and all of them in the view."""
    ended = [shoal.run(agenda("acme", operation)) for operation in (SAMPLE, FAN, SAMPLE)]
    one(shoal.http.delete(f"/agenda/{ended[2]['id']}"))
    write_messages(shoal.cluster, LOGS, *(LogLines(each["id"], 0, each["id"], 1, 1, ("a line",)) for each in ended))
    last = one(shoal.http.post("/agenda", json=agenda("acme", APPROVAL, FAN | {"params": {"dependsOn": "ask"}})))
    shoal.stop("scheduler")  # which checkpoints
    shoal.start("scheduler")
    assert last["progressId"] in repr(read_messages(shoal.cluster, AGENDAS.view))


def test_two_replicas_share_postgresql_and_rebuild_it(start_shoal, postgres):
    config = {"api": {"database": postgres}, "kafka": {"partitions": 2}}
    shoal = start_shoal(config, {"agenda-api": 2, "scheduler": 1})
    replicas = [shoal.client(url=shoal.replica("agenda-api", number).url) for number in (0, 1)]

    def write_here_read_there(number):
        here, there = replicas[number % 2], replicas[1 - number % 2]
        name = one(here.post("/agenda", json=agenda("acme", APPROVAL)))["id"]
        assert one(there.get(f"/agenda/{name}"))["id"] == name
        one(there.post(f"/agenda/{name}/approve"))
        assert one(here.get(f"/progress/agenda/{name}"))["operationProgress"][0]["state"] == "succeeded"

    def take_the_same_id(number):
        return replicas[number].post("/agenda?wait=60", json=agenda("acme", id="same", title=str(number))).status_code

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write_here_read_there, range(12)))
        assert sorted(pool.map(take_the_same_id, (0, 1))) == [201, 409]
    token = one(replicas[0].post("/token", json={"customerIds": ["acme"]}))["token"]
    assert one(shoal.client(token, shoal.replica("agenda-api", 1).url).get("/agenda/same"))
    fill(shoal)
    before = everything(replicas[0])
    assert everything(replicas[1]) == before and len(before[0]) == 16 and sum(map(len, before[2])) == 2

    database = create_engine(postgres, isolation_level="AUTOCOMMIT", poolclass=NullPool)
    with database.connect() as connection:
        others = "datname = current_database() AND pid <> pg_backend_pid()"
        connection.exec_driver_sql(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {others}")
    assert everything(replicas[1]) == before

    for number in (0, 1):
        shoal.kill("agenda-api", number)
    tables.metadata.drop_all(database)
    shoal.start_all()
    assert everything(replicas[0]) == everything(replicas[1]) == before


def test_a_replica_whose_events_have_expired_rebuilds_from_the_view(start_shoal):
    shoal = start_shoal("", {"agenda-api": 2, "scheduler": 1})
    doomed = shoal.run(agenda("acme"))["id"]
    one(shoal.client(url=shoal.replica("agenda-api", 1).url).get(f"/agenda/{doomed}"))
    shoal.kill("agenda-api", 1)
    one(shoal.http.delete(f"/agenda/{doomed}"))
    fill(shoal)
    admin = shoal.cluster.admin()
    for deletion in admin.delete_records([TopicPartition(shoal.cluster.name(AGENDAS.events), 0, OFFSET_END)]).values():
        deletion.result()
    shoal.run(agenda("acme", id="after the view"))
    shoal.start("agenda-api", 1)
    assert everything(shoal.client(url=shoal.replica("agenda-api", 1).url)) == everything(shoal.http)


def test_a_full_replica_says_so_and_frees_the_room_of_clients_that_leave(start_shoal):
    shoal = start_shoal({"api": {"maximum_requests": 2}}, ["agenda-api", "scheduler"])
    name = one(shoal.http.post("/agenda", json=agenda("acme", APPROVAL)))["id"]
    request = f"GET /progress/agenda/{name}?wait=600 HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {shoal.token}\r\n\r\n"
    with ExitStack() as stack:

        def is_full():
            stack.enter_context(socket.create_connection(("127.0.0.1", shoal.replica("agenda-api").port))).sendall(
                request.encode()
            )
            return shoal.http.get("/whoami").headers.get("Retry-After")

        eventually(is_full, 10)
        assert "api.maximum_requests" in problems(shoal.http.post("/agenda", json=agenda("acme")), 503)["$"]
    eventually(lambda: shoal.http.get("/whoami").is_success)


def test_sqlite_is_rebuilt_and_serves_reads_while_kafka_is_away():
    with own_broker() as broker, Services(broker.client, "", ["agenda-api", "scheduler"]) as shoal:
        fill(shoal)
        before = everything(shoal.http)
        shoal.kill("agenda-api")
        files = list(shoal.data.glob("api.sqlite*"))
        for file in files:
            file.unlink()
        shoal.start("agenda-api")
        assert files and everything(shoal.http) == before

        broker.signal(signal.SIGSTOP)
        with ThreadPoolExecutor() as pool:
            posting = pool.submit(shoal.http.post, "/agenda", json=(late := agenda("acme", id="late")))
            stale = shoal.http.get("/agenda")
            assert (items(stale), stale.json()["stale"]) == (before[0], True)
            ended = next(each for each in before[1] if each["processingState"] == "COMPLETE")
            log = shoal.http.get(f"/progress/agenda/{ended['id']}/logs").json()
            assert (log["stale"], log["ended"]) == (True, False)  # there may be lines that it has not read
            assert shoal.http.get("/agenda/late").status_code == posting.result().status_code == 503
            assert "Retry-After" in posting.result().headers
        broker.signal(signal.SIGCONT)
        eventually(lambda: one(shoal.http.post("/agenda", json=late)))
        assert len(items(shoal.http.get("/agenda?byId=late"))) == 1
