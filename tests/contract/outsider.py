"""A client and a runner written from docs/topics.md, with nothing but confluent-kafka, fastavro and schemas/."""

import io
import json
import threading
import time
import uuid
from pathlib import Path

import fastavro
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition, murmur2
from fastavro.schema import fingerprint, to_parsing_canonical_form

SCHEMAS = Path(__file__).parents[2] / "schemas" / "shoal_schemas"


class Wire:
    def __init__(self, name):
        self.schema = fastavro.parse_schema(json.loads((SCHEMAS / f"{name}.avsc").read_text()))
        self.header = b"\xc3\x01" + bytes.fromhex(fingerprint(to_parsing_canonical_form(self.schema), "CRC-64-AVRO"))

    def encode(self, kind, fields):
        buffer = io.BytesIO()
        fastavro.schemaless_writer(buffer, self.schema, {"messages": [(f"shoal.{kind}", fields)]})
        return self.header + buffer.getvalue()

    def decode(self, value):
        assert value[:10] == self.header
        options = {"return_record_name": True, "return_record_name_override": True}
        return fastavro.schemaless_reader(io.BytesIO(value[10:]), self.schema, **options)


class Outsider:
    def __init__(self, kafka, prefix):
        self.kafka, self.prefix, self.commands = kafka | {"log_level": 3}, prefix, Wire("Commands")
        self.producer = Producer(self.kafka | {"enable.idempotence": True})
        self.partitions = next(filter(None, self.read("layout", "Layouts", [0])))["partitions"]

    def command(self, partition, kind, **fields):
        self.producer.produce(f"{self.prefix}.commands", self.commands.encode(kind, fields), partition=partition)
        self.producer.flush()

    def submit(self, agenda_id, agenda, request_id):
        partition = murmur2(agenda_id.encode(), self.partitions)
        self.command(partition, "SubmitAgenda", agenda_id=agenda_id, agenda_json=agenda, request_id=request_id)

    def read(self, topic, schema, partitions, key=None):
        """Messages without repeats, and None whenever there is none for a moment."""
        wire, marks, consumer = Wire(schema), {}, Consumer(self.kafka | {"group.id": "unused"})
        consumer.assign([TopicPartition(f"{self.prefix}.{topic}", each, OFFSET_BEGINNING) for each in partitions])
        try:
            while True:
                record = consumer.poll(0.1)
                if record is None or record.error() or key not in (None, record.key()):
                    yield None
                    continue
                batch = wire.decode(record.value())
                if stamp := batch["stamp"]:
                    source = (record.partition(), stamp["source"], stamp["partition"])
                    if (place := (stamp["epoch"], stamp["offset"], stamp["index"])) <= marks.get(source, ()):
                        continue
                    marks[source] = place
                yield from batch["messages"]
        finally:
            consumer.close()


class Runner(threading.Thread):
    def __init__(self, outsider, operation_type, work):
        super().__init__(daemon=True)
        self.outsider, self.type, self.work = outsider, operation_type, work
        self.id, self.stopping = f"outside-{uuid.uuid4().hex}", threading.Event()

    def tell_all(self, kind, **fields):
        for partition in range(self.outsider.partitions):
            self.outsider.command(partition, kind, runner=self.id, **fields)

    def run(self):
        next_beat = 0
        for order in self.outsider.read("tasks.external", "Tasks", [0], self.id.encode()):
            if self.stopping.is_set():
                return self.tell_all("RunnerLeft", work_stopped=True)
            if time.monotonic() >= next_beat:
                self.tell_all("RunnerAlive", service="external", types=[{"type": self.type}], window=2)
                next_beat = time.monotonic() + 1
            if order:
                kind, task = order
                if kind == "shoal.StopAttempt" or (task["extras"] or {}).get("adopt"):
                    outcome = "AttemptFailed", {"error": "not running here", "retry": "lost"}
                else:
                    outcome = (
                        "AttemptSucceeded",
                        {"output_json": json.dumps(self.work(json.loads(task["payload_json"])))},
                    )
                self.outsider.command(task["partition"], outcome[0], attempt_id=task["attempt_id"], **outcome[1])
        return None
