"""The registry's effects: work that the shell keeps doing until it is done, replaced or called off."""

from typing import Literal

from msgspec import Struct


class WatchComponent(Struct, frozen=True):
    """Keep asking for its agents, and report whenever `alive` is no longer true to the facts."""

    target: str
    alive: bool
    token_hash: str


class KeepAgent(Struct, frozen=True):
    """Start the agent, and report that. Then report when it no longer runs."""

    component_key: str
    component_id: str
    customer_id: str
    agent_id: str
    egg: bytes
    placement: int
    progress: Literal["new", "unknown", "started"]
    """If unknown, the component is first asked whether it already runs the agent."""


class Evict(Struct, frozen=True, tag=True):
    """Stop an agent where it no longer belongs."""

    component_key: str
    target: str
    agent_id: str
    until_ms: int


class Discard(Struct, frozen=True, tag=True):
    """Delete what a stream or subscription leaves in Kafka."""

    kind: Literal["topic", "group"]
    name: str


class Job(Struct, frozen=True):
    kind: Literal["component", "agent", "chore"]
    key: str
    work: WatchComponent | KeepAgent | Evict | Discard | None
    """Replaces the job of the same kind and key. None calls it off."""


class TakeOver(Struct, frozen=True):
    """This replica now owns the partition, and with it the streams whose topics' names hash to it."""
