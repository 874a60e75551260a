"""Which streams and subscriptions exist. Their messages and acknowledgements never pass through the registry."""

from collections import Counter

from msgspec import Struct
from msgspec.structs import replace

from shoal.core import Context, View
from shoal.domain.problems import Refusal
from shoal.domain.values import preview
from shoal.messages.hatchery import (
    ConfigureRegistry,
    RecordSeek,
    Removed,
    StreamChanged,
    StreamMeasured,
    Subscribe,
    SubscriptionChanged,
    SubscriptionMeasured,
    Terms,
)
from shoal.messages.topics import HATCHERY
from shoal_hatchery.core.chores import Chores
from shoal_hatchery.core.names import check_room, kafka_name, key_of, not_found

REPORT_DELAY_MS = 1500


def use_report_seconds(terms: Terms) -> float:
    """A subscription in use is reported at most this often, so its time-out allows that much more."""
    return min(terms.timeout_seconds / 10, 3600) if terms.timeout_seconds else float("inf")


class Subscription(Struct):
    told: SubscriptionChanged
    used_ms: int


class Subscriptions:
    def __init__(self, context: Context, chores: Chores) -> None:
        self._context, self._chores = context, chores
        self.streams = context.table("streams", StreamChanged, View(HATCHERY, lambda row: [row]))
        self.subscriptions = context.table("subscriptions", Subscription, View(HATCHERY, lambda row: [row.told]))
        self._stream_counts = Counter(stream.customer_id for stream in self.streams.values())
        self._counts = Counter(row.told.customer_id for row in self.subscriptions.values())
        for key, row in self.subscriptions.items():
            self._time(key, row)

    def open_streams(self, customer_id: str, ids: list[str], settings: ConfigureRegistry, peer: str = "") -> None:
        """All of them, or none."""
        missing = [id for id in ids if key_of(customer_id, id) not in self.streams]
        if missing:
            check_room("stream", self._stream_counts[customer_id] + len(missing) - 1, settings.streams_per_customer)
        for id in missing:
            topic = kafka_name(settings.prefix, "stream", customer_id, id, self._context.offset)
            self._stream_counts[customer_id] += 1
            self._save_stream(StreamChanged(customer_id, id, topic, settings.stream_partitions, peer=peer))

    def remove_stream(self, customer_id: str, id: str) -> None:
        key = key_of(customer_id, id)
        if (stream := self.streams.get(key)) is None:
            raise not_found("stream", id)
        for told in (row.told for row in self.subscriptions.values()):
            if told.customer_id == customer_id and id in (told.stream, told.terms.dead_letter_stream):
                raise Refusal.of(412, f"subscription {preview(told.id)} uses this stream; unsubscribe it first")
        self.streams.delete(key)
        self._stream_counts[customer_id] -= 1
        self._chores.discard("topic", stream.topic)
        self._context.tell(HATCHERY.events, Removed("stream", customer_id, id))

    def subscribe(self, command: Subscribe, stream_id: str, settings: ConfigureRegistry) -> None:
        customer_id, terms = command.customer_id, command.terms
        key = key_of(customer_id, command.id)
        old = self.subscriptions.get(key)
        if old is None:
            check_room("subscription", self._counts[customer_id], settings.subscriptions_per_customer)
        elif (old.told.stream, old.told.terms.ordered) != (stream_id, terms.ordered):
            had = f"reads {preview(old.told.stream)} with strongOrdering {'on' if old.told.terms.ordered else 'off'}"
            raise Refusal.of(409, f"subscription {preview(command.id)} {had}; unsubscribe it, or use another id")
        if terms.dead_letter_stream == stream_id:
            raise Refusal.of(400, "dead_letter_stream must not be the stream that is read")
        self.open_streams(customer_id, [id for id in (stream_id, terms.dead_letter_stream) if id], settings)
        if old:
            told = replace(old.told, terms=terms)
        else:
            topic = self.streams[key_of(customer_id, stream_id)].topic
            group = kafka_name(settings.prefix, "subscription", customer_id, command.id, self._context.offset)
            told = SubscriptionChanged(customer_id, command.id, stream_id, topic, group, terms, command.agent_type)
            self._counts[customer_id] += 1
        self._save(key, Subscription(told, self._context.now_ms))

    def record_seek(self, command: RecordSeek) -> None:
        key = key_of(command.customer_id, command.id)
        row = self.subscriptions.get(key)
        if row is None or row.told.group != command.group:
            raise not_found("subscription", command.id)
        told = replace(row.told, seeks=row.told.seeks + 1, sought=command.offsets)
        self._save(key, Subscription(replace(told, done=sum(command.offsets), outstanding=0), self._context.now_ms))

    def unsubscribe(self, customer_id: str, id: str) -> None:
        if (key := key_of(customer_id, id)) not in self.subscriptions:
            raise not_found("subscription", id)
        self.delete(key)

    def delete(self, key: str) -> None:
        told = self.subscriptions[key].told
        self.subscriptions.delete(key)
        self._counts[told.customer_id] -= 1
        self._context.timers.cancel(("subscription", key))
        self._chores.discard("group", told.group)
        self._context.tell(HATCHERY.events, Removed("subscription", told.customer_id, told.id))

    def measure_stream(self, report: StreamMeasured) -> None:
        stream = self.streams.get(key_of(report.customer_id, report.id))
        if stream and stream.topic == report.topic:
            self._save_stream(replace(stream, published=report.published))

    def measure_subscription(self, report: SubscriptionMeasured) -> None:
        key = key_of(report.customer_id, report.id)
        if (row := self.subscriptions.get(key)) and row.told.group == report.group:
            told = replace(row.told, done=report.done, outstanding=report.outstanding)
            self._save(key, Subscription(told, self._context.now_ms if report.used else row.used_ms))

    def forgive_outage(self, grace_ms: int) -> None:
        """Nobody could use a subscription while no hatchery ran, so none expires at once."""
        now_ms = self._context.now_ms
        for key, row in self.subscriptions.items():
            used_ms = now_ms - max(0, row.told.terms.timeout_seconds * 1000 - grace_ms)
            if row.told.terms.timeout_seconds and row.used_ms < used_ms:
                self._save(key, Subscription(row.told, used_ms))

    def _save_stream(self, stream: StreamChanged) -> None:
        self.streams.put(key_of(stream.customer_id, stream.id), stream)
        self._context.tell(HATCHERY.events, stream)

    def _save(self, key: str, row: Subscription) -> None:
        self.subscriptions.put(key, row)
        self._time(key, row)
        self._context.tell(HATCHERY.events, row.told)

    def _time(self, key: str, row: Subscription) -> None:
        terms = row.told.terms
        if terms.timeout_seconds:
            idle_ms = int((terms.timeout_seconds + use_report_seconds(terms)) * 1000) + REPORT_DELAY_MS
            self._context.timers.set(("subscription", key), row.used_ms + idle_ms)
        else:
            self._context.timers.cancel(("subscription", key))
