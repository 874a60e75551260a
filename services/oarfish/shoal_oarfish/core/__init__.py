"""Oarfish's decisions: which status stands, which triggers fire, and when a delivery is tried.

A job's statuses, triggers and waiting attempts, and the deliveries that its triggers cause, all belong to the partition
of the job's id, so a notification becomes a POST without another hop.
"""

from collections.abc import Sequence
from typing import Any

from shoal.core import Context, Core, Timer
from shoal.messages.base import Answer, Message, Problem
from shoal.messages.oarfish import (
    AskStatus,
    AskTriggers,
    AwaitJob,
    ConfigureOarfish,
    DeliveryTried,
    JobEnded,
    ReplayDelivery,
    ReplayFailed,
    StopAwaiting,
    Subscribe,
)
from shoal.messages.runners import AttemptFailed, CallbackWanted
from shoal.messages.topics import COMMANDS, OARFISH, OARFISH_ANSWERS, OARFISH_COMMANDS, OARFISH_STATE
from shoal_oarfish.core.deliveries import Deliveries, Post
from shoal_oarfish.core.settings import Settings
from shoal_oarfish.core.statuses import Statuses
from shoal_oarfish.core.triggers import Triggers
from shoal_oarfish.core.waiters import Waiters

__all__ = ["Oarfish", "Post"]


class Oarfish(Core):
    NAME, INBOX, STATE, VERSION = "oarfish", OARFISH_COMMANDS, OARFISH_STATE, 2

    def __init__(self, context: Context) -> None:
        self._context = context
        self._settings = settings = Settings(context)
        self._statuses = Statuses(context, settings)
        self._deliveries = Deliveries(context, settings)
        self._triggers = Triggers(context, settings, self._statuses, self._deliveries)
        self._waiters = Waiters(context, settings, self._statuses)

    def begin_record(self, messages: Sequence[Any]) -> None:
        ends = [(it.job_id, it.customer_ids) for it in messages if type(it) is JobEnded]
        wishes = [(it.job_id, (it.customer_id,)) for it in messages if type(it) is Subscribe]
        self._statuses.expect(ends + wishes)
        self._triggers.expect(job_id for job_id, _ in ends + wishes)

    def handle(self, message: Any) -> None:
        match message:
            case JobEnded():
                for status in self._statuses.record(message):
                    self._triggers.job_ended(status)
                    self._waiters.job_ended(status)
            case DeliveryTried():
                if (ended := self._deliveries.tried(message)) and ended.kind == "trigger":
                    self._triggers.delivery_ended(ended)
            case CallbackWanted():
                self._deliveries.call_back(message)
            case Subscribe():
                self._answer(self._triggers.subscribe(message))
            case AwaitJob():
                self._waiters.begin(message)
            case StopAwaiting():
                self._waiters.forget(message.attempt_id)
            case AskStatus():
                self._answer(self._statuses.answer(message))
            case AskTriggers():
                self._answer(self._triggers.answer(message))
            case ReplayDelivery():
                self._answer_on_feed(self._deliveries.replay_one(message))
            case ReplayFailed():
                self._answer_on_feed(self._deliveries.replay_failed(message))
            case ConfigureOarfish():
                self._settings.replace(message)

    def wake(self, timer: Timer) -> None:
        kind, subject = timer
        if kind == Deliveries.TIMER:
            self._deliveries.wake(subject)
        else:
            self._waiters.wake(subject)

    def announce(self) -> None:
        self._deliveries.announce()

    def abandon(self, cause: Message | Timer, reason: str) -> None:
        text = f"oarfish could not handle this: {reason}"
        match cause:
            case DeliveryTried(delivery_id) | (Deliveries.TIMER, delivery_id):
                self._deliveries.give_up(delivery_id)
            case (Waiters.TIMER, attempt_id):
                self._waiters.forget(attempt_id)
            case AwaitJob():
                self._context.send(COMMANDS, cause.partition, AttemptFailed(cause.attempt_id, text))
            case Subscribe() | AskStatus() | AskTriggers():
                self._answer(Answer(cause.request_id, 500, (Problem("$", text),)))
            case ReplayDelivery() | ReplayFailed():
                self._answer_on_feed(Answer(cause.request_id, 500, (Problem("$", text),)))

    def unfinished_effects(self) -> list[Post]:
        return self._deliveries.unreported()

    def _answer(self, answer: Answer) -> None:
        """On a topic of their own, so that oarfish's replicas need not read every delivery's events to find them."""
        if answer.request_id:
            self._context.send(OARFISH_ANSWERS, 0, answer)

    def _answer_on_feed(self, answer: Answer) -> None:
        if answer.request_id:
            self._context.tell(OARFISH.events, answer)
