"""One engine for every webhook: when each is tried, and what came of it.

pending ──2xx──▶ delivered        A pending delivery is either with the courier, or waiting for its next try.
   │ ▲               │
   ▼ └────replay─────┤
failed ──────────────┘
"""

from typing import Final, Literal, NamedTuple
from zlib import crc32

from msgspec import Struct

from shoal.core import Context, View
from shoal.messages.base import Answer, Problem
from shoal.messages.oarfish import (
    DeliveryChanged,
    DeliveryRemoved,
    DeliveryState,
    DeliveryTried,
    ReplayDelivery,
    ReplayFailed,
)
from shoal.messages.runners import CallbackWanted
from shoal.messages.topics import DAY_MS, OARFISH
from shoal_oarfish.core.settings import Settings
from shoal_oarfish.core.statuses import covers
from shoal_oarfish.core.urls import shown_url
from shoal_oarfish.core.windows import Windows

TRIES_IN_VIEW = 10
TELL_AFTER_MS = 500
"""Most deliveries are over by then, and need one event instead of two."""
LONGEST_RETRY_AFTER_MS = DAY_MS


class Post(NamedTuple):
    """One try, for the courier to make and report on."""

    delivery_id: str
    number: int
    customer_id: str
    url: str
    body_json: str
    traceparent: str


class Try(NamedTuple):
    """In the order of DeliveryChanged's last fields."""

    number: int
    time_ms: int
    http_status: int
    duration_ms: int
    error: str


class Delivery(Struct, array_like=True, gc=False):
    id: str
    customer_id: str
    kind: Literal["trigger", "callback"]
    subject_id: str
    url: str
    body_json: str
    traceparent: str = ""
    state: DeliveryState = "pending"
    created_ms: int = 0
    next_try_ms: int = 0
    give_up_ms: int = 0
    ended_ms: int = 0
    failures: int = 0
    """Since it began or was last replayed."""
    latest_tries: list[Try] = []

    @property
    def tries(self) -> int:
        return self.latest_tries[-1].number if self.latest_tries else 0


class Pending(Struct, array_like=True, gc=False):
    """All that a pending delivery keeps in memory."""

    is_with_courier: bool
    wake_ms: int | None
    """When to try it, or, if it is with the courier, when to tell that it exists."""


