"""One installation's topics, and clients that are set up safely for them."""

import logging
import math
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, TypeVar

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Producer, TopicPartition, murmur2
from confluent_kafka import Message as KafkaRecord
from confluent_kafka.admin import AdminClient, ClusterMetadata, ConfigResource
from confluent_kafka.cimpl import NewTopic
from msgspec.structs import replace
from tenacity import before_sleep_log, retry, retry_if_exception, wait_exponential

from shoal.config import ConfigError
from shoal.config.kafka import KafkaConfig
from shoal.kafka.codec import REGISTRY_MARKER, Codec, Undecodable, Writer, codec_for, load_schema, schema_json
from shoal.kafka.outage import Outage
from shoal.messages.base import Layout, UsedSchema
from shoal.messages.topics import LAYOUT, MAXIMUM_RECORD_BYTES, TOPICS, Topic

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
Client = TypeVar("Client")

_CLIENT_DEFAULTS = {
    "log_level": 2,  # each of a service's many clients would tell of the same outage; `Outage` does it once
    "reconnect.backoff.ms": 20,
    "reconnect.backoff.max.ms": 250,
    "retry.backoff.ms": 20,
    "retry.backoff.max.ms": 250,
}
_PRODUCER = {
    "enable.idempotence": True,
    "acks": "all",
    "partitioner": "murmur2_random",
    "message.max.bytes": MAXIMUM_RECORD_BYTES,
}
_GAPLESS = {"message.timeout.ms": 0, "enable.gapless.guarantee": True, "retries": 2**31 - 1}
_CONSUMER_DEFAULTS = {"fetch.queue.backoff.ms": 10, "fetch.error.backoff.ms": 100, "queued.max.messages.kbytes": 16384}
_CONSUMER = {"enable.auto.commit": False, "isolation.level": "read_committed", "allow.auto.create.topics": False}
_ALIASES = ("delivery.timeout.ms", "request.required.acks", "message.send.max.retries", "transactional.id", "group.id")
FIXED_SETTINGS = frozenset({*_PRODUCER, *_GAPLESS, *_CONSUMER, *_ALIASES})
"""Work could be lost if these were changed."""
_NO_FSYNC = {"flush.messages": str(2**63 - 1)}
_SETTINGS_THAT_MATTER = ("cleanup.policy", "message.timestamp.type", "unclean.leader.election.enable")
# Only the transactional calls flag their errors as retriable.
_PASSING = {
    KafkaError._TRANSPORT,
    KafkaError._TIMED_OUT,
    KafkaError._TIMED_OUT_QUEUE,
    KafkaError._ALL_BROKERS_DOWN,
    KafkaError._RESOLVE,
    KafkaError._DESTROY_BROKER,
    KafkaError._UNKNOWN_BROKER,
    KafkaError._WAIT_COORD,
    KafkaError._NOENT,  # "no leaders found"
    KafkaError._UNKNOWN_PARTITION,
    KafkaError.UNKNOWN_TOPIC_OR_PART,
    KafkaError.UNKNOWN_TOPIC_ID,
    KafkaError.LEADER_NOT_AVAILABLE,
    KafkaError.NOT_LEADER_FOR_PARTITION,
    KafkaError.FENCED_LEADER_EPOCH,
    KafkaError.UNKNOWN_LEADER_EPOCH,
    KafkaError.OFFSET_NOT_AVAILABLE,
    KafkaError.BROKER_NOT_AVAILABLE,
    KafkaError.REPLICA_NOT_AVAILABLE,
    KafkaError.KAFKA_STORAGE_ERROR,
    KafkaError.NOT_CONTROLLER,
    KafkaError.NOT_COORDINATOR,
    KafkaError.COORDINATOR_NOT_AVAILABLE,
    KafkaError.COORDINATOR_LOAD_IN_PROGRESS,
    KafkaError.NETWORK_EXCEPTION,
    KafkaError.REQUEST_TIMED_OUT,
    KafkaError.THROTTLING_QUOTA_EXCEEDED,
}


