"""Old data opens, a backup restores, and retention frees what has ended and nothing else."""

import shutil
import sqlite3
import subprocess
import tarfile
from contextlib import closing

import pytest
from confluent_kafka import OFFSET_END, TopicPartition
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from shoal.messages.topics import AGENDAS, COMMANDS, SCHEDULER_STATE
from tests.chaos import stored
from tests.support import load
from tests.support.kafka import own_broker
from tests.support.system import Services, Up
from tests.support.waiting import eventually

pytestmark = pytest.mark.timeout(600)


@pytest.mark.parametrize("file", sorted(stored.KEPT.glob("*.tar.xz")) or [None], ids=lambda file: file and file.name)
def test_a_kept_data_folder_opens_and_its_work_ends(file):
    assert file, "run `python -m tests.chaos.stored`"
    up = Up(None, stored.CONFIG, load.FILES)
    with tarfile.open(file) as archive:
        archive.extractall(up.data, filter="data")
    with up:
        stored.finish(up)


def test_a_backup_restores_in_another_folder(tmp_path):
    """With the commands of docs/operating.md."""
    backup = tmp_path / "shoal.tar.gz"
    with Up(None, stored.CONFIG, load.FILES) as up:
        stored.fill(up)
        token = up.token
        up.stop_all()
        subprocess.run(
            ["tar", "-czf", backup, "--exclude=./state", "--exclude=./api.sqlite*", "-C", up.data, "."], check=True
        )
    restored = Up(None, stored.CONFIG, load.FILES)
    restored.data.mkdir()
    subprocess.run(["tar", "-xzf", backup, "-C", restored.data], check=True)
    with restored:
        assert restored.token == token
        stored.finish(restored)


def test_retention_frees_kafka_and_sql_and_spares_an_agenda_that_outlives_its_events():
    quick = {"log.cleaner.backoff.ms": 200}
    config = "[scheduler]\nretention_seconds = 1"
    with own_broker(settings=quick) as broker, Services(broker.client, config, ["scheduler", "agenda-api"]) as shoal:
        cluster, compacted = shoal.cluster, (SCHEDULER_STATE, AGENDAS.view)
        admin = cluster.admin()

        def submit(name, kind):
            agenda = {"id": name, "customerId": "acme", "operations": [{"name": "only", "type": kind}]}
            load.answered(shoal.http.post, "/agenda", json=agenda | {"title": f"title of {name}"})

        def holds(name):
            """Where, once the scheduler has checkpointed."""
            shoal.stop("scheduler")
            shoal.start("scheduler")
            mark, found = f"title of {name}".encode(), []
            for topic in compacted:
                values = [record.value() or b"" for run in cluster.read_to_end(topic, 0) for record in run]
                found += [topic.name] * any(mark in value for value in values)
            for file in shoal.data.rglob("*.sqlite"):
                with closing(sqlite3.connect(file)) as db:
                    tables = db.execute("SELECT name FROM sqlite_schema WHERE type = 'table'").fetchall()
                    rows = [row for (table,) in tables for row in db.execute(f'SELECT * FROM "{table}"')]
                found += ["sql"] * (mark in repr(rows).encode())
            return sorted(found)

        everywhere = ["scheduler.state", "sql", "sql", "view"]
        submit("brief", "approval")
        submit("long", "approval")
        eventually(lambda: holds("brief") == everywhere)
        load.answered(shoal.http.post, "/agenda/brief/approve")
        eventually(lambda: shoal.http.get("/agenda/brief").status_code == 404)
        # Only the hour that a segment stays open is cut short.
        sooner = [ConfigEntry("segment.ms", "100", incremental_operation=AlterConfigOpType.SET)]
        changes = [ConfigResource("topic", cluster.name(topic), incremental_configs=sooner) for topic in compacted]
        for change in admin.incremental_alter_configs(changes).values():
            change.result()
        others = iter(range(1000))
        eventually(lambda: submit(f"other{next(others)}", "residentSample") or holds("brief") == [], 240)
        assert holds("long") == everywhere

        shoal.stop_all()
        expired = [TopicPartition(cluster.name(topic), 0, OFFSET_END) for topic in (COMMANDS, AGENDAS.events)]
        for deletion in admin.delete_records(expired).values():
            deletion.result()
        shutil.rmtree(shoal.data)
        shoal.data.mkdir()
        shoal.start_all()
        assert load.results(shoal, "long")[0]["title"] == "title of long"
        assert load.answered(shoal.http.post, "/agenda/long/approve")["all"][0]["state"] == "succeeded"
