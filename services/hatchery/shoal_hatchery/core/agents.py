"""Components, and the life of the agents on them.

waiting → starting → running → stopped (a clean end) or failed (an `agent` operation's crash)
   ↑          ↑ ↓       ↓
   │          restarting
   └── from any live state, when its component dies
"""

from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from shoal.core import Context, View
from shoal.domain.problems import Refusal
from shoal.domain.secrets import scrub
from shoal.domain.values import preview
from shoal.messages.hatchery import (
    AgentChanged,
    AgentProbed,
    AgentState,
    ComponentChanged,
    ComponentProbed,
    EndAgent,
    RegisterAgent,
    RegisterComponent,
    Removed,
    StraysListed,
)
from shoal.messages.topics import DAY_MS, HATCHERY
from shoal_hatchery.core.chores import Chores
from shoal_hatchery.core.jobs import Job, KeepAgent, WatchComponent
from shoal_hatchery.core.names import check_room, key_of, not_found

FIRST_DELAY_MS, LONGEST_DELAY_MS = 1000, 60_000
STEADY_MS = 60_000
"""An agent that ran this long starts its back-off afresh."""
FAILURES_BEFORE_MOVING = 3
DEAD_COMPONENT_KEPT_MS, ENDED_AGENT_KEPT_MS = DAY_MS, 7 * DAY_MS
UNREGISTERED_PATIENCE_MS = 60_000
LONGEST_REASON = 2000

HOSTED = ("starting", "running", "restarting")
ENDED = ("stopped", "failed")


class Component(Struct):
    told: ComponentChanged
    target: str
    token_hash: str
    since_ms: int


class Agent(Struct):
    told: AgentChanged
    egg: bytes
    secrets: tuple[str, ...]
    component_key: str = ""
    """Where it is, or last was."""
    placement: int = -1
    failures: int = 0


