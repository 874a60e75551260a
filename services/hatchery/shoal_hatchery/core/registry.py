"""The core: hands each command to the part that it concerns, and answers requests."""

from typing import Any

from shoal.core import Context, Core, Timer
from shoal.domain.problems import Refusal
from shoal.domain.values import preview
from shoal.messages import hatchery as messages
from shoal.messages.base import Answer, Message
from shoal.messages.topics import HATCHERY, HATCHERY_COMMANDS, HATCHERY_STATE
from shoal_hatchery.core.agents import Agents
from shoal_hatchery.core.chores import Chores
from shoal_hatchery.core.jobs import Evict, TakeOver
from shoal_hatchery.core.names import key_of, not_found
from shoal_hatchery.core.subscriptions import Subscriptions

REGISTRY_PARTITION = 0
"""Placing an egg takes a view of all components. The other partitions hold nothing, and only share the streams out."""
OUTAGE_GRACE_MS = 600_000


class Registry(Core):
    NAME, INBOX, STATE, VERSION = "hatchery", HATCHERY_COMMANDS, HATCHERY_STATE, 1

    def __init__(self, context: Context) -> None:
        self._context = context
        self._settings = context.table("settings", messages.ConfigureRegistry)
        self._chores = Chores(context)
        self._streams = Subscriptions(context, self._chores)
        self._agents = Agents(context, self._chores, self._streams.streams.__contains__)

    def handle(self, message: Any) -> None:
        match message:
            case messages.RegistryRequest():
                try:
                    self._grant(message)
                    self._tell(Answer(message.request_id, 200))
                except Refusal as refusal:
                    self._tell(Answer(message.request_id, refusal.status, refusal.problems))
            case messages.ConfigureRegistry():
                self._settings.put("", message)
                self._streams.forgive_outage(OUTAGE_GRACE_MS)
            case messages.CancelHatching():
                self._agents.cancel_hatching(message.attempt_id)
            case messages.ComponentProbed():
                self._agents.probe_component(message)
            case messages.AgentProbed():
                self._agents.probe_agent(message)
            case messages.StraysListed():
                self._agents.stop_strays(message)
            case messages.ChoreDone():
                self._end_chore(message.key)
            case messages.StreamMeasured():
                self._streams.measure_stream(message)
            case messages.SubscriptionMeasured():
                self._streams.measure_subscription(message)

    def _grant(self, request: messages.RegistryRequest) -> None:
        """Whatever refuses does so before it has changed anything."""
        if (settings := self._settings.get("")) is None:
            raise Refusal.of(503, "the registry is starting; try again")
        match request:
            case messages.RegisterComponent():
                self._agents.register_component(request, settings.components_per_customer)
            case messages.RegisterAgent():
                self._agents.register_agent(request, settings.agents_per_customer)
            case messages.EndAgent():
                self._agents.end_agent(request)
            case messages.OpenStream():
                self._streams.open_streams(request.customer_id, [request.id], settings, request.peer)
            case messages.Subscribe():
                self._streams.subscribe(request, self._stream_for(request), settings)
            case messages.RecordSeek():
                self._streams.record_seek(request)
            case messages.Remove():
                removers = {
                    "component": self._agents.remove_component,
                    "agent": self._agents.remove_agent,
                    "stream": self._streams.remove_stream,
                    "subscription": self._streams.unsubscribe,
                }
                removers[request.kind](request.customer_id, request.id)

    def _stream_for(self, request: messages.Subscribe) -> str:
        customer_id, wanted = request.customer_id, request.stream
        if wanted:
            key = key_of(customer_id, wanted)
            exists = key in self._streams.streams or key in self._agents.agents
            if exists or (request.inputs_count and self._agents.is_an_input(customer_id, wanted)):
                return wanted
            raise not_found("agent", wanted)
        old = self._streams.subscriptions.get(key_of(customer_id, request.id))
        if old and old.told.agent_type == request.agent_type:
            return old.told.stream
        if chosen := self._agents.of_type(customer_id, request.agent_type):
            return chosen
        raise Refusal.of(404, f"there is no agent of type {preview(request.agent_type)}")

    def wake(self, timer: Timer) -> None:
        kind, key = timer
        wakers = {
            "agent": self._agents.wake_agent,
            "component": self._agents.forget_component,
            "subscription": self._streams.delete,
            "chore": self._end_chore,
        }
        wakers[kind](key)

    def _end_chore(self, key: str) -> None:
        if isinstance(chore := self._chores.end(key), Evict):
            self._agents.place_waiting(chore.agent_id)

    def announce(self) -> None:
        self._tell(*self._streams.streams.values())
        for table in (self._agents.components, self._agents.agents, self._streams.subscriptions):
            self._tell(*(row.told for row in table.values()))

    def abandon(self, cause: Message | Timer, reason: str) -> None:
        if isinstance(cause, messages.RegistryRequest):
            failure = Refusal.of(500, f"the registry could not take this request: {reason}")
            self._tell(Answer(cause.request_id, failure.status, failure.problems))

    def unfinished_effects(self) -> list[Any]:
        return [TakeOver(), *self._agents.jobs(), *self._chores.jobs()]

    def _tell(self, *events: Message) -> None:
        for event in events:
            self._context.tell(HATCHERY.events, event)