class Deliveries:
    TIMER: Final = "delivery"

    def __init__(self, context: Context, settings: Settings) -> None:
        self._context, self._settings = context, settings
        self._rows = context.archive("delivery", Delivery, View(OARFISH, _events), self._tell_removed)
        self._pending = context.table("pending", Pending)
        self._failed = context.archive("failed", tuple[str, str])
        """Each failed delivery's id and customer, in order of time."""
        self._windows = Windows()
        for delivery_id, pending in self._pending.items():
            self._set_timer(delivery_id, pending.wake_ms)

    def call_back(self, wanted: CallbackWanted) -> None:
        if self._rows.get(wanted.delivery_id) is None:
            who = wanted.delivery_id, wanted.customer_id
            self.begin(Delivery(*who, "callback", wanted.agenda_id, wanted.url, wanted.body_json, wanted.traceparent))

    def begin(self, delivery: Delivery) -> None:
        delivery.created_ms = self._context.now_ms
        self._open(delivery)
        self._dispatch(delivery, tell_ms=self._context.now_ms + TELL_AFTER_MS)

    def tried(self, report: DeliveryTried) -> Delivery | None:
        """Gives the delivery if this has ended it."""
        if report.delivery_id not in self._pending:
            return None
        delivery, now_ms = self._pending_row(report.delivery_id), self._context.now_ms
        is_accepted = 200 <= report.http_status < 300
        if report.number <= delivery.tries and not is_accepted:  # two owners made the same try
            return None
        latest = Try(delivery.tries + 1, now_ms, report.http_status, report.duration_ms, report.error)
        delivery.latest_tries = [*delivery.latest_tries[1 - TRIES_IN_VIEW :], latest]
        if is_accepted or now_ms >= delivery.give_up_ms:
            self._end(delivery, "delivered" if is_accepted else "failed")
            return delivery
        self._make_room(delivery)
        delivery.failures += 1
        delay_ms = max(self._backoff_ms(delivery), min(report.retry_after_ms, LONGEST_RETRY_AFTER_MS))
        delivery.next_try_ms = min(now_ms + delay_ms, delivery.give_up_ms)
        self._rows.put(delivery.id, delivery)
        self._set_pending(delivery.id, Pending(False, delivery.next_try_ms))
        self._tell(delivery)
        return None

    def wake(self, delivery_id: str) -> None:
        delivery = self._pending_row(delivery_id)
        if self._pending[delivery_id].is_with_courier:
            self._set_pending(delivery_id, Pending(True, None))
            self._tell(delivery)
        else:
            self._dispatch(delivery)

    def give_up(self, delivery_id: str) -> None:
        if delivery_id in self._pending:
            self._end(self._pending_row(delivery_id), "failed")

    def replay_one(self, wanted: ReplayDelivery) -> Answer:
        delivery = self._rows.get(wanted.delivery_id)
        if delivery is None or not covers(wanted.customer_ids, delivery.customer_id):
            return Answer(wanted.request_id, 404, (Problem("$", "there is no such delivery"),))
        self._replay(delivery)
        return Answer(wanted.request_id, 200)

    def replay_failed(self, wanted: ReplayFailed) -> Answer:
        start, replayed = _failure_key(max(0, wanted.since_ms), ""), 0
        for key, (delivery_id, customer_id) in self._failed.starting_with(""):
            if key > start and covers(wanted.customer_ids, customer_id) and (delivery := self._rows.get(delivery_id)):
                self._replay(delivery)
                replayed += 1
        return Answer(wanted.request_id, 200, body_json=str(replayed))

    def unreported(self) -> list[Post]:
        self._windows = Windows()
        due = (self._pending_row(key) for key, pending in self._pending.items() if pending.is_with_courier)
        return [_post(delivery) for delivery in due if self._windows.enter(delivery.url, delivery.id)]

    def announce(self) -> None:
        for delivery_id, _ in self._pending.items():
            self._tell(self._pending_row(delivery_id))

    def _replay(self, delivery: Delivery) -> None:
        pending = self._pending.get(delivery.id)
        if delivery.state == "failed":
            self._failed.delete(_failure_key(delivery.ended_ms, delivery.id))
        self._open(delivery)
        if not (pending and pending.is_with_courier):
            self._dispatch(delivery)
        self._tell(delivery)

    def _open(self, delivery: Delivery) -> None:
        now_ms = self._context.now_ms
        delivery.state, delivery.failures, delivery.next_try_ms = "pending", 0, now_ms
        delivery.give_up_ms = now_ms + self._settings.current.give_up_after_ms
        self._rows.put(delivery.id, delivery)

    def _dispatch(self, delivery: Delivery, tell_ms: int | None = None) -> None:
        self._set_pending(delivery.id, Pending(True, tell_ms))
        if self._windows.enter(delivery.url, delivery.id):
            self._context.effects.append(_post(delivery))

    def _make_room(self, delivery: Delivery) -> None:
        if successor := self._windows.leave(delivery.url, delivery.id):
            self._context.effects.append(_post(self._pending_row(successor)))

    def _end(self, delivery: Delivery, state: DeliveryState) -> None:
        delivery.state, delivery.next_try_ms, delivery.ended_ms = state, 0, self._context.now_ms
        expires_ms = self._settings.expiry_ms()
        self._rows.put(delivery.id, delivery, expires_ms)
        if state == "failed":
            key = _failure_key(delivery.ended_ms, delivery.id)
            self._failed.put(key, (delivery.id, delivery.customer_id), expires_ms)
        self._pending.delete(delivery.id)
        self._make_room(delivery)
        self._set_timer(delivery.id, None)
        self._tell(delivery)

    def _backoff_ms(self, delivery: Delivery) -> int:
        """Doubles up to a ceiling. A hash stands in for chance, and spreads it by a fifth either way."""
        settings = self._settings.current
        delay_ms = min(settings.first_retry_ms << min(delivery.failures - 1, 40), settings.longest_retry_ms)
        return delay_ms * (800 + crc32(f"{delivery.id} {delivery.tries}".encode()) % 401) // 1000

    def _pending_row(self, delivery_id: str) -> Delivery:
        delivery = self._rows.get(delivery_id)
        assert delivery is not None, "a pending delivery never expires"
        return delivery

    def _set_pending(self, delivery_id: str, pending: Pending) -> None:
        self._pending.put(delivery_id, pending)
        self._set_timer(delivery_id, pending.wake_ms)

    def _set_timer(self, delivery_id: str, due_ms: int | None) -> None:
        if due_ms is None:
            self._context.timers.cancel((self.TIMER, delivery_id))
        else:
            self._context.timers.set((self.TIMER, delivery_id), due_ms)

    def _tell(self, delivery: Delivery) -> None:
        self._context.tell(OARFISH.events, _event(delivery, delivery.latest_tries[-1] if delivery.tries else _NO_TRY))

    def _tell_removed(self, delivery_id: str, _: Delivery) -> None:
        self._context.tell(OARFISH.events, DeliveryRemoved(delivery_id))


_NO_TRY = Try(0, 0, 0, 0, "")


def _post(delivery: Delivery) -> Post:
    return Post(
        delivery.id, delivery.tries + 1, delivery.customer_id, delivery.url, delivery.body_json, delivery.traceparent
    )


def _event(delivery: Delivery, after: Try) -> DeliveryChanged:
    return DeliveryChanged(
        delivery.id,
        delivery.customer_id,
        delivery.kind,
        delivery.subject_id,
        shown_url(delivery.url),
        delivery.state,
        delivery.created_ms,
        delivery.next_try_ms,
        *after,
    )


def _events(delivery: Delivery) -> list[DeliveryChanged]:
    return [_event(delivery, after) for after in delivery.latest_tries or [_NO_TRY]]


def _failure_key(time_ms: int, delivery_id: str) -> str:
    return f"{time_ms:019d} {delivery_id}"
