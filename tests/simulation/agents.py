"""The hatchery's registry, with components that fail, agents that crash, and users who add and remove things."""

from collections import Counter, defaultdict
from random import Random

from shoal.messages import hatchery as messages
from shoal.messages.base import Answer
from shoal.messages.topics import HATCHERY, HATCHERY_COMMANDS
from shoal_hatchery.core import REGISTRY_PARTITION, Registry
from shoal_hatchery.core.jobs import Discard, Evict, Job, KeepAgent, WatchComponent
from tests.simulation.log import Broker, Tail, parked, view_of
from tests.simulation.owners import Owners
from tests.simulation.pipelines import LONGEST_CALM_MS

STORMY_STEPS = 150
CUSTOMER, MOST = "a", 4
COMPONENTS = {"left": ("x",), "middle": ("x", "y"), "right": ("x", "y")}
SETTINGS = messages.ConfigureRegistry("shoal", 1, MOST, MOST, MOST, len(COMPONENTS))
KINDS = {
    messages.ComponentChanged: "component",
    messages.AgentChanged: "agent",
    messages.StreamChanged: "stream",
    messages.SubscriptionChanged: "subscription",
}


class NextRegistry(Registry):
    """A later release, which decides differently."""

    VERSION = Registry.VERSION + 1

    def __init__(self, context):
        super().__init__(context)
        crash = self._agents._crash
        self._agents._crash = lambda key, agent, reason: crash(key, agent, f"it failed: {reason}")


class Keeper:
    """What the shell does with the registry's jobs, a call at a time."""

    def __init__(self, world):
        self._world, self.jobs, self._started, self._strays = world, {}, set(), defaultdict(set)

    def step(self, replica, chance):
        for job in replica.take_effects():
            if isinstance(job, Job):
                self.jobs[job.kind, job.key] = job.work
                self._started.discard(job.key)
        self.jobs = {name: work for name, work in self.jobs.items() if work}
        for (kind, key), work in list(self.jobs.items()):
            if chance.random() < 0.6 and (report := self._do(key, work)):
                replica.owner.post([report])
                if not (isinstance(report, messages.StraysListed) or getattr(report, "running", False)):
                    del self.jobs[kind, key]

    def _do(self, key, work):
        world = self._world
        match work:
            case WatchComponent() if work.alive == (work.target in world.silent):
                return messages.ComponentProbed(key, not work.alive)
            case WatchComponent() if work.target not in world.silent:
                ours = (each for each in self.jobs.values() if getattr(each, "component_key", "") == key)
                strays = world.running[work.target] - {each.agent_id for each in ours}
                known, self._strays[key] = self._strays[key], strays
                return strays - known and messages.StraysListed(key, tuple(sorted(strays - known)))
            case KeepAgent() if work.progress != "started" and key not in self._started:
                self._started.add(key)
                if answers := work.component_id not in world.silent:
                    world.running[work.component_id].add(work.agent_id)
                return messages.AgentProbed(key, work.placement, answers)
            case KeepAgent() if work.component_id not in world.silent:
                if work.agent_id not in world.running[work.component_id]:
                    return messages.AgentProbed(key, work.placement, False)
            case Evict() if work.target not in world.silent:
                world.running[work.target].discard(work.agent_id)
                return messages.ChoreDone(key)
            case Discard():
                world.discarded.add(work.name)
                return messages.ChoreDone(key)
        return None


