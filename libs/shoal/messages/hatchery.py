"""The hatchery's own commands and events, its calls between replicas, and what its streams hold.

Components, agents, streams and subscriptions are each named by a customer and an id. Two customers may use one id.
"""

from typing import Literal

from shoal.messages.base import Answer, Message, Tick

Kind = Literal["component", "agent", "stream", "subscription"]
AgentState = Literal["waiting", "starting", "running", "restarting", "stopped", "failed"]


class ComponentChanged(Message):
    """All that is public of a component, replacing what was told before."""

    customer_id: str
    id: str
    address: str
    runner_types: tuple[str, ...]
    serves: tuple[str, ...]
    """The customers whose eggs it may run. '*' stands for all."""
    alive: bool
    registered_ms: int
    agents: int = 0
    reason: str = ""
    """Why it counts as dead."""


class AgentChanged(Message):
    """All that is public of an agent, replacing what was told before. Its egg is not public."""

    customer_id: str
    id: str
    component_type: str
    inputs: tuple[str, ...]
    registered_ms: int
    state: AgentState = "waiting"
    since_ms: int = 0
    reason: str = ""
    """Why it waits, or why it last stopped."""
    component_id: str = ""
    restarts: int = 0
    attempt_id: str = ""
    """Set if an `agent` operation hatched it."""


class StreamChanged(Message):
    """A stream, replacing what was told before. Its id is its agent's."""

    customer_id: str
    id: str
    topic: str
    partitions: int
    published: int = 0
    """Messages so far, as of a second or two ago."""
    peer: str = ""
    """The hatchery that it is relayed from, if any."""


class Terms(Message):
    """How a subscription is served."""

    ordered: bool
    buffer_size: int
    timeout_seconds: int
    """Zero never deletes it."""
    acknowledge_seconds: float
    maximum_deliveries: int = 0
    """Zero sets no limit."""
    dead_letter_stream: str = ""
    schedule_id: str = ""
    """Set if it feeds a schedule."""


class SubscriptionChanged(Message):
    """A subscription, replacing what was told before. Its lag is its stream's `published` less its `done`."""

    customer_id: str
    id: str
    stream: str
    topic: str
    group: str
    terms: Terms
    agent_type: str = ""
    """Set if the stream was chosen by type."""
    done: int = 0
    """Messages acknowledged, passed over or expired, as of a second or two ago."""
    outstanding: int = 0
    seeks: int = 0
    sought: tuple[int, ...] = ()
    """The offset that the last seek gave each partition."""


class Removed(Message):
    """A component, agent, stream or subscription is gone."""

    kind: Kind
    customer_id: str
    id: str


class ConfigureRegistry(Message):
    """The operator's settings, written by each replica that takes the registry over."""

    prefix: str
    stream_partitions: int
    streams_per_customer: int
    subscriptions_per_customer: int
    agents_per_customer: int
    components_per_customer: int


class RegistryRequest(Message):
    """Names its subject, and is answered on the events topic."""

    request_id: str
    customer_id: str
    id: str


class RegisterComponent(RegistryRequest):
    """Add a component, or replace its address and types."""

    address: str
    target: str
    """What to dial: the address in gRPC's notation, and already resolved if a customer gave it."""
    runner_types: tuple[str, ...]
    serves: tuple[str, ...]
    token_hash: str = ""
    """Of the catalog token that registered it. It counts as dead once that is revoked."""


class RegisterAgent(RegistryRequest):
    """Have an egg hatched."""

    component_type: str
    inputs: tuple[str, ...]
    egg: bytes
    """A Scynet.Agent without its componentId."""
    attempt_id: str = ""
    secrets: tuple[str, ...] = ()
    """Values to keep out of the reasons that are told."""


class EndAgent(RegistryRequest):
    """A component says that an agent has stopped."""

    component_id: str
    clean: bool
    reason: str


class OpenStream(RegistryRequest):
    """Create a stream, unless it exists."""

    peer: str = ""


class Subscribe(RegistryRequest):
    """Create a subscription, or change its terms."""

    stream: str
    terms: Terms
    agent_type: str = ""
    """Chooses the stream, if none is given."""
    inputs_count: bool = True
    """A stream that is so far only among some agent's inputs will do."""


class RecordSeek(RegistryRequest):
    """Start a subscription anew from these offsets. Whatever was committed for it before counts no more."""

    group: str
    offsets: tuple[int, ...]


class Remove(RegistryRequest):
    """Delete something. A component takes its agents with it."""

    kind: Kind


class CancelHatching(Message):
    """The attempt of an `agent` operation was stopped, so its agent goes."""

    attempt_id: str


class ComponentProbed(Message):
    """A component has stopped answering, or answers again."""

    key: str
    alive: bool
    reason: str = ""


class AgentProbed(Message):
    """An agent has started, or failed to, or is no longer running."""

    key: str
    placement: int
    """Tells this start from the agent's others."""
    running: bool
    reason: str = ""


class StraysListed(Message):
    """A component has begun to list agents that it was not given."""

    key: str
    agent_ids: tuple[str, ...]


class ChoreDone(Message):
    """A stray agent was stopped, or a topic or group deleted."""

    key: str


class StreamMeasured(Message):
    """How far a stream has come."""

    customer_id: str
    id: str
    topic: str
    published: int


class SubscriptionMeasured(Message):
    """How far a subscription has come."""

    customer_id: str
    id: str
    group: str
    done: int
    outstanding: int
    used: bool
    """Puts off its time-out."""


class ForwardedCall(Message):
    """A call for the replica that owns a stream."""

    call_id: str
    term: str
    """Only the owner that announced this term serves the call. If it is empty, the owner announces itself again."""
    customer_id: str
    id: str
    """The stream or subscription."""
    type: str
    """The name of the request's protobuf message."""
    request: bytes
    reader: str = ""
    """Tells a subscription's readers apart."""


class CallAbandoned(Message):
    """Nobody waits for this call any more."""

    call_id: str


class CallAnswered(Message):
    """The end of a forwarded call."""

    call_id: str
    status: int
    """An HTTP status."""
    response: bytes = b""
    error: str = ""


class CallsTakenOver(Message):
    """A partition of the calls topic has a new owner. Calls that await another are to be sent again."""

    partition: int
    term: str


class StreamMessage(Message):
    """One message of an agent's stream, alone in its record. The record's key is its partitionKey."""

    key: bytes
    """The publisher's number: 8 bytes, big-endian."""
    order: bytes
    """Its place in the publish order of the whole stream: 8 bytes, big-endian, near the time in nanoseconds."""
    data: bytes


COMMANDS: tuple[type[Message], ...] = (
    Tick,
    ConfigureRegistry,
    RegisterComponent,
    RegisterAgent,
    EndAgent,
    OpenStream,
    Subscribe,
    RecordSeek,
    Remove,
    CancelHatching,
    ComponentProbed,
    AgentProbed,
    StraysListed,
    ChoreDone,
    StreamMeasured,
    SubscriptionMeasured,
)
EVENTS: tuple[type[Message], ...] = (
    Answer,
    ComponentChanged,
    AgentChanged,
    StreamChanged,
    SubscriptionChanged,
    Removed,
)
