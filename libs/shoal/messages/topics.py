"""The one table of topics. Topic creation, the schemas and the docs all come from it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import get_args

from shoal.messages import base, commands, events, hatchery, internal, oarfish, runners
from shoal.messages.base import Message

DAY_MS = 86_400_000
MAXIMUM_RECORD_BYTES = 64 << 20
"""Above the largest record that the limits on input allow."""
TOMBSTONE_LIFE_MS = 3 * DAY_MS


def _kept(days: int) -> dict[str, str]:
    return {"cleanup.policy": "delete", "retention.ms": str(days * DAY_MS), "segment.ms": str(DAY_MS // 4)}


_COMPACTED = {
    "cleanup.policy": "compact",
    "segment.ms": "3600000",
    "segment.bytes": str(2 * MAXIMUM_RECORD_BYTES),
    "delete.retention.ms": str(TOMBSTONE_LIFE_MS),
}
_EVERY_TOPIC = {
    "message.timestamp.type": "LogAppendTime",
    "unclean.leader.election.enable": "false",
    "max.message.bytes": str(MAXIMUM_RECORD_BYTES),
}


@dataclass(frozen=True, eq=False)
class Topic:
    name: str
    """Without the installation's prefix."""
    schema: str
    """The name of the Avro record that wraps a batch of its messages."""
    purpose: str
    key: str
    messages: tuple[type[Message], ...]
    retention: dict[str, str] = field(default_factory=lambda: _kept(7))
    partitioned: bool = True
    holds_secrets: bool = False
    patient: frozenset[type[Message]] = frozenset()
    """Messages that nobody is waiting on, so they may be held a moment to share a write."""
    is_fleeting: bool = False
    """Its records are for processes that run now: one that starts later makes no use of them."""
    goes_first: bool = False
    """An owner has the broker confirm its records before it writes the rest of a step's outputs."""

    @property
    def settings(self) -> dict[str, str]:
        return _EVERY_TOPIC | self.retention


@dataclass(frozen=True, eq=False)
class Feed:
    """Events, and the compacted view that stands in for those that have expired."""

    events: Topic
    view: Topic


def _inbox(name: str, schema: str, purpose: str, key: str, messages: tuple[type[Message], ...]) -> Topic:
    return Topic(name, schema, purpose, key, messages, _kept(14), holds_secrets=True)


def _state(service: str) -> Topic:
    purpose = f"The checkpoints of {service}"
    return Topic(f"{service}.state", "State", purpose, "table and row", (base.StateRow,), _COMPACTED, True, True)


def _feed(
    prefix: str,
    schema: str,
    purpose: str,
    messages: tuple[type[Message], ...],
    secrets: bool = False,
    patient: Iterable[type[Message]] = (),
) -> Feed:
    messages = (*messages, base.ViewPosition)
    latest = f"The latest of `{prefix}events`, for readers that start late"
    return Feed(
        Topic(f"{prefix}events", schema, purpose, "none", messages, holds_secrets=secrets, patient=frozenset(patient)),
        Topic(f"{prefix}view", schema, latest, "table and row", messages, _COMPACTED, holds_secrets=secrets),
    )