def _is_passing(error: BaseException) -> bool:
    if not isinstance(error, KafkaException):
        return False
    cause: KafkaError = error.args[0]
    return cause.retriable() or cause.code() in _PASSING


until_kafka_answers = retry(
    retry=retry_if_exception(_is_passing),
    wait=wait_exponential(multiplier=0.05, max=1),
    before_sleep=before_sleep_log(logger, logging.DEBUG),
)
"""Repeats a call for as long as the broker is away. No service has anything else to do meanwhile."""


class Cluster:
    layout: Layout

    def __init__(self, config: KafkaConfig) -> None:
        if "bootstrap.servers" not in config.client:
            raise ConfigError('no broker is set; add "bootstrap.servers" to [kafka.client], or use `shoal up`')
        if fixed := sorted(FIXED_SETTINGS & config.client.keys()):
            raise ConfigError(f"[kafka.client] may not set {', '.join(fixed)}: Shoal could lose work; remove it")
        self.config = config
        self._registry = None
        if config.schema_registry:
            from shoal.kafka.registry import SchemaRegistry  # its HTTP client is slow to import

            self._registry = SchemaRegistry(config.schema_registry)
        self._headers: dict[Topic, bytes] = {}
        self._codecs: dict[Topic, Codec] = {}

    @classmethod
    def connect(cls, config: KafkaConfig) -> "Cluster":
        """Wait for the broker, create the topics that are missing, and check those that are not."""
        cluster = cls(config)
        admin, existing = cluster.reach()
        layout, brokers = cluster.name(LAYOUT), len(existing.brokers)
        if layout not in existing.topics:
            cluster._create(admin, [LAYOUT], 1, brokers)
        cluster.layout = cluster._agree_on_layout(cluster._choose_headers())
        missing = [topic for topic in TOPICS if cluster.name(topic) not in {layout, *existing.topics}]
        cluster._create(admin, missing, cluster.partitions, brokers)
        cluster._check(admin)
        return cluster

    def inspect(self) -> None:
        """Check the topics as `connect` does, but create none."""
        admin, existing = self.reach()
        missing = [self.name(topic) for topic in TOPICS if self.name(topic) not in existing.topics]
        if missing:
            others = f" and {len(missing) - 1} more" * (len(missing) > 1)
            raise ConfigError(f"there is no topic {missing[0]}{others}; start a service, or check [kafka] prefix")
        self.layout = self._agree_on_layout({})
        self._check(admin)

    def reach(self, timeout_seconds: float = math.inf) -> tuple[AdminClient, ClusterMetadata]:
        """Wait for the broker to answer. A refused password, or running out of time, is a ConfigError."""
        outage, deadline = Outage(self.address), time.monotonic() + timeout_seconds
        admin = self._client(AdminClient, {}, {"error_cb": outage.note})
        while True:
            outage.wait()
            with suppress(KafkaException):
                return admin, admin.list_topics(timeout=2)
            admin.poll(0)
            if outage.is_refusal or time.monotonic() > deadline:
                raise ConfigError(outage.explanation)

    @property
    def address(self) -> str:
        return str(self.config.client["bootstrap.servers"])

    @property
    def partitions(self) -> int:
        return self.layout.partitions

    def partitions_of(self, topic: Topic) -> range:
        return range(self.partitions if topic.partitioned else 1)

    def partition_of(self, key: str) -> int:
        return murmur2(key.encode(), self.layout.partitions)

    def name(self, topic: Topic) -> str:
        return f"{self.config.prefix}.{topic.name}"

    def codec_for(self, topic: Topic) -> Codec:
        """Writes in this installation's framing, and reads what any of its replicas writes, older or newer."""
        if topic not in self._codecs:
            self._codecs[topic] = Codec(topic, self._headers.get(topic), self._look_up)
        return self._codecs[topic]

    def new_topic(self, name: str, partitions: int, settings: Mapping[str, str], brokers: int) -> NewTopic:
        replicas = self.config.replication_factor or min(3, brokers)
        return NewTopic(name, partitions, replicas, config={**settings, "min.insync.replicas": str(min(2, replicas))})

    def admin(self) -> AdminClient:
        return self._client(AdminClient, {}, {})

    def producer(self, **settings: Any) -> Producer:
        """Never gives up on a record, and fails for good rather than leave a gap. Write `linger_ms` for linger.ms."""
        fixed = _PRODUCER if "transactional_id" in settings else _PRODUCER | _GAPLESS
        producer = self._client(Producer, {"linger.ms": 0}, fixed | _dotted(settings))
        # One that finds itself unconnected when it asks for its id waits half a second to ask again.
        with suppress(KafkaException):
            producer.list_topics(self.name(LAYOUT), timeout=0.5)
        return producer

    def consumer(self, **settings: Any) -> Consumer:
        fixed = {"group.id": f"{self.config.prefix}.reader", "auto.offset.reset": "earliest"} | _CONSUMER
        return self._client(Consumer, _CONSUMER_DEFAULTS, fixed | _dotted(settings))

    def _client(
        self, kind: Callable[[dict[str, Any]], Client], defaults: Mapping[str, Any], fixed: Mapping[str, Any]
    ) -> Client:
        try:
            return kind({**_CLIENT_DEFAULTS, **defaults, **self.config.client, **fixed})
        except KafkaException as error:
            raise ConfigError(f"[kafka.client] is not valid: {error.args[0].str()}") from None

    def read_to_end(self, topic: Topic, partition: int, offset: int = OFFSET_BEGINNING) -> Iterator[list[KafkaRecord]]:
        """The committed records that a partition has now, a run at a time."""
        consumer = self.consumer(enable_partition_eof=True, fetch_wait_max_ms=10, auto_offset_reset="error")
        try:
            # Without a known leader, the look-up of the first offset would be put off for half a second.
            until_kafka_answers(consumer.list_topics)(self.name(topic), timeout=5)
            consumer.assign([TopicPartition(self.name(topic), partition, offset)])
            while True:
                records = take(consumer, 1.0)
                errors = [error for record in records if (error := record.error())]
                yield [record for record in records if not record.error()]
                for error in errors:
                    if error.code() == KafkaError._PARTITION_EOF:
                        return
                    if not _is_passing(KafkaException(error)):
                        raise KafkaException(error)
        finally:
            consumer.close()

    @until_kafka_answers
    def _create(self, admin: AdminClient, topics: list[Topic], partitions: int, brokers: int) -> None:
        wanted = [
            self.new_topic(self.name(topic), partitions if topic.partitioned else 1, self._settings_of(topic), brokers)
            for topic in topics
        ]
        for creation in (admin.create_topics(wanted) if wanted else {}).values():
            try:
                creation.result()
            except KafkaException as error:
                if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                    raise

    def _settings_of(self, topic: Topic) -> dict[str, str]:
        """Only a power cut loses what was not synced, and on one machine that ends all who could have missed it."""
        return topic.settings | (_NO_FSYNC if topic.is_fleeting and self.config.same_machine else {})

    def _choose_headers(self) -> dict[bytes, str]:
        """Gives the schema behind each header that this replica will write."""
        for topic in TOPICS:
            if self._registry and topic is not LAYOUT:
                schema_id = self._registry.register(self.name(topic), schema_json(topic))
                self._headers[topic] = REGISTRY_MARKER + schema_id.to_bytes(4)
        texts = {topic: schema_json(topic) for topic in TOPICS}
        return {self._headers.get(topic) or load_schema(text)[0]: text for topic, text in texts.items()}

    def _agree_on_layout(self, schemas: dict[bytes, str]) -> Layout:
        """Replicas that start together may each propose one. All take the first, once it or another has `schemas`."""
        while True:
            layouts = self._layouts()
            first = layouts[0] if layouts else Layout(uuid.uuid4().hex, self.config.partitions, FORMAT_VERSION)
            if first.format_version > FORMAT_VERSION:
                newer = first.format_version
                raise ConfigError(f"the topics are in format {newer}, from a newer Shoal; upgrade this one")
            listed = {used.header for layout in layouts for used in layout.schemas}
            missing = tuple(UsedSchema(header, text) for header, text in schemas.items() if header not in listed)
            if layouts and not missing:
                return first
            producer = self.producer()
            producer.produce(
                self.name(LAYOUT), codec_for(LAYOUT).encode([replace(first, schemas=missing)]), partition=0
            )
            producer.flush()

    def _layouts(self) -> list[Layout]:
        values = [record.value() for run in self.read_to_end(LAYOUT, 0) for record in run]
        try:
            return [layout for value in values for layout in codec_for(LAYOUT).decode(value).messages]
        except Undecodable as reason:
            raise ConfigError(f"{self.name(LAYOUT)} holds a record that is not this Shoal's: {reason}") from None

    def _look_up(self, header: bytes) -> Writer | None:
        """A replica lists a header before it uses it, so one that is not listed by now is no Shoal's."""
        for layout in self._layouts():
            for used in layout.schemas:
                if used.header == header:
                    return Writer(used.schema_json, True)
        if self._registry and header.startswith(REGISTRY_MARKER):
            text = self._registry.schema(int.from_bytes(header[1:]))
            return Writer(text, False) if text else None
        return None

    @until_kafka_answers
    def _check(self, admin: AdminClient) -> None:
        found = admin.list_topics(timeout=5).topics
        resources = {topic: ConfigResource("topic", self.name(topic)) for topic in TOPICS}
        described = admin.describe_configs(list(resources.values()))
        for topic, resource in resources.items():
            name, settings = self.name(topic), described[resource].result()
            for key in _SETTINGS_THAT_MATTER:
                if settings[key].value != topic.settings[key]:
                    raise ConfigError(f"topic {name} has {key}={settings[key].value}; set it to {topic.settings[key]}")
            if int(settings["max.message.bytes"].value) < MAXIMUM_RECORD_BYTES:
                raise ConfigError(f"topic {name} takes too small records; set max.message.bytes={MAXIMUM_RECORD_BYTES}")
            wanted = len(self.partitions_of(topic))
            has = len(found[name].partitions) if name in found else wanted
            if 0 < has < wanted:
                raise ConfigError(f"topic {name} has {has} partitions; add more, to make {wanted}")
            if has > wanted:
                logger.warning("topic %s has %d partitions, but only the first %d are used", name, has, wanted)