class Agents:
    def __init__(self, context: Context, chores: Chores, has_stream: Callable[[str], bool]) -> None:
        self._context, self._chores, self._has_stream = context, chores, has_stream
        self.components = context.table("components", Component, View(HATCHERY, lambda row: [row.told]))
        self.agents = context.table("agents", Agent, View(HATCHERY, lambda row: [row.told]))
        self._hosted: defaultdict[str, dict[str, str]] = defaultdict(dict)
        """For each component, its agents' keys by their ids."""
        self._waiting: set[str] = set()
        self._live: Counter[str] = Counter()
        self._attempts: dict[str, str] = {}
        for key, component in self.components.items():
            self._time_component(key, component)
        for key, agent in self.agents.items():
            self._index(key, agent)

    def jobs(self) -> list[Job]:
        return [_watch(key, component) for key, component in self.components.items()] + [
            _keep(key, agent, "started" if agent.told.state == "running" else "unknown")
            for key, agent in self.agents.items()
            if agent.told.state in ("starting", "running")
        ]

    def register_component(self, command: RegisterComponent, maximum: int) -> None:
        customer_id, now_ms = command.customer_id, self._context.now_ms
        key = key_of(customer_id, command.id)
        if key not in self.components:
            check_room(
                "component", sum(row.told.customer_id == customer_id for row in self.components.values()), maximum
            )
        told = ComponentChanged(
            customer_id, command.id, command.address, command.runner_types, command.serves, True, now_ms
        )
        component = Component(told, command.target, command.token_hash, now_ms)
        self._save_component(key, component)
        self._context.effects.append(_watch(key, component))
        self._chores.redirect(key, command.target)
        self.place_waiting()

    def probe_component(self, report: ComponentProbed) -> None:
        component = self.components.get(report.key)
        if component is None or component.told.alive == report.alive:
            return
        component.told = replace(component.told, alive=report.alive, reason=report.reason[:LONGEST_REASON])
        component.since_ms = self._context.now_ms
        self._save_component(report.key, component)
        self._context.effects.append(_watch(report.key, component))
        if not report.alive:
            for key in sorted(self._hosted[report.key].values()):
                self._change(key, self.agents[key], "waiting", reason="its component stopped answering")
        self.place_waiting()

    def stop_strays(self, report: StraysListed) -> None:
        if component := self.components.get(report.key):
            for id in report.agent_ids:
                self._chores.evict_again(report.key, component.target, id)

    def remove_component(self, customer_id: str, id: str) -> None:
        key = key_of(customer_id, id)
        if key not in self.components:
            raise not_found("component", id)
        for agent_key in sorted(self._hosted[key].values()):
            self._delete(agent_key, UNREGISTERED_PATIENCE_MS)
        self.forget_component(key)

    def forget_component(self, key: str) -> None:
        told = self.components[key].told
        self.components.delete(key)
        self._hosted.pop(key, None)
        self._context.timers.cancel(("component", key))
        self._context.effects.append(Job("component", key, None))
        self._context.tell(HATCHERY.events, Removed("component", told.customer_id, told.id))

    def register_agent(self, command: RegisterAgent, maximum: int) -> None:
        key, now_ms = key_of(command.customer_id, command.id), self._context.now_ms
        old = self.agents.get(key)
        if old and command.attempt_id and old.told.attempt_id == command.attempt_id:
            return  # another runner has adopted the attempt
        if old and old.told.state not in ENDED:
            if (old.egg, old.told.attempt_id) == (command.egg, command.attempt_id):
                return
            raise Refusal.of(409, f"agent {preview(command.id)} exists with another egg; delete it, or use another id")
        check_room("agent", self._live[command.customer_id], maximum)
        if old:
            self._unindex(key, old)
        told = AgentChanged(command.customer_id, command.id, command.component_type, command.inputs, now_ms)
        agent = Agent(replace(told, since_ms=now_ms, attempt_id=command.attempt_id), command.egg, command.secrets)
        self._index(key, agent)
        self._place(key, agent)

    def probe_agent(self, report: AgentProbed) -> None:
        agent = self.agents.get(report.key)
        if agent is None or agent.placement != report.placement or agent.told.state not in ("starting", "running"):
            return
        if not report.running:
            self._crash(report.key, agent, report.reason)
        elif agent.told.state == "starting":
            self._change(report.key, agent, "running")

    def end_agent(self, command: EndAgent) -> None:
        key = key_of(command.customer_id, command.id)
        if (agent := self.agents.get(key)) is None:
            raise not_found("agent", command.id)
        if command.component_id:
            is_stray = command.component_id != agent.told.component_id
        else:
            is_stray = self._chores.is_evicting_anywhere(command.id)
        if is_stray or agent.told.state in ENDED:
            return
        if command.clean or agent.told.attempt_id:  # an operation's retries are its agenda's business
            self._change(key, agent, "stopped" if command.clean else "failed", reason=command.reason)
            self.place_waiting(command.id)
        elif agent.told.state in ("starting", "running"):
            self._crash(key, agent, command.reason)

    def remove_agent(self, customer_id: str, id: str) -> None:
        if (key := key_of(customer_id, id)) not in self.agents:
            raise not_found("agent", id)
        self._delete(key, DEAD_COMPONENT_KEPT_MS)

    def cancel_hatching(self, attempt_id: str) -> None:
        if key := self._attempts.get(attempt_id):
            self._delete(key, DEAD_COMPONENT_KEPT_MS)

    def wake_agent(self, key: str) -> None:
        agent = self.agents[key]
        if agent.told.state in ENDED:
            self._delete(key, 0)
        else:
            self._place(key, agent)

    def of_type(self, customer_id: str, component_type: str) -> str | None:
        """The id of the agent that is likeliest to go on publishing."""
        fitting = (
            (told.state in ENDED, told.state != "running", told.registered_ms, told.id)
            for told in self._owned_by(customer_id)
            if told.component_type == component_type
        )
        best = min(fitting, default=None)
        return best[-1] if best else None

    def is_an_input(self, customer_id: str, id: str) -> bool:
        return any(id in told.inputs for told in self._owned_by(customer_id))

    def _owned_by(self, customer_id: str) -> list[AgentChanged]:
        return [agent.told for agent in self.agents.values() if agent.told.customer_id == customer_id]

    def place_waiting(self, only_id: str | None = None) -> None:
        waiting = [key for key in self._waiting if only_id in (None, self.agents[key].told.id)]
        for key in sorted(waiting, key=lambda key: (self.agents[key].told.registered_ms, key)):
            self._place(key, self.agents[key])

    def _place(self, key: str, agent: Agent) -> None:
        last = agent.component_key
        fitting = [each for each, component in self.components.items() if self._fits(key, agent, each, component)]
        if not fitting:
            reason = f"no live component can run eggs of type {preview(agent.told.component_type)}"
            if (agent.told.state, agent.told.reason) != ("waiting", reason):
                self._change(key, agent, "waiting", reason=reason)
            return
        if last in fitting and agent.failures < FAILURES_BEFORE_MOVING:
            chosen = last
        else:
            chosen = min(fitting, key=lambda each: (each == last, len(self._hosted[each])))
            if chosen != last:
                self._evict(agent, DEAD_COMPONENT_KEPT_MS)
        reason = agent.told.reason if agent.told.state == "restarting" else ""
        agent.placement = self._context.offset
        self._chores.readmit(chosen, agent.told.id)
        self._change(key, agent, "starting", chosen, component_id=self.components[chosen].told.id, reason=reason)
        self._context.effects.append(_keep(key, agent, "unknown" if last else "new"))

    def _fits(self, key: str, agent: Agent, component_key: str, component: Component) -> bool:
        egg, host = agent.told, component.told
        if not host.alive or egg.component_type not in host.runner_types:
            return False
        # A component knows agents by id alone, so it must not be given two that it could confuse.
        namesake = key_of(host.customer_id, egg.id)
        return (
            ("*" in host.serves or egg.customer_id in host.serves)
            and self._hosted[component_key].get(egg.id, key) == key
            and (namesake == key or not (namesake in self.agents or self._has_stream(namesake)))
            and not self._chores.is_evicting(component_key, egg.id)
        )

    def _crash(self, key: str, agent: Agent, reason: str) -> None:
        was_steady = agent.told.state == "running" and self._context.now_ms - agent.told.since_ms >= STEADY_MS
        agent.failures = 1 if was_steady else agent.failures + 1
        self._change(key, agent, "restarting", reason=reason, restarts=agent.told.restarts + 1)

    def _evict(self, agent: Agent, patience_ms: int) -> None:
        if component := self.components.get(agent.component_key):
            self._chores.evict(agent.component_key, component.target, agent.told.id, patience_ms)

    def _delete(self, key: str, patience_ms: int) -> None:
        agent = self.agents[key]
        self._unindex(key, agent)
        self.agents.delete(key)
        self._context.effects.append(Job("agent", key, None))
        if agent.told.state not in ENDED:
            self._evict(agent, patience_ms)
        self._recount(agent.component_key)
        self._context.tell(HATCHERY.events, Removed("agent", agent.told.customer_id, agent.told.id))

    def _change(self, key: str, agent: Agent, state: AgentState, component_key: str = "", **fields: Any) -> None:
        last = agent.component_key
        if "reason" in fields:
            fields["reason"] = scrub(fields["reason"], agent.secrets)[:LONGEST_REASON]
        self._unindex(key, agent)
        agent.told = replace(agent.told, state=state, since_ms=self._context.now_ms, **fields)
        agent.component_key = component_key or last
        if state in ENDED:
            agent.egg, agent.secrets = b"", ()
        self._index(key, agent)
        self.agents.put(key, agent)
        self._context.tell(HATCHERY.events, agent.told)
        if state not in ("starting", "running"):
            self._context.effects.append(Job("agent", key, None))
        self._recount(last)
        self._recount(agent.component_key)

    def _index(self, key: str, agent: Agent) -> None:
        told = agent.told
        self._live[told.customer_id] += told.state not in ENDED
        if told.attempt_id:
            self._attempts[told.attempt_id] = key
        if told.state == "waiting":
            self._waiting.add(key)
        if told.state in HOSTED:
            self._hosted[agent.component_key][told.id] = key
        if told.state == "restarting":
            delay_ms = min(FIRST_DELAY_MS << min(agent.failures - 1, 16), LONGEST_DELAY_MS)
            self._context.timers.set(("agent", key), told.since_ms + delay_ms)
        if told.state in ENDED:
            self._context.timers.set(("agent", key), told.since_ms + ENDED_AGENT_KEPT_MS)

    def _unindex(self, key: str, agent: Agent) -> None:
        told = agent.told
        self._live[told.customer_id] -= told.state not in ENDED
        self._attempts.pop(told.attempt_id, None)
        self._waiting.discard(key)
        if told.state in HOSTED:
            del self._hosted[agent.component_key][told.id]
        self._context.timers.cancel(("agent", key))

    def _recount(self, key: str) -> None:
        if (component := self.components.get(key)) and component.told.agents != len(self._hosted[key]):
            self._save_component(key, component)

    def _save_component(self, key: str, component: Component) -> None:
        component.told = replace(component.told, agents=len(self._hosted[key]))
        self.components.put(key, component)
        self._time_component(key, component)
        self._context.tell(HATCHERY.events, component.told)

    def _time_component(self, key: str, component: Component) -> None:
        if component.told.alive:
            self._context.timers.cancel(("component", key))
        else:
            self._context.timers.set(("component", key), component.since_ms + DEAD_COMPONENT_KEPT_MS)


def _watch(key: str, component: Component) -> Job:
    return Job("component", key, WatchComponent(component.target, component.told.alive, component.token_hash))


def _keep(key: str, agent: Agent, progress: Literal["new", "unknown", "started"]) -> Job:
    told = agent.told
    work = KeepAgent(
        agent.component_key, told.component_id, told.customer_id, told.id, agent.egg, agent.placement, progress
    )
    return Job("agent", key, work)
