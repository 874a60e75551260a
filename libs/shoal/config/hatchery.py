from ipaddress import ip_network
from typing import Annotated

from msgspec import Meta

from shoal.config.base import Section
from shoal.domain.settings import MIB

LARGEST_BUFFER = 100_000


class PeerConfig(Section):
    """Another hatchery, whose streams can be subscribed to here."""

    address: str
    token: str = ""
    ca_file: str = ""
    """Turns TLS on, and names who signed the peer's certificate."""
    customer_ids: tuple[str, ...] = ()
    """Whose subscriptions may be relayed from it. By default, only those of `default_customer`."""


class HatcheryConfig(Section):
    port: int = 8702
    certificate_file: str = ""
    """With `key_file`, turns TLS on. Both are PEM."""
    key_file: str = ""
    default_customer: Annotated[str, Meta(min_length=1)] = "default"
    """Owns what the operator and trusted networks create without naming a customer."""
    trusted_networks: tuple[str, ...] = ()
    """Calls from these that carry no token act as `default_customer`."""
    message_bytes: Annotated[int, Meta(ge=1, le=8 * MIB)] = 4_000_000
    """One message's data, and one egg. The default leaves room within the 4 MiB that gRPC clients take."""
    stream_partitions: Annotated[int, Meta(ge=1, le=64)] = 4
    stream_retention_seconds: Annotated[int, Meta(ge=60)] = 7 * 86_400
    streams_per_customer: Annotated[int, Meta(ge=1)] = 1000
    subscriptions_per_customer: Annotated[int, Meta(ge=1)] = 1000
    agents_per_customer: Annotated[int, Meta(ge=1)] = 10_000
    """That have not ended."""
    components_per_customer: Annotated[int, Meta(ge=1)] = 1000
    acknowledge_seconds: Annotated[float, Meta(gt=0, le=86_400)] = 10
    """After this, a message that is not acknowledged is delivered again."""
    buffer_size: Annotated[int, Meta(ge=1, le=LARGEST_BUFFER)] = 1000
    """For a subscription that gives no bufferSize."""
    subscription_timeout_seconds: Annotated[int, Meta(ge=1)] = 31 * 86_400
    """For a subscription that gives no timeout."""
    reconcile_seconds: Annotated[float, Meta(gt=0)] = 2
    """How often each component is asked for its agents."""
    component_silence_seconds: Annotated[float, Meta(gt=0)] = 10
    """After this long without an answer, a component's agents move."""
    peers: dict[str, PeerConfig] = {}

    def __post_init__(self) -> None:
        for network in self.trusted_networks:
            ip_network(network)
        if bool(self.certificate_file) != bool(self.key_file):
            raise ValueError("TLS needs both certificate_file and key_file")
