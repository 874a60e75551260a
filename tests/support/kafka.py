"""A real broker for tests. Everywhere, `kafka` is its librdkafka configuration."""

import json
import os
import secrets
import tempfile
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from shoal.config.kafka import KafkaConfig
from shoal.kafka.cluster import Cluster
from shoal.kafka.codec import codec_for
from shoal.local.broker import Broker
from shoal.local.ports import free_ports
from shoal.local.training import train_once
from tests.support.processes import Process
from tests.support.waiting import eventually


@cache
def docker_answers():
    import docker

    try:
        return docker.from_env(timeout=2).ping()
    except (docker.errors.DockerException, OSError):
        return False


@contextmanager
def any_kafka():
    """The broker in SHOAL_TEST_KAFKA (HOST:PORT, or settings as JSON), or else a new one."""
    if named := os.environ.get("SHOAL_TEST_KAFKA"):
        yield json.loads(named) if named.startswith("{") else {"bootstrap.servers": named}
    elif docker_answers():
        from testcontainers.kafka import KafkaContainer

        container = KafkaContainer().with_kraft()
        container.with_env("KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR", "1")
        container.with_env("KAFKA_TRANSACTION_STATE_LOG_MIN_ISR", "1")
        with container:
            yield {"bootstrap.servers": container.get_bootstrap_server()}
    else:
        with own_broker() as broker:
            yield broker.client


class BrokerProcess(Process):
    def __init__(self, broker):
        super().__init__(broker.prepare(), broker.folder / "kafka.log")
        self.client = broker.client

    def wait_until_ready(self):
        admin = AdminClient(self.client | {"log_level": 0, "reconnect.backoff.max.ms": 100})

        def answers():
            self.insist_running()
            return admin.list_topics(timeout=1).brokers

        eventually(answers, 120, ignoring=KafkaException)


@contextmanager
def own_broker(**options):
    """A broker that the caller may kill and start again. `options` are those of `Broker`."""
    train_once()
    with tempfile.TemporaryDirectory(prefix="shoal-kafka-") as folder:
        process = BrokerProcess(Broker(Path(folder), *free_ports(2), secrets.token_hex(16), **options)).start()
        try:
            process.wait_until_ready()
            yield process
        finally:
            process.kill()


def new_prefix():
    return f"test-{secrets.token_hex(4)}"


def delete_topics(kafka, prefix):
    admin = AdminClient(kafka | {"log_level": 0})
    with suppress(KafkaException):  # the test may have stopped its broker
        if names := [name for name in admin.list_topics(timeout=5).topics if name.startswith(f"{prefix}.")]:
            for deletion in admin.delete_topics(names, request_timeout=20).values():
                deletion.result()


@contextmanager
def new_cluster(kafka, **settings):
    """Shoal's topics under a prefix of their own. `settings` are those of [kafka]."""
    config = KafkaConfig(client=kafka, prefix=new_prefix(), **settings)
    try:
        yield Cluster.connect(config)
    finally:
        delete_topics(kafka, config.prefix)


def read_messages(cluster, topic):
    """All that a topic holds now, repeats included."""
    runs = (run for partition in cluster.partitions_of(topic) for run in cluster.read_to_end(topic, partition))
    values = (record.value() for run in runs for record in run)
    return [message for value in values if value for message in cluster.codec_for(topic).decode(value).messages]


def write_messages(cluster, topic, *messages, partition=0, key=None):
    producer = cluster.producer()
    producer.produce(cluster.name(topic), codec_for(topic).encode(messages), key, partition)
    assert producer.flush(60) == 0