class Agents:
    def __init__(self, seed):
        self.chance = chance = Random(seed)
        self.broker = Broker(1)
        self.registry = Owners(self.broker, chance, Registry, [SETTINGS])
        self.running, self.silent, self.discarded = {name: set() for name in COMPONENTS}, set(), set()
        self._keepers = defaultdict(lambda: Keeper(self))
        self._events, self._known, self._kafka_names = Tail(self.broker, HATCHERY.events), {}, set()
        self._requests, self._answers = [], defaultdict(list)
        self._crash_chance = chance.choice([0.01, 0.03, 0.06])
        self._upgrades, self._is_upgraded = chance.random() < 0.3, False

    def run(self):
        self.registry.settle()
        for _ in range(STORMY_STEPS):
            self._act()
            self._break_something()
            self._step(self.chance.choice([1, 10, 100, 400]), self._crash_chance)
        self.silent.clear()
        for name in COMPONENTS:
            self._register(name)
        deadline_ms, quiet_steps = self.broker.now_ms + LONGEST_CALM_MS, 0
        while quiet_steps < 15:
            assert self.broker.now_ms < deadline_ms, "the registry never comes to rest"
            has_news = self._step(2000, 0)
            self.registry.settle()
            is_settled = all(agent.state in ("running", "stopped") for agent in self._all("agent").values())
            quiet_steps = quiet_steps + 1 if is_settled and not has_news else 0
        self._check_aftermath()

    def _ask(self, request_type, id, *fields):
        self._requests.append(request := request_type(str(len(self._requests)), CUSTOMER, id, *fields))
        self.broker.write(HATCHERY_COMMANDS, REGISTRY_PARTITION, request)

    def _register(self, name):
        self._ask(messages.RegisterComponent, name, name, name, COMPONENTS[name], ("*",))

    def _act(self):
        chance, roll = self.chance, self.chance.random()
        component, number = chance.choice(list(COMPONENTS)), chance.randrange(MOST + 2)
        agent_id, subscription_id = f"agent{number}", f"subscription{chance.randrange(MOST + 2)}"
        if roll < 0.06:
            self._register(component)
        elif roll < 0.2:
            self._ask(messages.RegisterAgent, agent_id, "xy"[number % 2], (), b"egg")
        elif roll < 0.26:
            self._ask(
                messages.Subscribe, subscription_id, agent_id, messages.Terms(False, 10, chance.choice([0, 5]), 1)
            )
        elif roll < 0.36:
            names = {"agent": agent_id, "stream": agent_id, "subscription": subscription_id}
            kind = chance.choice(list(names))
            self._ask(messages.Remove, names[kind], kind)

    def _break_something(self):
        chance, roll = self.chance, self.chance.random()
        component = chance.choice(list(COMPONENTS))
        if roll < 0.05:
            self.silent ^= {component}
        elif roll < 0.07:
            self.running[component].clear()
        elif roll < 0.11 and self.running[component]:
            self.running[component].remove(agent_id := chance.choice(sorted(self.running[component])))
            self._ask(messages.EndAgent, agent_id, component, False, "it crashed")
        elif roll < 0.12 and self._upgrades:
            self._is_upgraded, self._upgrades = True, False
            self.registry.upgrade(NextRegistry)

    def _step(self, elapsed_ms, crash_chance):
        self.broker.now_ms += elapsed_ms
        self.registry.step(crash_chance)
        for replica in self.registry.running:
            self._keepers[replica].step(replica, self.chance)
        events = [event for _, event in self._events.read()]
        for event in events:
            self._take(event)
        return bool(events)

    def _take(self, event):
        if isinstance(event, Answer):
            self._answers[event.request_id].append(event.status)
        elif isinstance(event, messages.Removed):
            self._known.pop((event.kind, event.id), None)
        else:
            self._known[KINDS[type(event)], event.id] = event
            self._kafka_names.add(_kafka_name(event))
        counts = Counter(kind for kind, _ in self._known)
        assert self._is_upgraded or max(counts.values(), default=0) <= MOST, "a customer has more than it may"

    def _all(self, wanted):
        return {id: event for (kind, id), event in self._known.items() if kind == wanted}

    def _check_aftermath(self):
        wanted = set()
        for request in self._requests:
            first, *repeats = self._answers[request.request_id]
            assert self._is_upgraded or not repeats, "a request was answered twice"
            if first == 200 and isinstance(request, messages.RegisterAgent):
                wanted.add(request.id)
            elif first == 200 and isinstance(request, messages.Remove) and request.kind == "agent":
                wanted.remove(request.id)
        agents = self._all("agent")
        assert agents.keys() == wanted, "an agent was lost, or has come back"
        for name, component in self._all("component").items():
            placed = {id for id, agent in agents.items() if agent.component_id == name}
            assert self.running[name] == placed, f"{name} runs {self.running[name]}, and should run {placed}"
            assert all(agents[id].component_type in COMPONENTS[name] for id in placed)
            assert component.agents == len(placed)
        in_use = {_kafka_name(event) for event in self._known.values()}
        assert self.discarded == self._kafka_names - in_use, "a topic or group was left behind, or deleted in use"
        assert {(KINDS[type(event)], event.id): event for event in view_of(self.broker, HATCHERY)} == self._known
        assert not parked(self.broker)


def _kafka_name(event):
    return getattr(event, "group", None) or getattr(event, "topic", None)
