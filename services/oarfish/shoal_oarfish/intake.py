"""POST /notify: from an SNS envelope to a status that Kafka has."""

import logging

from prometheus_client import Counter

from shoal.config import Config
from shoal.domain.problems import Refusal
from shoal_oarfish.inbox import Inbox
from shoal_oarfish.jobs import read_job_message
from shoal_oarfish.sns import Sns, read_envelope

logger = logging.getLogger(__name__)

_NOTIFICATIONS = Counter("shoal_job_notifications", "Notifications that were accepted", ["state"])
_FINAL, _IGNORED = _NOTIFICATIONS.labels("final"), _NOTIFICATIONS.labels("ignored")


class Intake:
    def __init__(self, config: Config, sns: Sns, inbox: Inbox) -> None:
        self._limits, self._sns, self._inbox = config.limits, sns, inbox
        self.topics = config.oarfish.customers_by_topic

    async def take(self, text: str, customer_ids: tuple[str, ...] | None) -> str:
        """`customer_ids` are those of the request's token, if it has one. Gives the text of the reply."""
        envelope = read_envelope(text)
        if customer_ids is None:
            customer_ids = self.topics.get(envelope.TopicArn)
            if customer_ids is None:
                raise Refusal.of(401, "a token is needed, since the topic is not listed in [oarfish] topics")
            await self._sns.verify(envelope)
        elif envelope.Type == "SubscriptionConfirmation":
            await self._sns.verify(envelope)

        if envelope.Type == "SubscriptionConfirmation":
            await self._sns.confirm(envelope)
            logger.info("subscribed to %s", envelope.TopicArn)
            return "Subscribed"
        if envelope.Type == "UnsubscribeConfirmation":  # its SubscribeURL would undo what somebody meant to do
            logger.warning("unsubscribed from %r", envelope.TopicArn[:400])
            return "Unsubscribed"
        ended = read_job_message(envelope.Message, customer_ids, self._limits)
        if ended is None:
            _IGNORED.inc()
            return "Ignored: the job has not ended"
        await self._inbox.store(ended)
        _FINAL.inc()
        return "OK"
