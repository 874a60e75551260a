"""The Kafka runtime against a real broker, with a toy core."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest
from confluent_kafka import KafkaException, TopicPartition
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, ConfigSource, NewPartitions

from shoal.config import Config, ConfigError
from shoal.config.kafka import KafkaConfig
from shoal.kafka import host as host_module
from shoal.kafka.cluster import Cluster, close_member
from shoal.kafka.codec import codec_for
from shoal.kafka.feed import FeedReader
from shoal.kafka.host import Host
from shoal.kafka.log import KafkaLog, Outputs
from shoal.kafka.marks import advance
from shoal.kafka.outbox import Outbox
from shoal.kafka.owner import Output
from shoal.messages.topics import AGENDAS, COMMANDS, DEAD_LETTERS, SCHEDULER_STATE, TASKS, TOPICS
from tests.support.kafka import new_cluster, read_messages, write_messages
from tests.support.tally import ABANDONED, Tally, TallyByTens, counts, order
from tests.support.waiting import eventually, eventually_async


class Calls:
    def __init__(self):
        self.made = []

    def perform(self, partition, effects):
        self.made += effects

    def drop(self, partition):
        pass


class Replica:
    def __init__(self, cluster, data, core, instance):
        self.calls, self._stop = Calls(), threading.Event()
        self.host = Host(Config(data=data, instance=instance), cluster, core, effects=self.calls)
        self._running = ThreadPoolExecutor(1).submit(self.host.run, self._stop)
        eventually(lambda: self.host.ready or self._running.done())

    def stop(self):
        self._stop.set()
        self._running.result(60)

    def crash(self):
        self.host._hand_over = lambda partitions: None
        self.stop()


@pytest.fixture
def start(tmp_path, cluster):
    replicas = []

    def start(core=Tally, instance="only", on=cluster):
        replicas.append(Replica(on, tmp_path, core, instance))
        return replicas[-1]

    yield start
    for replica in replicas:
        replica.stop()


def told(cluster, partition=0):
    marks = {}
    records = [record for run in cluster.read_to_end(AGENDAS.events, partition) for record in run]
    batches = [codec_for(AGENDAS.events).decode(record.value()) for record in records]
    return counts(message for stamp, messages in batches if advance(marks, stamp) for message in messages)


def wait_for(cluster, *expected):
    eventually(lambda: len(told(cluster)) >= len(expected))
    assert told(cluster) == list(expected)


def set_topic(cluster, topic, key, value):
    entry = ConfigEntry(key, value, incremental_operation=AlterConfigOpType.SET)
    admin, resource = cluster.admin(), ConfigResource("topic", cluster.name(topic), incremental_configs=[entry])
    admin.incremental_alter_configs([resource])[resource].result()
    eventually(lambda: admin.describe_configs([resource])[resource].result()[key].value == value)


def test_state_timers_and_effects_survive_a_stop_a_crash_and_a_lost_disk(cluster, start, tmp_path):
    first = start()
    write_messages(cluster, COMMANDS, order("done", "call"), order("done", "called"), order("a"))
    wait_for(cluster, ("a", 1))
    first.stop()
    second = start()
    write_messages(cluster, COMMANDS, order("open", "call"), order("a"), order("b", "later", 300))
    eventually(lambda: second.calls.made and ("a", 2) in told(cluster))
    second.crash()
    for file in tmp_path.rglob("*.sqlite*"):
        file.unlink()
    third = start()
    wait_for(cluster, ("a", 1), ("a", 2), ("b", 1))
    assert counts(read_messages(cluster, AGENDAS.events))[:2] == [("a", 1), ("a", 2)]
    assert counts(read_messages(cluster, AGENDAS.events)).count(("a", 2)) == 2
    assert (first.calls.made, second.calls.made, third.calls.made) == (["done"], ["open"], ["open"])


def test_a_bulk_load_is_checkpointed_without_waiting_for_the_clock(cluster, start, monkeypatch):
    for name, value in (("CHECKPOINT_MS", 10**9), ("QUIET_CHECKPOINT_MS", 10**9), ("MOST_UNSAVED_WORK", 50)):
        monkeypatch.setattr(host_module, name, value)
    start()
    write_messages(cluster, COMMANDS, *[order("a")] * 60)
    eventually(lambda: counts(read_messages(cluster, AGENDAS.view)) == [("a", 60)])


@pytest.mark.parametrize("same_machine", [False, True])
def test_only_fleeting_topics_go_without_fsync_and_only_on_one_machine(kafka, same_machine):
    with new_cluster(kafka, same_machine=same_machine) as cluster:
        resources = {ConfigResource("topic", cluster.name(topic)): topic.name for topic in TOPICS}
        admin = cluster.admin()
        described = admin.describe_configs(list(resources))
        settings = {name: described[resource].result()["flush.messages"] for resource, name in resources.items()}
    unsynced = {name for name, it in settings.items() if it.source == ConfigSource.DYNAMIC_TOPIC_CONFIG.value}
    assert unsynced == ({"status", "oarfish.answers", *(it.name for it in TASKS.values())} if same_machine else set())


def test_a_new_version_takes_over_after_a_crash(cluster, start):
    old = start()
    write_messages(cluster, COMMANDS, order("a"))
    wait_for(cluster, ("a", 1))
    old.crash()
    start(TallyByTens)
    wait_for(cluster, ("a", 1), ("a", 10))


def test_poison_is_parked_and_the_partition_moves_on(cluster, start):
    start()
    producer = cluster.producer()
    producer.produce(cluster.name(COMMANDS), b"not Avro", partition=0)
    producer.flush()
    write_messages(cluster, COMMANDS, order("a"), order("a", "throw"), order("a"))
    wait_for(cluster, ("a", 1), ("a", ABANDONED), ("a", 2))
    eventually(lambda: len({letter.offset for letter in read_messages(cluster, DEAD_LETTERS)}) == 2)


def test_a_fenced_owner_cannot_checkpoint_and_rejoins(cluster, start, monkeypatch, caplog):
    monkeypatch.setattr(host_module, "QUIET_CHECKPOINT_MS", 100)
    start()
    usurper = KafkaLog(cluster, Tally, 0, Outputs(cluster))
    write_messages(cluster, COMMANDS, order("a"))
    eventually(lambda: "rejoining the group" in caplog.text)
    eventually(lambda: counts(read_messages(cluster, AGENDAS.view)) == [("a", 1)])
    with pytest.raises(KafkaException, match=r"(?i)fenced"):
        usurper.commit([Output(SCHEDULER_STATE, 0, "counts/a", None)]).result()
    write_messages(cluster, COMMANDS, order("a"))
    wait_for(cluster, ("a", 1), ("a", 2))


def test_a_static_member_that_is_fenced_joins_anew(cluster, start, caplog):
    start()
    group = f"{cluster.config.prefix}.tally"
    twin = cluster.consumer(
        group_id=group,
        group_instance_id="tally-only",
        group_protocol="classic",
        partition_assignment_strategy="cooperative-sticky",
    )
    twin.subscribe([cluster.name(COMMANDS)])
    eventually(lambda: "rejoining the group" in caplog.text)
    close_member(twin)
    write_messages(cluster, COMMANDS, order("a"))
    wait_for(cluster, ("a", 1))


def test_an_output_that_the_broker_refuses_leaves_no_gap(cluster, start, caplog):
    start()
    set_topic(cluster, AGENDAS.events, "max.message.bytes", "1000")
    write_messages(cluster, COMMANDS, order("", "shout", 2000))
    write_messages(cluster, COMMANDS, order("a"))
    eventually(lambda: "rejoining the group" in caplog.text)
    assert told(cluster) == []
    set_topic(cluster, AGENDAS.events, "max.message.bytes", "1000000")
    wait_for(cluster, ("x" * 2000, 0), ("a", 1))


def test_partitions_move_between_replicas_and_added_ones_are_not_used(kafka, start):
    with new_cluster(kafka, partitions=2) as cluster:
        first = start(instance="", on=cluster)
        write_messages(cluster, COMMANDS, order("a", "forward", 0), partition=1)
        wait_for(cluster, ("a", 1))
        second = start(instance="", on=cluster)
        eventually(lambda: len(first.host.partitions) == len(second.host.partitions) == 1)
        first.crash()
        write_messages(cluster, COMMANDS, order("a", "forward", 0), partition=1)
        wait_for(cluster, ("a", 1), ("a", 2))
        second.stop()

        admin, inbox = cluster.admin(), cluster.name(COMMANDS)
        admin.create_partitions([NewPartitions(inbox, 5)])[inbox].result()
        again = Cluster.connect(msgspec.structs.replace(cluster.config, partitions=5))
        assert {again.partition_of(str(key)) for key in range(100)} == {0, 1}
        third = start(on=again)
        assert third.host.partitions == [0, 1]
        third.stop()


async def test_a_late_reader_gets_the_view_and_then_only_newer_events(cluster, start):
    first = start()
    for name in "aab":
        write_messages(cluster, COMMANDS, order(name))
    wait_for(cluster, ("a", 1), ("a", 2), ("b", 1))
    first.stop()
    admin, place = cluster.admin(), TopicPartition(cluster.name(AGENDAS.events), 0, 1)
    admin.delete_records([place])[place].result()
    start()
    seen = []
    reader = FeedReader(cluster, AGENDAS, lambda partition, key, events: seen.extend(counts(events)))
    following, outbox = asyncio.create_task(reader.follow()), Outbox(cluster)
    await outbox.confirmation(COMMANDS, 0, order("b"))
    await eventually_async(lambda: ("b", 2) in seen)
    assert sorted(seen) == [("a", 2), ("b", 1), ("b", 2)]
    following.cancel()
    await asyncio.gather(following, outbox.close(), return_exceptions=True)


def test_wrong_topic_settings_are_reported_at_start(cluster):
    set_topic(cluster, COMMANDS, "message.timestamp.type", "CreateTime")
    with pytest.raises(ConfigError, match=r"commands has message\.timestamp\.type=CreateTime; set it to LogAppendTime"):
        Cluster.connect(cluster.config)
    set_topic(cluster, COMMANDS, "message.timestamp.type", "LogAppendTime")
    set_topic(cluster, SCHEDULER_STATE, "max.message.bytes", "1000")
    with pytest.raises(ConfigError, match=r"scheduler\.state takes too small records"):
        Cluster.connect(cluster.config)


@pytest.mark.parametrize("key", ["message.timeout.ms", "enable.gapless.guarantee", "acks", "delivery.timeout.ms"])
def test_settings_that_could_leave_gaps_are_refused(kafka, key):
    with pytest.raises(ConfigError, match=f"may not set {key}"):
        Cluster(KafkaConfig(client=kafka | {key: 1}))


def test_an_unknown_client_setting_is_named(kafka):
    with pytest.raises(ConfigError, match=r"sasl\.pasword"):
        Cluster.connect(KafkaConfig(client=kafka | {"sasl.pasword": "x"}))
