from typing import Annotated

from msgspec import Meta

from shoal.config.base import Section


class KafkaConfig(Section):
    client: dict[str, str | int | float | bool] = {}
    """librdkafka settings: bootstrap.servers, TLS, SASL and so on."""
    prefix: Annotated[str, Meta(pattern=r"^[A-Za-z0-9.-]{1,60}$")] = "shoal"
    """Starts the name of every topic, group and transaction."""
    partitions: Annotated[int, Meta(ge=1, le=1024)] = 1
    """Counts only when the topics are first created. No more replicas of a service than this can own state."""
    replication_factor: Annotated[int, Meta(ge=0)] = 0
    """Zero is three, or every broker if there are fewer."""
    session_timeout_seconds: Annotated[int, Meta(ge=6)] = 8
    """How long a silent replica keeps its partitions."""
    same_machine: bool = False
    """No client outlives the broker's machine, so fleeting topics need no fsync. `shoal up` sets it for its broker."""
    schema_registry: Annotated[str, Meta(pattern=r"^(https?://[^\s/]+(/\S*)?)?$")] = ""
    """The URL of a registry with Confluent's API, with USER:PASSWORD@ if it needs them. Turns its framing on."""