COMMANDS = _inbox(
    "commands",
    "Commands",
    "The scheduler's inbox: requests and runners' reports",
    "agenda id",
    (
        *get_args(runners.Report),
        commands.SubmitAgenda,
        runners.RunnerAlive,
        runners.RunnerLeft,
        base.Tick,
        commands.CancelAgenda,
        commands.PauseAgenda,
        commands.ResumeAgenda,
        commands.DeleteAgenda,
        commands.RerunAgenda,
        commands.DecideApproval,
        commands.PutCatalogEntry,
        commands.DeleteCatalogEntry,
        commands.BackfillSchedule,
        internal.RequestLease,
        internal.LeaseGranted,
        internal.ReleaseLease,
        internal.LookUpResult,
        internal.ResultLookedUp,
        internal.RememberResult,
        internal.SpreadCatalogEntry,
        internal.CheckEntryUnused,
        internal.Configure,
    ),
)
SCHEDULER_STATE = _state("scheduler")
AGENDAS = _feed(
    "",
    "Events",
    "What happens to agendas, in order for each",
    (
        events.OperationChanged,
        events.AgendaChanged,
        events.AgendaAccepted,
        base.Answer,
        events.OperationRemoved,
        events.AgendaDeleted,
        events.LimitChanged,
        events.UsageCounted,
    ),
    patient=[events.OperationChanged],
)
CATALOG = _feed(
    "catalog.",
    "CatalogEvents",
    "Changes to the catalog, templates included",
    (events.CatalogChanged, base.Answer),
    True,
)
TASKS: dict[runners.RunnerService, Topic] = {
    service: Topic(
        f"tasks.{service}",
        "Tasks",
        f"Attempts for {service} runners",
        "runner id",
        (runners.Task, runners.StopAttempt),
        _kept(1),
        holds_secrets=True,
        is_fleeting=True,
    )
    for service in get_args(runners.RunnerService)
}
LOGS = Topic("logs", "Logs", "What attempts print", "none", (runners.LogLines,), _kept(14), goes_first=True)
"""An agenda's end must not overtake its lines."""
WORKSPACES = Topic(
    "workspaces", "Workspaces", "Workspaces to remove", "none", (runners.WorkspaceReleased,), partitioned=False
)
STATUS = Topic(
    "status", "Statuses", "Each replica's health", "none", (base.ServiceStatus,), _kept(1), False, is_fleeting=True
)
DEAD_LETTERS = Topic(
    "dead-letters", "DeadLetters", "Parked records", "none", (base.DeadLetter,), _kept(14), False, True
)
LAYOUT = Topic(
    "layout",
    "Layouts",
    "The partition count, format version and schemas in use",
    "none",
    (base.Layout,),
    {"cleanup.policy": "delete", "retention.ms": "-1"},
    partitioned=False,
)

OARFISH_COMMANDS = _inbox("oarfish.commands", "OarfishCommands", "Oarfish's inbox", "job id", oarfish.COMMANDS)
OARFISH_STATE = _state("oarfish")
OARFISH = _feed(
    "oarfish.",
    "OarfishEvents",
    "Deliveries and their tries",
    oarfish.EVENTS,
    patient=set(oarfish.EVENTS) - {base.Answer},
)
OARFISH_ANSWERS = Topic(
    "oarfish.answers",
    "OarfishAnswers",
    "Answers to oarfish's own routes",
    "none",
    (base.Answer,),
    _kept(1),
    False,
    is_fleeting=True,
)

HATCHERY_COMMANDS = _inbox("hatchery.commands", "HatcheryCommands", "The registry's inbox", "none", hatchery.COMMANDS)
HATCHERY_STATE = _state("hatchery")
HATCHERY = _feed("hatchery.", "HatcheryEvents", "Components, agents and subscriptions", hatchery.EVENTS)
_MOMENTARY = {"cleanup.policy": "delete", "retention.ms": str(DAY_MS // 24), "segment.ms": str(DAY_MS // 24)}
HATCHERY_CALLS = Topic(
    "hatchery.calls",
    "HatcheryCalls",
    "Calls on their way to the replica that owns a stream",
    "none",
    (hatchery.ForwardedCall, hatchery.CallAbandoned),
    _MOMENTARY,
    holds_secrets=True,
)
HATCHERY_REPLIES = Topic(
    "hatchery.replies",
    "HatcheryReplies",
    "The answers to those calls",
    "none",
    (hatchery.CallAnswered, hatchery.CallsTakenOver),
    _MOMENTARY,
    partitioned=False,
    holds_secrets=True,
)
STREAM = Topic(
    "stream.*", "StreamMessages", "An agent's output", "partitionKey", (hatchery.StreamMessage,), holds_secrets=True
)
"""Stands for one topic for each stream. The hatchery creates those as they are needed."""

TOPICS: tuple[Topic, ...] = (
    COMMANDS,
    AGENDAS.events,
    AGENDAS.view,
    *TASKS.values(),
    LOGS,
    CATALOG.events,
    CATALOG.view,
    SCHEDULER_STATE,
    OARFISH_COMMANDS,
    OARFISH.events,
    OARFISH.view,
    OARFISH_ANSWERS,
    OARFISH_STATE,
    HATCHERY_COMMANDS,
    HATCHERY.events,
    HATCHERY.view,
    HATCHERY_STATE,
    HATCHERY_CALLS,
    HATCHERY_REPLIES,
    WORKSPACES,
    STATUS,
    DEAD_LETTERS,
    LAYOUT,
)