def take(consumer: Consumer, timeout_seconds: float, at_most: int = 500) -> list[KafkaRecord]:
    """Wait for one record, then take whatever else is there. `consume` alone would wait for a full batch."""
    first = consumer.poll(timeout_seconds)
    return [] if first is None else [first, *consumer.consume(at_most - 1, 0)]


def close_member(consumer: Consumer) -> None:
    """A fenced member that is closed with a rebalance still unread hangs the whole process, so that is read first."""
    with suppress(KafkaException):
        consumer.consume(100_000, 0.1)
    consumer.close()


def fetch_wait_ms(partitions: int, longest_ms: int) -> int:
    """A record ends the wait at once, so a long one spares an idle broker at no cost in latency.

    But a partition that becomes ready during another's fetch, as after an outage, has to sit that fetch out.
    """
    return longest_ms if partitions == 1 else 500


def tolerate(error: KafkaError, topic_name: str) -> None:
    """Log an error that a consumer gets over by itself, and raise one that has ended it."""
    # One that arrives in place of a record has lost its `fatal` flag.
    if error.fatal() or error.code() in (KafkaError._FATAL, KafkaError.FENCED_INSTANCE_ID):
        raise KafkaException(error)
    logger.warning("reading %s: %s", topic_name, error.str())


def _dotted(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key if key.endswith("_cb") else key.replace("_", "."): value for key, value in settings.items()}
