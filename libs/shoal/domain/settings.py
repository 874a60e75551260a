"""The operator's settings that decisions depend on."""

from typing import Annotated

from msgspec import Meta, Struct

MIB = 1 << 20
Positive = Annotated[int, Meta(ge=1)]
Seconds = Annotated[float, Meta(ge=0, le=1e9)]


class Limits(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Limits on input. The upper bounds keep every record within what the topics take."""

    request_bytes: Annotated[int, Meta(ge=1, le=16 * MIB)] = 8 * MIB
    payload_bytes: Annotated[int, Meta(ge=1, le=8 * MIB)] = 4 * MIB
    """One attempt's resolved payload, and its output."""
    nesting: Annotated[int, Meta(ge=8, le=200)] = 100
    operations: Positive = 250_000
    """In one agenda, items and generated operations included."""
    agenda_bytes: Positive = 1024 * MIB
    """The payloads and outputs that one agenda holds in the scheduler's memory."""
    log_bytes: Positive = 16 * MIB
    """How much of one attempt's log is kept."""


class SchedulerSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    retention_seconds: Seconds = 14 * 86_400
    """How long an agenda is kept after it ends."""
    retry_delay_seconds: Seconds = 1
    """Before the second attempt; it doubles with each further one."""
    longest_retry_delay_seconds: Seconds = 600
    queue_timeout_seconds: Seconds = 86_400
    maximum_lost_attempts: Positive = 10
    """For each operation, in one run."""
    runner_silence_seconds: Seconds = 3
    """After this, and two seconds more, a runner's attempts are offered to others."""
    fair_share_half_life_seconds: Annotated[float, Meta(gt=0)] = 600
