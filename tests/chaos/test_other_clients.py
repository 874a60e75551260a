"""Shoal's topics with software that is not ours: Java's clients, and Apicurio as the schema registry. Needs Maven."""

import io
import json
import subprocess
import tarfile

import fastavro
import httpx
import pytest

from shoal.local.jars import cache_folder
from shoal.local.ports import LOOPBACK, free_ports
from shoal.messages.topics import AGENDAS, COMMANDS, DEAD_LETTERS
from tests.support.kafka import read_messages
from tests.support.processes import Process
from tests.support.tools import ROOT
from tests.support.waiting import eventually

pytestmark = pytest.mark.timeout(600)

APICURIO = "2.3.1.Final"
AGENDA = {
    "customerId": "acme",
    "operations": [
        {"name": "first", "type": "residentSample", "payload": {"resultPayload": {"n": 7}}},
        {"name": "second", "type": "residentSample", "payload": {"resultPayload": "@<first.out>"}},
    ],
}
# All that a client needs of Commands, as its own schema.
SUBMISSION = {
    "type": "record",
    "name": "shoal.Commands",
    "fields": [
        {
            "name": "messages",
            "type": {
                "type": "array",
                "items": [
                    {
                        "type": "record",
                        "name": "SubmitAgenda",
                        "fields": [{"name": name, "type": "string"} for name in ("agenda_id", "agenda_json")],
                    }
                ],
            },
        }
    ],
}


def maven(goal, folder, *options):
    command = ["mvn", "-q", "-B", f"dependency:{goal}", f"-DoutputDirectory={folder}", *options]
    subprocess.run(command, cwd=ROOT / "examples/java", check=True)


def test_java_submits_an_agenda_and_follows_it_on_our_partition(start_shoal, kafka, tmp_path):
    maven("copy-dependencies", tmp_path)
    shoal = start_shoal("[kafka]\npartitions = 7", ["scheduler"])
    settings = {key: value for key, value in kafka.items() if key not in ("sasl.username", "sasl.password")}
    if "sasl.password" in kafka:
        login = f'username="{kafka["sasl.username"]}" password="{kafka["sasl.password"]}";'
        settings["sasl.jaas.config"] = f"org.apache.kafka.common.security.plain.PlainLoginModule required {login}"
    (tmp_path / "client").write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    (tmp_path / "agenda").write_text(json.dumps(AGENDA))
    program = ["java", "-cp", f"{tmp_path}/*", ROOT / "examples/java/Submit.java", "client"]
    arguments = [ROOT / "schemas/shoal_schemas", shoal.connection["prefix"], "from-java", "agenda"]
    done = subprocess.run(program + arguments, cwd=tmp_path, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stdout + done.stderr
    lines = done.stdout.splitlines()
    assert lines[0] == f"partition {shoal.cluster.partition_of('from-java')}"
    assert lines[-2:] == ['second succeeded {"n":7}', "agenda succeeded"]


@pytest.fixture
def registry(tmp_path):
    if not (archive := cache_folder().parent / f"apicurio-registry-app-{APICURIO}-all.tar.gz").exists():
        maven("copy", archive.parent, f"-Dartifact=io.apicurio:apicurio-registry-app:{APICURIO}:tar.gz:all")
    with tarfile.open(archive) as packed:
        packed.extractall(tmp_path, filter="data")
    (port,) = free_ports(1)
    options = ["-XX:TieredStopAtLevel=1", f"-Dquarkus.http.host={LOOPBACK}", f"-Dquarkus.http.port={port}"]
    server = Process(["java", *options, "-jar", next(tmp_path.glob("*runner.jar"))], tmp_path / "log", folder=tmp_path)
    server.start()
    try:
        with httpx.Client(base_url=f"http://{LOOPBACK}:{port}/apis/ccompat/v6", timeout=60, trust_env=False) as http:
            eventually(lambda: server.insist_running() or http.get("/subjects").is_success, 240, 0.2, httpx.HTTPError)
            yield http
    finally:
        server.kill()


def test_with_a_registry_records_are_framed_as_confluent_does(start_shoal, registry):
    shoal = start_shoal({"kafka": {"schema_registry": str(registry.base_url)}}, ["scheduler"])
    # As half-way through turning the setting on: this replica knows nothing of the registry.
    shoal.add("agenda-api", {"kafka": {"schema_registry": ""}})
    assert shoal.run(AGENDA)["state"] == "succeeded"

    cluster = shoal.cluster
    value = next(record.value() for run in cluster.read_to_end(AGENDAS.events, 0) for record in run)
    latest = registry.get(f"/subjects/{cluster.name(AGENDAS.events)}-value/versions/latest").json()
    assert value[:5] == b"\0" + latest["id"].to_bytes(4)
    batch = fastavro.schemaless_reader(io.BytesIO(value[5:]), json.loads(latest["schema"]))
    assert batch["stamp"]["source"] == "scheduler"

    own_id = registry.post("/subjects/mine/versions", json={"schema": json.dumps(SUBMISSION)}).json()["id"]
    message = {"agenda_id": "framed", "agenda_json": json.dumps(AGENDA)}
    fastavro.schemaless_writer(body := io.BytesIO(), SUBMISSION, {"messages": [message]})
    producer = cluster.producer()
    for schema_id, data in ((10**6, body.getvalue()), (own_id, b"\x02"), (own_id, body.getvalue())):
        producer.produce(cluster.name(COMMANDS), b"\0" + schema_id.to_bytes(4) + data, partition=0)
    assert producer.flush(60) == 0
    assert (
        eventually(lambda: shoal.http.get("/progress/agenda/framed?wait=60").json()["all"])[0]["state"] == "succeeded"
    )
    eventually(lambda: len(read_messages(cluster, DEAD_LETTERS)) == 2)
