"""Scynet's streams, on the wire."""

import itertools
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from confluent_kafka import OFFSET_BEGINNING, TopicPartition
from grpc_health.v1 import health_pb2, health_pb2_grpc

from shoal.kafka.codec import codec_for
from shoal.messages.topics import STREAM
from shoal.stubs import scynet_pb2 as pb
from shoal.stubs.streams_pb2 import Settlement
from tests.e2e.hatchery.conftest import committed, listed
from tests.support.names import fresh
from tests.support.scynet import Wire, refused, texts
from tests.support.waiting import eventually

NUMBERS = [str(number) for number in range(40)]


def test_a_message_comes_back_as_it_was_published(wire):
    sent = [
        pb.DataMessage(data=bytes(range(256)), key=2**64 - 1, partitionKey="żółw"),
        pb.DataMessage(key=1, index="77", partition=9, redelivary=True),
    ]
    wire.publish(stream := fresh())
    live = wire.subscribe(stream, strongOrdering=True)
    indexes = wire.publish(stream, *sent)
    from_memory, from_kafka = wire.pull(live, 2), wire.pull(wire.subscribe(stream, strongOrdering=True), 2)
    assert from_memory == from_kafka
    assert [(each.data, each.key, each.partitionKey, each.index, each.redelivary) for each in from_kafka] == [
        (each.data, each.key, each.partitionKey, index, False) for each, index in zip(sent, indexes, strict=True)
    ]


def test_a_stream_is_a_topic_of_avro_records_that_others_may_write_to(system, wire):
    wire.publish(stream := fresh(), pb.DataMessage(data=b"ours", key=7))
    topic, id = listed(system, "stream", stream)["topic"], wire.subscribe(stream)
    consumer = system.cluster.consumer()
    consumer.assign([TopicPartition(topic, 0, OFFSET_BEGINNING)])
    (record,) = codec_for(STREAM).decode(consumer.poll(60).value()).messages
    consumer.close()
    assert (record.data, int.from_bytes(record.key)) == (b"ours", 7)
    producer = system.cluster.producer()
    producer.produce(topic, b"theirs", partition=0)
    producer.flush(60)
    assert texts(wire.pull(id, 2)) == ["ours", "theirs"]


def test_a_key_keeps_to_one_partition_and_to_its_order(wire):
    id = wire.filled(*(pb.DataMessage(data=b"%d" % n, partitionKey=f"key-{n % 8}") for n in range(40)))
    by_key = {}
    for message in wire.pull(id, 40):
        by_key.setdefault((message.partitionKey, message.partition), []).append(int(message.data))
    assert sorted(by_key.values()) == [list(range(start, 40, 8)) for start in range(8)]
    assert len({partition for _, partition in by_key}) > 1


def test_the_group_never_commits_past_an_unacknowledged_message(system, wire):
    id = wire.filled("a", "b", "c", "d")
    group = listed(system, "subscription", id)["group"]
    a, b, c, _ = wire.pull(id, 4)
    wire.ack(id, c, b)
    assert committed(system, group) == {}
    wire.ack(id, a, a)
    assert committed(system, group) == {0: 3}
    eventually(lambda: [listed(system, "subscription", id)[name] for name in ("lag", "outstanding")] == [1, 1])
    eventually(
        lambda: re.search(
            r"(?m)^shoal_subscription_largest_lag [1-9]", system.replica("hatchery").health("/metrics").text
        )
    )


def test_an_overdue_message_returns_as_a_redelivery(wire):
    id = wire.filled("late", extras={"acknowledge_seconds": 0.2})
    first, second = wire.pull(id, 2)
    assert (first.redelivary, second.redelivary, second.index) == (False, True, first.index)


def test_the_buffer_bounds_what_is_outstanding(wire):
    id = wire.filled(*NUMBERS, bufferSize=3)
    first = wire.drain(id)
    assert texts(first) == ["0", "1", "2"]
    wire.ack(id, first[1])
    assert texts(wire.drain(id)) == ["3"]


def test_a_full_subscription_holds_up_neither_the_publisher_nor_another(wire):
    wire.publish(stream := fresh(), "first")
    stuck, lively = wire.subscribe(stream, bufferSize=1), wire.subscribe(stream)
    held = wire.pull(stuck, 1)
    for _ in range(3):
        wire.publish(stream, *["x" * 50_000] * 60)
    assert len(wire.pull(lively, 181)) == 181
    assert wire.drain(stuck) == []
    wire.ack(stuck, *held)
    wire.subscribe(stream, stuck, bufferSize=500)
    assert len(wire.pull(stuck, 180)) == 180


def test_strong_ordering_is_one_order_across_keys_through_redelivery(wire):
    id = wire.filled(*NUMBERS, spread=True, strongOrdering=True)
    first = wire.pull(id, 10)
    wire.ack(id, *first[:4])
    wire.settle(id, nack=[first[4]])
    assert texts(first) == NUMBERS[:10]
    assert [(each.data.decode(), each.redelivary) for each in wire.drain(id)] == [(n, int(n) < 10) for n in NUMBERS[4:]]


