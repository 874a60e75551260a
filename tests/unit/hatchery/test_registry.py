"""The registry under its real owner, with a clock that jumps."""

import random

import pytest

from shoal.kafka.codec import codec_for
from shoal.kafka.owner import Owner, Record
from shoal.kafka.store import Store
from shoal.messages import hatchery as m
from shoal.messages.base import Answer
from shoal.messages.topics import DAY_MS, HATCHERY, HATCHERY_COMMANDS
from shoal_hatchery.core import Registry
from shoal_hatchery.core.jobs import Discard, Evict, Job, KeepAgent
from shoal_hatchery.core.names import key_of
from tests.unit.alone import Alone

SETTINGS = m.ConfigureRegistry("shoal", 4, 3, 3, 6, 4)
TERMS = m.Terms(False, 10, 100, 10)


class World(Alone):
    def __init__(self, restarts=False):
        """With `restarts`, each record meets a core that was just built from a checkpoint."""
        self.now_ms, self.store, self.events, self.jobs, self._restarts = DAY_MS, Store(":memory:"), [], {}, restarts
        self.inbox = []
        self.restart()
        self.tell(SETTINGS)

    def send(self, output):
        assert output.topic is HATCHERY.events, codec_for(output.topic).decode(output.value)
        self.events += codec_for(output.topic).decode(output.value).messages

    def restart(self):
        self.owner = Owner(Registry, 0, 1, lambda _: 0, self.store, self)
        self.owner.restore()

    def tell(self, message):
        """Gives the status of a request."""
        self.inbox.append((self.now_ms, message))
        self.owner.read(Record(self.owner.next_offset, self.now_ms, codec_for(HATCHERY_COMMANDS).encode([message])), 0)
        self.jobs |= {(job.kind, job.key): job.work for job in self.owner.context.effects}
        self.jobs = {name: work for name, work in self.jobs.items() if work}
        self.owner.context.effects.clear()
        if self._restarts:
            self.checkpoint()
            self.restart()
        return self.events[-1].status if self.events and type(self.events[-1]) is Answer else None

    def wait(self, seconds):
        super().wait(int(seconds * 1000))

    def latest(self, kind, id, customer="c"):
        for event in reversed(self.events):
            if getattr(event, "id", None) == id and event.customer_id == customer:
                if type(event) is m.Removed and event.kind == kind:
                    return None
                if type(event).__name__ == f"{kind.title()}Changed":
                    return event
        return None

    def component(self, id, types=("t",), customer="c", serves=None):
        return self.tell(m.RegisterComponent("", customer, id, "host:1", id, types, serves or (customer,)))

    def agent(self, id, customer="c", egg=b"", **fields):
        return self.tell(m.RegisterAgent("", customer, id, "t", ("upstream",), egg, **fields))

    def probe(self, id, running, customer="c"):
        if work := self.jobs.get(("agent", key := key_of(customer, id))):
            self.tell(m.AgentProbed(key, work.placement, running, "" if running else "gone"))

    def silence(self, id, alive=False):
        self.tell(m.ComponentProbed(key_of("c", id), alive))

    def subscribe(self, id, stream="upstream", terms=TERMS, **fields):
        return self.tell(m.Subscribe("", "c", id, stream, terms, **fields))

    def where(self, *ids, customer="c"):
        agents = [self.latest("agent", id, customer) for id in ids]
        return [agent.component_id if agent.state in ("starting", "running") else agent.state for agent in agents]

    def chores(self, kind):
        return {key: work for (_, key), work in self.jobs.items() if type(work) is kind}


@pytest.fixture
def world():
    return World(restarts=True)


def test_an_egg_goes_to_the_least_loaded_component_that_fits(world):
    world.component("idle", types=("other",))
    world.component("one")
    world.agent("a"), world.agent("b")
    world.component("two")
    world.agent("c"), world.agent("d"), world.agent("e")
    assert world.where(*"abcde") == ["one", "one", "two", "two", "one"]
    assert world.latest("component", "one").agents == 3


def test_the_back_off_doubles_to_a_minute_and_is_forgotten_after_a_steady_run(world):
    world.component("one")
    world.agent("a")

    def delay_seconds():
        world.probe("a", False)
        crashed_ms = world.now_ms
        world.wait(60)
        return (world.latest("agent", "a").since_ms - crashed_ms) / 1000

    assert [delay_seconds() for _ in range(8)] == [1, 2, 4, 8, 16, 32, 60, 60]
    world.probe("a", True)
    world.wait(60)
    assert delay_seconds() == 1


def test_an_agent_that_keeps_failing_tries_another_component(world):
    world.component("one"), world.component("two")
    world.agent("a")
    places = []
    for _ in range(3):
        world.probe("a", False)
        world.wait(60)
        places += world.where("a")
    assert places == ["one", "one", "two"]


def test_a_lone_component_that_comes_back_keeps_its_agents(world):
    world.component("one")
    world.agent("a")
    world.silence("one")
    assert world.where("a") == ["waiting"]
    world.silence("one", alive=True)
    assert [work.progress for work in world.chores(KeepAgent).values()] == ["unknown"]
    assert not world.chores(Evict)


@pytest.mark.parametrize("sender", ["one", ""])
def test_the_end_of_a_stray_copy_does_not_end_the_agent(world, sender):
    world.component("one")
    world.agent("a")
    world.component("two")
    world.silence("one")
    world.tell(m.EndAgent("", "c", "a", sender, True, "told to stop"))
    assert world.where("a") == ["two"]


