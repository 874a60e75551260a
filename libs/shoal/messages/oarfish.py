"""Oarfish's own commands and events. A command about a job goes to the partition of the job's id.

A list of customers may hold '*', for all of them. An empty customer id stands for the operator.
"""

from typing import Literal

from shoal.messages.base import Answer, Message, Tick
from shoal.messages.runners import CallbackWanted

JobState = Literal["COMPLETED", "ERROR", "CANCELED"]
DeliveryState = Literal["pending", "delivered", "failed"]


class JobEnded(Message):
    """A job has reached a final state. For each customer, the first one stands."""

    job_id: str
    state: JobState
    customer_ids: tuple[str, ...]
    """Whom the sender speaks for."""
    message_json: str
    """What the transcoder said."""
    error: str = ""


class Subscribe(Message):
    """Call a URL once, when the job has this state."""

    job_id: str
    state: JobState
    customer_id: str
    url: str
    request_id: str = ""
    """If set, an Answer with this id follows on the answers topic."""


class AwaitJob(Message):
    """Report on an attempt of the `awaitJob` operation when the job has ended."""

    job_id: str
    customer_id: str
    attempt_id: str
    partition: int
    """The partition of the commands topic that takes the report."""


class StopAwaiting(Message):
    """An attempt is no longer wanted. Goes to every partition."""

    attempt_id: str


class AskStatus(Message):
    """The Answer's body is the job's state."""

    job_id: str
    customer_ids: tuple[str, ...]
    request_id: str


class AskTriggers(Message):
    """The Answer's body is one slice of a partition's undelivered triggers, and where the next one starts."""

    customer_ids: tuple[str, ...]
    after_job_id: str
    request_id: str


class DeliveryTried(Message):
    """What came of one POST."""

    delivery_id: str
    number: int
    """Counts from 1, through replays too."""
    http_status: int
    """Zero if no reply came."""
    duration_ms: int
    error: str = ""
    retry_after_ms: int = 0


class ReplayDelivery(Message):
    """Try a delivery now, whatever its state. One that had ended gets its full time for retries again."""

    delivery_id: str
    customer_ids: tuple[str, ...]
    request_id: str = ""
    """If set, an Answer with this id follows on the events topic: 200, or 404 from a partition without it."""


class ReplayFailed(Message):
    """Replay each delivery that was given up on at or after a time. Goes to every partition."""

    since_ms: int
    customer_ids: tuple[str, ...]
    request_id: str = ""
    """If set, an Answer with this id follows on the events topic. Its body is how many this partition replayed."""


class ConfigureOarfish(Message):
    """The settings that the core decides by."""

    keep_ms: int = 14 * 86_400_000
    first_retry_ms: int = 2000
    longest_retry_ms: int = 180_000
    give_up_after_ms: int = 14 * 86_400_000
    triggers_per_job: int = 100


class DeliveryChanged(Message):
    """A delivery as it now stands, told after every try. The view repeats its latest tries, oldest first."""

    delivery_id: str
    """The webhook-id header."""
    customer_id: str
    kind: Literal["trigger", "callback"]
    subject_id: str
    """A trigger's job id, or a callback's agenda id."""
    url: str
    """Without credentials."""
    state: DeliveryState
    created_ms: int
    next_try_ms: int
    """Zero unless it is pending."""
    tries: int
    """How many there have been. The fields below describe the last, if there is one."""
    tried_ms: int = 0
    http_status: int = 0
    """Zero if no reply came."""
    duration_ms: int = 0
    error: str = ""
    """Empty after a 2xx."""


class DeliveryRemoved(Message):
    """A delivery that ended long ago is forgotten, with its tries."""

    delivery_id: str


COMMANDS: tuple[type[Message], ...] = (
    JobEnded,
    DeliveryTried,
    Tick,
    CallbackWanted,
    Subscribe,
    AwaitJob,
    StopAwaiting,
    AskStatus,
    AskTriggers,
    ReplayDelivery,
    ReplayFailed,
    ConfigureOarfish,
)
EVENTS: tuple[type[Message], ...] = (DeliveryChanged, DeliveryRemoved, Answer)