def test_ordered_subscribers_agree_on_the_order_of_concurrent_publishers(wire):
    wire.publish(stream := fresh())
    live = wire.subscribe(stream, strongOrdering=True)

    def publish(name):
        for start in range(0, 50, 5):
            wire.publish(stream, *(f"{name}{n:02}" for n in range(start, start + 5)), spread=True)

    with ThreadPoolExecutor() as pool:
        done = pool.map(publish, "abcd")
        seen = texts(wire.pull(live, 200))
        list(done)
    assert seen == texts(wire.pull(wire.subscribe(stream, strongOrdering=True), 200))
    assert all([each for each in seen if each[0] == name] == [f"{name}{n:02}" for n in range(50)] for name in "abcd")


def test_a_closed_stream_gives_an_ordered_subscription_back_from_its_first_unacknowledged(system, wire):
    id = wire.filled(*NUMBERS, spread=True, strongOrdering=True)
    call = wire.StreamingPull(pb.StreamingPullRequest(id=id))
    first = [reply.message for reply in itertools.islice(call, 40)]
    wire.ack(id, *first[:5])
    wire.publish(listed(system, "subscription", id)["stream"], "later")
    assert wire.drain(id) == []  # another reader would overtake
    call.cancel()
    assert texts(first) == NUMBERS
    assert texts(wire.pull(id, 36)) == [*NUMBERS[5:], "later"]


def test_a_seek_moves_every_partition(system, wire):
    indexes = wire.publish(stream := fresh(), *NUMBERS, spread=True)
    id = wire.subscribe(stream)
    wire.Seek(pb.SeekRequest(id=id, index=indexes[30]))
    assert sum(committed(system, listed(system, "subscription", id)["group"]).values()) == 30
    wire.settle(id, acknowledge=(later := wire.drain(id)))
    assert sorted(texts(later)) == NUMBERS[30:]
    wire.Seek(pb.SeekRequest(id=id, index=indexes[12]))
    assert sorted(texts(wire.drain(id))) == NUMBERS[12:]


@pytest.mark.parametrize(("key", "rest"), [(0, "abcde"), (6, "bcde"), (90, "bcde"), (91, "de"), (2**64 - 1, "")])
def test_a_seek_by_key_finds_the_first_that_is_at_least_that(wire, key, rest):
    keys = {"a": 5, "b": 90, "c": 7, "d": 2**63, "e": 1}
    messages = [pb.DataMessage(data=name.encode(), key=key, partitionKey=name) for name, key in keys.items()]
    id = wire.filled(*messages, strongOrdering=True)
    wire.Seek(pb.SeekRequest(id=id, key=key))
    assert "".join(texts(wire.drain(id))) == rest


def test_an_acknowledgement_from_before_a_seek_does_nothing(system, wire):
    id = wire.filled("a")
    (before,) = wire.pull(id, 1)
    wire.Seek(pb.SeekRequest(id=id, index=before.index))
    (after,) = wire.pull(id, 1)
    group = listed(system, "subscription", id)["group"]
    wire.ack(id, before)
    assert committed(system, group) == {}
    wire.ack(id, after)
    assert committed(system, group) == {0: 1}


def test_an_ordered_subscription_flows_again_after_a_dead_letter(wire):
    extras = {"dead_letter_stream": (dead := fresh("dead")), "maximum_deliveries": 3}
    id = wire.filled("good", "poison", "next", "last", spread=True, strongOrdering=True, extras=extras)
    wire.ack(id, *wire.pull(id, 1))
    for _ in range(3):
        batch = wire.pull(id, 3)
        assert texts(batch) == ["poison", "next", "last"]
        wire.settle(id, nack=batch)
    assert texts(wire.pull(id, 2)) == ["next", "last"]
    (letter,) = wire.pull(wire.subscribe(dead), 1)
    assert (letter.data, letter.partitionKey) == (b"poison", "poison")


def test_an_idle_subscription_is_deleted_with_its_group_and_a_waiting_one_is_not(system, wire):
    wire.publish(stream := fresh())
    waiting = wire.subscribe(stream, timeout=2)
    call = wire.StreamingPull(pb.StreamingPullRequest(id=waiting))
    idle = wire.subscribe(stream, timeout=3)
    group, admin = listed(system, "subscription", idle)["group"], system.cluster.admin()

    def has_group():
        return group in [each.group_id for each in admin.list_consumer_groups().result().valid]

    assert has_group()
    eventually(lambda: not has_group(), every=0.2)
    with refused("NOT_FOUND"):
        wire.drain(idle)
    wire.publish(stream, "still here")
    assert next(call).message.data == b"still here"
    wire.Unsubscribe(pb.UnsubscribeRequest(id=waiting))
    with refused("NOT_FOUND"):
        next(call)


