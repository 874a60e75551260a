from ipaddress import ip_network
from typing import Annotated

from msgspec import Meta

from shoal.config.base import Section
from shoal.domain.settings import Positive
from shoal.messages.oarfish import ConfigureOarfish

TOPIC_ARN = r"^arn:aws(-cn|-us-gov|-eusc)?:sns:[a-z]{2,4}(-[a-z]+)+-\d+:\d{12}:[\w.-]+$"
_DEFAULT = ConfigureOarfish()

Seconds = Annotated[float, Meta(ge=0.001, le=10 * 365 * 86_400)]
TopicArn = Annotated[str, Meta(pattern=TOPIC_ARN)]


class OarfishConfig(Section):
    port: int = 8701
    topics: tuple[TopicArn, ...] | dict[TopicArn, tuple[str, ...]] = ()
    """SNS topics whose signature is enough. A list speaks for every customer; a table names each topic's own."""
    keep_seconds: Seconds = _DEFAULT.keep_ms / 1000
    """How long statuses, triggers and finished deliveries last."""
    triggers_per_job: Positive = _DEFAULT.triggers_per_job
    """For each customer."""

    @property
    def customers_by_topic(self) -> dict[str, tuple[str, ...]]:
        return self.topics if isinstance(self.topics, dict) else dict.fromkeys(self.topics, ("*",))


class WebhooksConfig(Section):
    allow: tuple[str, ...] = ()
    """Private ranges that webhooks and the `http` operation may reach."""
    secrets: tuple[str, ...] = ()
    """Each one signs every delivery. With none, one is derived from the operator's token."""
    timeout_seconds: Seconds = 15
    first_retry_seconds: Seconds = _DEFAULT.first_retry_ms / 1000
    longest_retry_seconds: Seconds = _DEFAULT.longest_retry_ms / 1000
    give_up_after_seconds: Seconds = _DEFAULT.give_up_after_ms / 1000
    drain_seconds: Seconds = 5
    """Before a replica stops or hands a partition over, each POST under way may run until it is this old."""
    maximum_per_receiver: Positive = 64
    """POSTs at once from one replica to one host and port."""
    maximum_at_once: Positive = 512

    def __post_init__(self) -> None:
        for network in self.allow:
            try:
                ip_network(network, strict=False)
            except ValueError:
                raise ValueError(f"allow takes ranges such as 10.0.0.0/8, and {network!r} is not one") from None
