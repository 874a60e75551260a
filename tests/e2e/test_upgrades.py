"""During a rolling upgrade, an old replica meets records that a newer one wrote."""

import asyncio
import io
import json

import pytest
from fastavro import schemaless_writer
from msgspec.structs import replace

from shoal.kafka.cluster import Cluster
from shoal.kafka.codec import OtherRelease, Undecodable, load_schema, schema_json
from shoal.kafka.reader import Reader
from shoal.messages.base import Answer, UsedSchema
from shoal.messages.commands import SubmitAgenda
from shoal.messages.runners import WorkspaceReleased
from shoal.messages.topics import AGENDAS, COMMANDS, DEAD_LETTERS, LAYOUT, WORKSPACES
from tests.support.kafka import read_messages, write_messages
from tests.support.waiting import eventually

AGENDA = json.dumps({"customerId": "acme", "operations": [{"name": "only", "type": "residentSample"}]})
NOVELTY = "shoal.Novelty", {}


class NewerRelease:
    """Every message has one more field, and there is one more message."""

    def __init__(self, cluster, topic):
        self._cluster, self._topic = cluster, topic
        schema = json.loads(schema_json(topic))
        messages = schema["fields"][1]["type"]["items"]
        for message in messages:
            if isinstance(message, dict):
                message["fields"].insert(0, {"name": "novel", "type": "string", "default": "new"})
        messages.insert(0, {"type": "record", "name": "Novelty", "fields": []})
        self._text = json.dumps(schema)
        self.header, self._schema = load_schema(self._text)

    def start(self):
        write_messages(
            self._cluster, LAYOUT, replace(self._cluster.layout, schemas=(UsedSchema(self.header, self._text),))
        )
        return self

    def record(self, *messages):
        schemaless_writer(body := io.BytesIO(), self._schema, {"messages": list(messages)})
        return self.header + body.getvalue()

    def write(self, *messages):
        producer = self._cluster.producer()
        producer.produce(self._cluster.name(self._topic), self.record(*messages), partition=0)
        assert producer.flush(60) == 0


def answers(cluster):
    return {each.request_id: each.status for each in read_messages(cluster, AGENDAS.events) if type(each) is Answer}


def test_an_old_owner_takes_what_it_can_read_and_stops_at_what_it_cannot(start_shoal):
    shoal = start_shoal(services=["scheduler"])
    cluster, scheduler = shoal.cluster, shoal.replica("scheduler")
    newer = NewerRelease(cluster, COMMANDS).start()
    newer.write(("shoal.SubmitAgenda", {"agenda_id": "a", "agenda_json": AGENDA, "request_id": "before"}))
    assert eventually(lambda: answers(cluster)) == {"before": 201}
    newer.write(NOVELTY)
    write_messages(cluster, COMMANDS, SubmitAgenda("b", AGENDA, request_id="after"))
    assert scheduler.popen.wait(60) == 2
    assert "a newer Shoal wrote Commands that this one cannot read; upgrade it" in scheduler.logs()
    assert (answers(cluster), read_messages(cluster, DEAD_LETTERS)) == ({"before": 201}, [])


async def test_an_old_reader_skips_no_event(cluster):
    newer, seen = NewerRelease(cluster, AGENDAS.events).start(), []
    newer.write(("shoal.Answer", {"request_id": "r", "status": 200}))
    newer.write(NOVELTY)
    reader = Reader(cluster, AGENDAS.events, lambda _partition, _key, events: seen.extend(events))
    with pytest.raises(OtherRelease):
        await asyncio.wait_for(reader.run(await reader.starts()), 60)
    assert seen == [Answer("r", 200)]


def test_a_header_that_no_release_has_listed_for_that_topic_is_garbage(cluster):
    newer = NewerRelease(cluster, AGENDAS.events)
    record = newer.record(("shoal.Answer", {"request_id": "r", "status": 200}))
    with pytest.raises(Undecodable):
        cluster.codec_for(AGENDAS.events).decode(record)
    newer.start()
    assert cluster.codec_for(AGENDAS.events).decode(record).messages == [Answer("r", 200)]
    with pytest.raises(Undecodable):
        cluster.codec_for(COMMANDS).decode(record)


def test_a_release_lists_its_schemas_once(cluster):
    Cluster.connect(cluster.config)
    (layout,) = read_messages(cluster, LAYOUT)
    assert cluster.codec_for(COMMANDS).header in {used.header for used in layout.schemas}


def test_a_topic_of_one_message_can_gain_another(cluster):
    record = NewerRelease(cluster, WORKSPACES).start().record(("shoal.WorkspaceReleased", {"progress_id": "p"}))
    assert cluster.codec_for(WORKSPACES).decode(record).messages == [WorkspaceReleased("p")]
