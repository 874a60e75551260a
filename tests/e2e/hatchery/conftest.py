import pytest
from confluent_kafka import ConsumerGroupTopicPartitions

from tests.support.scynet import OldComponent, Wire
from tests.support.system import Services

CONFIG = """
[hatchery]
message_bytes = 100000
acknowledge_seconds = 600
reconcile_seconds = 0.1
component_silence_seconds = 2
"""


@pytest.fixture(scope="package")
def system(kafka):
    with Services(kafka, CONFIG, ["hatchery", "scheduler", "agenda-api"]) as running:
        yield running
        assert "Traceback" not in running.logs("hatchery"), running.logs("hatchery")


@pytest.fixture(scope="package")
def wire(system):
    return Wire(system.connection["hatchery"], system.token)


@pytest.fixture
def component(wire):
    """`component(type)` starts one, as the operator or on a given wire."""
    made = []
    yield lambda *types, wire=wire: made.append(OldComponent(wire, *types)) or made[-1]
    for each in made:
        each.close()


def listed(system, kind, id):
    """What the REST API shows of it, if anything."""
    return next(iter(system.http.get(f"/hatchery/{kind}s", params={"id": id}).json()["all"]), None)


def token_for(system, *customer_ids, **fields):
    made = system.new_token(*customer_ids, **fields)
    return Wire(system.connection["hatchery"], made["token"]), made["id"]


def committed(system, group):
    """What Kafka's own tools show: the offset of each partition that is past its start."""
    admin = system.cluster.admin()
    found = admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)])[group].result()
    return {place.partition: place.offset for place in found.topic_partitions if place.offset > 0}
