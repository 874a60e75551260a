"""The roles in deploy/kafka, on a broker that refuses whatever they do not allow."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import compress

import pytest
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Producer, TopicPartition

from shoal.kafka.codec import codec_for
from shoal.local.broker import Broker
from shoal.local.ports import free_ports
from shoal.messages.commands import SubmitAgenda
from shoal.messages.events import AgendaChanged
from shoal.messages.runners import AttemptSucceeded, LogLines, RunnerAlive, ServedType
from shoal.messages.topics import AGENDAS, COMMANDS, LAYOUT, LOGS, TASKS, TOPICS
from tests.support.kafka import BrokerProcess
from tests.support.system import Services
from tests.support.tools import ROOT
from tests.support.waiting import eventually

ROLES = ("submitter", "observer", "runner", "service")
PASSWORD = "a-test-password"


@pytest.fixture(scope="module")
def clients(tmp_path_factory):
    """Each role's librdkafka configuration. Its user has the role's name."""
    users = " ".join(f'user_{user}="{PASSWORD}"' for user in (*ROLES, "shoal"))
    module = "org.apache.kafka.common.security.plain.PlainLoginModule"
    login = f'{module} required username="shoal" password="{PASSWORD}" {users};'
    settings = {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:shoal",
        **{f"listener.name.{listener}.plain.sasl.jaas.config": login for listener in ("client", "controller")},
    }
    broker = BrokerProcess(
        Broker(tmp_path_factory.mktemp("kafka"), *free_ports(2), PASSWORD, settings=settings)
    ).start()
    try:
        broker.wait_until_ready()
        environment = os.environ | {"SHOAL_SETTINGS": json.dumps({"kafka": {"client": broker.client}})}
        for role in ROLES:
            subprocess.run([sys.executable, ROOT / "deploy/kafka/grant.py", role, role], env=environment, check=True)
        yield {role: broker.client | {"sasl.username": role} for role in ROLES}
    finally:
        broker.kill()


@pytest.fixture(scope="module", autouse=True)
def shoal(clients):
    with Services(clients["service"], {"kafka": {"prefix": "shoal"}}) as system:
        yield system


def write(client, topic, *messages):
    """Whether the broker took it."""
    producer, codes = Producer(client | {"enable.idempotence": bool(messages), "log_level": 0}), []
    value = codec_for(topic).encode(messages)
    producer.produce(
        f"shoal.{topic.name}", value, "key", 0, on_delivery=lambda error, _: codes.append(error and error.code())
    )
    producer.flush(60)
    assert codes in ([None], [KafkaError.TOPIC_AUTHORIZATION_FAILED])
    return codes == [None]


def read(client, topic):
    """Its messages, or None if the broker refuses."""
    group = {"group.id": f"{client['sasl.username']}.test", "enable.partition.eof": True, "fetch.wait.max.ms": 10}
    with closing(Consumer(client | group | {"log_level": 0})) as consumer:
        name = f"shoal.{topic.name}"
        if refusal := consumer.list_topics(name, 60).topics[name].error:
            assert refusal.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED
            return None
        consumer.assign([TopicPartition(name, 0, OFFSET_BEGINNING)])
        messages = []
        while not (record := consumer.poll(30)).error():
            messages += codec_for(topic).decode(record.value()).messages if record.value() else ()
        assert record.error().code() in (KafkaError._PARTITION_EOF, KafkaError.TOPIC_AUTHORIZATION_FAILED)
        return messages if record.error().code() == KafkaError._PARTITION_EOF else None


def test_together_they_submit_run_and_follow_an_agenda(clients):
    submitter, observer, runner = (clients[role] for role in ROLES[:3])
    agenda = {"customerId": "acme", "operations": [{"name": "a", "type": "outside"}]}
    assert all(read(client, LAYOUT)[0].partitions == 1 for client in (submitter, observer, runner))
    assert write(submitter, COMMANDS, SubmitAgenda("one", json.dumps(agenda)))

    def offered():
        assert write(runner, COMMANDS, RunnerAlive("mine", "external", (ServedType("outside"),), 1))
        return read(runner, TASKS["external"])

    task = eventually(offered)[0]
    assert write(runner, LOGS, LogLines(task.progress_id, 0, task.attempt_id, 1, 0, ("working",)))
    assert write(runner, COMMANDS, AttemptSucceeded(task.attempt_id))

    eventually(
        lambda: any(
            isinstance(each, AgendaChanged) and each.state == "succeeded" for each in read(observer, AGENDAS.events)
        )
    )
    assert read(observer, LOGS)[0].lines == ("working",)


@pytest.mark.parametrize(
    ("role", "reads", "writes"),
    [
        ("submitter", {"layout"}, {"commands"}),
        ("observer", {"events", "view", "logs", "layout"}, set()),
        ("runner", {"tasks.external", "workspaces", "layout"}, {"commands", "logs"}),
    ],
)
def test_each_can_do_nothing_more(clients, role, reads, writes):
    with ThreadPoolExecutor(8) as pool:
        readable = pool.map(lambda topic: read(clients[role], topic) is not None, TOPICS)
        writable = pool.map(lambda topic: write(clients[role], topic), TOPICS)

        assert {topic.name for topic in compress(TOPICS, readable)} == reads
        assert {topic.name for topic in compress(TOPICS, writable)} == writes