def test_a_report_on_an_earlier_start_changes_nothing(world):
    world.component("one")
    world.agent("a")
    (first,) = world.chores(KeepAgent).values()
    world.probe("a", False)
    world.wait(1)
    world.tell(m.AgentProbed(key_of("c", "a"), first.placement, False))
    assert world.where("a") == ["one"]


def test_a_new_egg_waits_until_the_old_one_of_its_id_has_been_stopped(world):
    world.component("one")
    assert (world.agent("a"), world.agent("a"), world.agent("a", egg=b"new")) == (200, 200, 409)
    world.tell(m.Remove("", "c", "a", "agent"))
    world.agent("a", egg=b"new")
    assert world.where("a") == ["waiting"]
    world.tell(m.ChoreDone(*world.chores(Evict)))
    assert world.where("a") == ["one"]


def test_a_shared_component_is_never_given_an_id_that_it_could_confuse(world):
    world.component("shared", customer="default", serves=("*",))
    world.tell(m.OpenStream("", "default", "prices"))
    world.agent("a", "ann"), world.agent("a", "bob"), world.agent("prices", "bob")
    assert world.where("a", customer="ann") + world.where("a", "prices", customer="bob") == [
        "shared",
        "waiting",
        "waiting",
    ]
    world.tell(m.EndAgent("", "ann", "a", "shared", True, ""))
    assert world.where("a", customer="bob") == ["shared"]


def test_an_adopted_attempt_does_not_hatch_its_agent_twice(world):
    world.component("one")
    world.agent("a", attempt_id="1")
    world.tell(m.EndAgent("", "c", "a", "one", True, ""))
    world.agent("a", attempt_id="1")
    assert world.where("a") == ["stopped"]


def test_what_is_dead_is_forgotten_in_time(world):
    world.component("one")
    world.agent("a")
    world.tell(m.EndAgent("", "c", "a", "one", True, ""))
    world.silence("one")
    world.wait(7 * 86_400)
    assert (world.latest("agent", "a"), world.latest("component", "one"), world.jobs) == (None, None, {})


def test_a_subscription_expires_only_after_its_time_out_without_use(world):
    world.agent("a")
    world.subscribe("s")
    group = world.latest("subscription", "s").group
    world.wait(105)
    world.tell(m.SubscriptionMeasured("c", "s", group, 0, 0, used=True))
    world.wait(105)
    world.tell(m.SubscriptionMeasured("c", "s", group, 0, 0, used=False))
    assert world.latest("subscription", "s")
    world.wait(10)
    assert (world.latest("subscription", "s"), world.chores(Discard)) == (None, {group: Discard("group", group)})
    world.subscribe("s")
    assert world.latest("subscription", "s").group != group


def test_an_outage_is_not_idleness(world):
    world.agent("a")
    world.subscribe("s")
    world.now_ms += DAY_MS
    world.tell(SETTINGS)
    world.wait(99)
    assert world.latest("subscription", "s")


def test_a_type_picks_a_running_agent_and_stays_with_it(world):
    world.component("one")
    world.agent("a"), world.agent("b")
    world.probe("b", True)
    world.subscribe("s", "", agent_type="t")
    world.probe("a", True)
    assert (world.subscribe("s", "", agent_type="t"), world.latest("subscription", "s").stream) == (200, "b")


def test_each_customer_has_its_own_caps_and_a_refusal_changes_nothing(world):
    assert [world.tell(m.OpenStream("", "c", id)) for id in "xyyzw"] == [200, 200, 200, 200, 429]
    assert world.tell(m.OpenStream("", "another", "w")) == 200
    assert world.subscribe("s", "x", m.Terms(False, 1, 1, 1, 1, "dead")) == 429
    assert world.latest("subscription", "s") is None
    assert [world.subscribe(id, "x") for id in "pqrs"] == [200, 200, 200, 429]
    assert [world.agent(id) for id in "abcdefg"][-2:] == [200, 429]
    assert [world.component(id) for id in "abcde"][-2:] == [200, 429]


def take_a_step(world, chance):
    agent, component = chance.choice("abcd"), chance.choice(["one", "two", "three"])
    steps = [
        lambda: world.component(component),
        lambda: world.agent(agent, attempt_id=chance.choice(["", "", f"attempt-{agent}"])),
        lambda: world.probe(agent, chance.random() < 0.6),
        lambda: world.silence(component, chance.random() < 0.5),
        lambda: world.tell(m.EndAgent("", "c", agent, chance.choice(["", component]), chance.random() < 0.3, "")),
        lambda: world.tell(m.Remove("", "c", component, "component")),
        lambda: world.tell(m.Remove("", "c", agent, chance.choice(["agent", "stream", "subscription"]))),
        lambda: world.tell(m.CancelHatching(f"attempt-{agent}")),
        lambda: world.subscribe(agent, chance.choice("abcd")),
        lambda: [world.tell(m.ChoreDone(key)) for key in sorted(world.chores(Evict))],
        lambda: world.wait(chance.choice([0.5, 3, 100, 100_000])),
    ]
    chance.choices(steps, [3, 4, 6, 3, 2, 1, 1, 1, 1, 2, 3])[0]()


@pytest.mark.parametrize("seed", range(20))
def test_a_restored_registry_decides_as_a_live_one(seed):
    live, restored = World(), World(restarts=True)
    chance = random.Random(seed)
    for _ in range(150):
        take_a_step(live, chance)
        for work in live.chores(KeepAgent).values():
            assert live.jobs["component", work.component_key].alive
    for now_ms, message in live.inbox[1:]:
        restored.now_ms = now_ms
        restored.tell(message)
    assert live.events == restored.events
    unfinished = {(job.kind, job.key) for job in restored.owner.core.unfinished_effects() if type(job) is Job}
    assert unfinished == live.jobs.keys()
