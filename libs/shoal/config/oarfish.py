from ipaddress import ip_network
from typing import Annotated

from msgspec import Meta

from shoal.config.base import Section

FORTNIGHT_SECONDS = 14 * 86_400

Seconds = Annotated[float, Meta(ge=0.001, le=10 * 365 * 86_400)]
Count = Annotated[int, Meta(ge=1)]
TopicArn = Annotated[str, Meta(pattern=r"^arn:aws(-cn|-us-gov|-eusc)?:sns:[a-z]{2,4}(-[a-z]+)+-\d+:\d{12}:[\w.-]+$")]


class OarfishConfig(Section):
    port: int = 8701
    topics: tuple[TopicArn, ...] | dict[TopicArn, tuple[str, ...]] = ()
    """SNS topics whose signature is enough. A list speaks for every customer; a table names each topic's own."""
    keep_seconds: Seconds = FORTNIGHT_SECONDS
    """How long statuses, triggers and finished deliveries last."""
    triggers_per_job: Count = 100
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
    first_retry_seconds: Seconds = 2
    longest_retry_seconds: Seconds = 180
    give_up_after_seconds: Seconds = FORTNIGHT_SECONDS
    maximum_per_receiver: Count = 64
    """POSTs at once from one replica to one host and port."""
    maximum_at_once: Count = 768

    def __post_init__(self) -> None:
        for network in self.allow:
            try:
                ip_network(network, strict=False)
            except ValueError:
                raise ValueError(f"allow takes ranges such as 10.0.0.0/8, and {network!r} is not one") from None