def test_subscribing_again_keeps_the_place_and_unsubscribing_forgets_it(wire):
    wire.publish(stream := fresh(), "a", "b")
    id = wire.subscribe(stream)
    wire.ack(id, *wire.pull(id, 1))
    assert texts(wire.drain(wire.subscribe(stream, id))) == ["b"]
    with refused("ALREADY_EXISTS", "strongOrdering"):
        wire.subscribe(stream, id, strongOrdering=True)
    wire.Unsubscribe(pb.UnsubscribeRequest(id=id))
    assert texts(wire.drain(wire.subscribe(stream, id))) == ["a", "b"]


def test_a_pull_answers_with_nothing_before_its_deadline(wire):
    assert not wire.Pull(pb.PullRequest(id=wire.filled()), timeout=2).messages


def test_a_deleted_stream_starts_afresh(system, wire):
    wire.publish(stream := fresh(), "old")
    id, topic = wire.subscribe(stream), listed(system, "stream", stream)["topic"]
    with refused("FAILED_PRECONDITION", id):
        wire.DeleteStream(pb.AgentRequest(uuid=stream))
    wire.Unsubscribe(pb.UnsubscribeRequest(id=id))
    wire.DeleteStream(pb.AgentRequest(uuid=stream))
    wire.publish(stream, "new")
    assert texts(wire.drain(wire.subscribe(stream))) == ["new"]
    admin = system.cluster.admin()
    eventually(lambda: topic not in admin.list_topics(timeout=30).topics)


def test_any_string_is_an_id_of_its_own(wire):
    ids = ["a.b", "a_b", "A.B", "..", " ", "🐟/\0\n", "x" * 9000, "x" * 9001]
    for id in ids:
        wire.publish(id, id)
    assert [texts(wire.drain(wire.subscribe(id, id))) for id in ids] == [[id] for id in ids]


def test_bad_input_is_named(wire):
    wire.publish(stream := fresh(), "only")
    id, ack, seek = wire.subscribe(stream), pb.AcknowledgeRequest, pb.SeekRequest
    too_large = pb.PublishRequest(agentId=stream, message=[pb.DataMessage(), pb.DataMessage(data=bytes(100_001))])
    invalid = [
        (wire.Publish, too_large, "message[1].data has 100001 bytes, over the limit of 100000"),
        (wire.Publish, pb.PublishRequest(), "agentId"),
        (wire.Subscribe, pb.SubscriptionRequest(agetnId=stream), "id"),
        (wire.Subscribe, pb.SubscriptionRequest(id="x"), "agetnId or agentType"),
        (wire.Subscribe, pb.SubscriptionRequest(id="x" * 20_000, agetnId=stream), "16384"),
        *((wire.Acknowledge, ack(id=id, acknowledgeMessage=bad), "acknowledgeMessage") for bad in BAD_INDEXES),
        *((wire.Seek, seek(id=id, index=bad), "index") for bad in BAD_INDEXES),
        (wire.Acknowledge, ack(id=id, acknowledgeMessage="0", partition=3), "partition"),
        (wire.Seek, seek(id=id), "index or a key"),
        (wire.Settle, Settlement(id=id, nack=["no"]), "nack"),
        (wire.Settle, Settlement(id=id, extend_seconds=float("nan")), "extend_seconds"),
        (wire.RegisterAgent, pb.AgentRegisterRequest(), "uuid"),
        (wire.RegisterComponent, pb.ComponentRegisterRequest(uuid="c", address="no port"), "host:port"),
    ]
    unknown = [
        (wire.Subscribe, pb.SubscriptionRequest(id="x", agetnId="nobody")),
        (wire.Subscribe, pb.SubscriptionRequest(id="x", agentType="nobody")),
        (wire.Pull, pb.PullRequest(id="nobody")),
        (lambda request: next(wire.StreamingPull(request)), pb.StreamingPullRequest(id="nobody")),
        (wire.Acknowledge, ack(id="nobody", acknowledgeMessage="0")),
        (wire.Seek, seek(id="nobody", key=1)),
        (wire.Unsubscribe, pb.UnsubscribeRequest(id="nobody")),
        (wire.UnregisterComponent, pb.ComponentUnregisterRequest(uuid="nobody")),
        (wire.AgentStopped, pb.AgentStoppedEvent(agent=pb.Agent(uuid="nobody"))),
    ]
    for call, request, saying in invalid:
        with refused("INVALID_ARGUMENT", saying):
            call(request)
    for call, request in unknown:
        with refused("NOT_FOUND", "nobody"):
            call(request)
    assert texts(wire.drain(id)) == ["only"]


BAD_INDEXES = ["", "abc", "-1", "1.0", " 0", "٠", "9" * 5000, "1", str(63 << 50)]  # noqa: RUF001


def test_only_the_health_check_needs_no_token(system):
    stranger = Wire(system.connection["hatchery"], "")
    with refused("UNAUTHENTICATED", "authorization"):
        stranger.publish("x", "x")
    reply = health_pb2_grpc.HealthStub(stranger.channel).Check(
        health_pb2.HealthCheckRequest(service="Scynet.Publisher")
    )
    assert reply.status == reply.SERVING
