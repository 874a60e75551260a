"""Triggers: each waits for its job, becomes one delivery, and goes when that ends."""

from collections.abc import Iterable
from datetime import UTC, datetime
from hashlib import blake2b

from msgspec import Raw, Struct

from shoal.core import Context
from shoal.core.tables import NEVER_MS
from shoal.domain.values import dump
from shoal.messages.base import Answer, Problem
from shoal.messages.oarfish import AskTriggers, JobState, Subscribe
from shoal_oarfish.core.deliveries import Deliveries, Delivery
from shoal_oarfish.core.settings import Settings
from shoal_oarfish.core.statuses import Status, Statuses, covers
from shoal_oarfish.core.urls import shown_url

SLICE_JOBS = 1000
SLICE_CHARACTERS = 500_000


class Trigger(Struct, array_like=True, gc=False):
    customer_id: str
    state: JobState
    url: str
    expires_ms: int
    delivery_id: str = ""
    """Set once it has fired."""


class Slice(Struct):
    """Part of a partition's list of triggers."""

    triggers: list[str]
    last_job_id: str | None
    """None when there are no more."""


class Triggers:
    def __init__(self, context: Context, settings: Settings, statuses: Statuses, deliveries: Deliveries) -> None:
        self._context, self._settings, self._statuses, self._deliveries = context, settings, statuses, deliveries
        self._by_job = context.archive("triggers", list[Trigger], on_expiry=self._drop_expired)

    def expect(self, job_ids: Iterable[str]) -> None:
        self._by_job.expect(job_ids)

    def subscribe(self, wanted: Subscribe) -> Answer:
        accepted = Answer(wanted.request_id, 200)
        triggers = self._by_job.get(wanted.job_id) or []
        status = self._statuses.of(wanted.job_id, wanted.customer_id)
        if status:
            taken = [(status.state, url) for customer_id, url in status.fired if customer_id == wanted.customer_id]
        else:
            taken = [(each.state, each.url) for each in triggers if each.customer_id == wanted.customer_id]
        if (wanted.state, wanted.url) in taken or (status and status.state != wanted.state):
            return accepted
        if len(taken) >= (most := self._settings.current.triggers_per_job):
            problem = Problem("$", f"this job already has {most} triggers (oarfish.triggers_per_job)")
            return Answer(wanted.request_id, 422, (problem,))
        trigger = Trigger(wanted.customer_id, wanted.state, wanted.url, self._settings.expiry_ms())
        if status:
            self._fire(trigger, status)
        self._save(wanted.job_id, [*triggers, trigger])
        return accepted

    def job_ended(self, status: Status) -> None:
        """Fire the triggers that waited for this state, and close those that waited for another."""
        if (triggers := self._by_job.get(status.job_id)) is None:
            return
        kept = []
        for trigger in triggers:
            if trigger.delivery_id or not status.concerns(trigger.customer_id):
                kept.append(trigger)
            elif trigger.state == status.state:
                self._fire(trigger, status)
                kept.append(trigger)
        self._save(status.job_id, kept)

    def delivery_ended(self, delivery: Delivery) -> None:
        if triggers := self._by_job.get(delivery.subject_id):
            self._save(delivery.subject_id, [each for each in triggers if each.delivery_id != delivery.id])

    def answer(self, question: AskTriggers) -> Answer:
        """A slice at a time, so that a long list never holds up notifications."""
        jobs = self._by_job.after(question.after_job_id, SLICE_JOBS)
        found, characters = Slice([], jobs[-1][0] if len(jobs) == SLICE_JOBS else None), 0
        for job_id, triggers in jobs:
            for trigger in triggers:
                if covers(question.customer_ids, trigger.customer_id):
                    found.triggers.append(
                        dump({"job": job_id, "trigger": trigger.state, "url": shown_url(trigger.url)})
                    )
                    characters += len(found.triggers[-1])
            if characters > SLICE_CHARACTERS:
                found.last_job_id = job_id
                break
        return Answer(question.request_id, 200, body_json=dump(found))

    def _fire(self, trigger: Trigger, status: Status) -> None:
        status.fired.append((trigger.customer_id, trigger.url))
        self._statuses.save(status)
        unique = f"{status.job_id}\n{status.customer_id}\n{status.time_ms}\n{self._context.offset}\n{len(status.fired)}"
        # With the time first, new deliveries go to the end of each index, instead of to a page each.
        trigger.delivery_id = f"msg_{self._context.now_ms:012x}{blake2b(unique.encode(), digest_size=10).hexdigest()}"
        trigger.expires_ms = NEVER_MS
        self._deliveries.begin(
            Delivery(trigger.delivery_id, trigger.customer_id, "trigger", status.job_id, trigger.url, _body(status))
        )

    def _drop_expired(self, job_id: str, triggers: list[Trigger]) -> None:
        self._save(job_id, [trigger for trigger in triggers if trigger.expires_ms > self._context.now_ms])

    def _save(self, job_id: str, triggers: list[Trigger]) -> None:
        if triggers:
            self._by_job.put(job_id, triggers, min(trigger.expires_ms for trigger in triggers))
        else:
            self._by_job.delete(job_id)


def _body(status: Status) -> str:
    return dump(
        {
            "type": f"job.{status.state.lower()}",
            "timestamp": datetime.fromtimestamp(status.time_ms / 1000, UTC),
            "data": {"jobId": status.job_id, "status": status.state, "message": Raw(status.message_json)},
        }
    )
