"""What all topics share."""

from typing import dataclass_transform

from msgspec import Struct


@dataclass_transform(frozen_default=True)
class Message(Struct, frozen=True, gc=False):
    """A value with an Avro record of the same name."""


class Stamp(Message):
    """Identifies a record that an owner wrote. Within one source and partition, a stamp that is not greater than the
    last one read, by (epoch, offset, index), marks a repeat."""

    source: str
    """The service whose owner wrote the record."""
    partition: int
    """The inbox partition that it owns."""
    epoch: int
    """Rises when a new version of the core takes over."""
    offset: int
    """The inbox record that caused this one."""
    index: int
    """The place among that inbox record's outputs."""


class Tick(Message):
    """An owner's note to itself that a timer is due."""


class Problem(Message):
    """One thing wrong with a request."""

    path: str
    """Where, as a JSON path such as $.operations[2].name."""
    text: str


class Answer(Message):
    """The verdict on a command that had a request id. It follows the events that the command caused."""

    request_id: str
    status: int
    """An HTTP status."""
    problems: tuple[Problem, ...] = ()
    warnings: tuple[Problem, ...] = ()
    progress_id: str = ""
    """The agenda concerned, if any."""
    body_json: str = ""
    """What a question asked for, if anything."""


class StateRow(Message):
    """One row of an owner's checkpoint. The record's key names the table and the row."""

    value: bytes
    """MessagePack, private to the owner."""
    expires_ms: int = 0
    """Set for an archived row, which stays on disk."""


class ViewPosition(Message):
    """A view's partition holds the effect of every event up to this stamp."""

    stamp: Stamp
    time_ms: int


class UsedSchema(Message):
    """What a record that starts with this header was written with."""

    header: bytes
    schema_json: str


class Layout(Message):
    """How the topics were created. The first one on its topic stands, and later ones only add schemas."""

    id: str
    """Tells this installation from another on the same address."""
    partitions: int
    """Keys are routed by murmur2 over this count, whatever is added later."""
    format_version: int
    schemas: tuple[UsedSchema, ...] = ()
    """A release lists each schema here before it writes with it."""


class DeadLetter(Message):
    """A record that was parked because it could not be decoded or handled."""

    topic: str
    partition: int
    offset: int
    time_ms: int
    reason: str
    value: bytes
    """A record for that topic: the original, or the one message of it that failed."""


class ServiceStatus(Message):
    """A replica's sign of life."""

    service: str
    instance: str
    version: str
    started_ms: int
    time_ms: int
    ready: bool
    details_json: str = "{}"
    """What the service wants an operator to see."""
