"""Oarfish joined to the scheduler: jobs that end, triggers, `awaitJob`, callbacks, and receivers that often refuse."""

import json
from collections import defaultdict
from random import Random

from shoal.messages import commands, oarfish, runners
from shoal.messages.events import ENDED
from shoal.messages.topics import COMMANDS, OARFISH, OARFISH_ANSWERS, OARFISH_COMMANDS, TASKS
from shoal_oarfish.core import Oarfish
from shoal_scheduler.core import Scheduler
from tests.simulation.log import Broker, Tail, parked, view_of
from tests.simulation.observer import Observer, by_name, output_of
from tests.simulation.owners import Owners
from tests.simulation.pipelines import LONGEST_CALM_MS, SETTINGS, NextScheduler

STORMY_STEPS = 70
JOBS, CUSTOMERS, STATES = [f"job{n}" for n in range(5)], ("a", "b"), ("COMPLETED", "COMPLETED", "ERROR")


class NextOarfish(Oarfish):
    """A later release, which decides differently."""

    VERSION = Oarfish.VERSION + 1

    def __init__(self, context):
        super().__init__(context)
        self._deliveries._backoff_ms = lambda delivery: 700


class Awaiter:
    """The `awaitJob` runner. What it has read but not yet passed on dies with it."""

    def __init__(self, broker, name):
        self._broker, self._name, self._beat_ms = broker, name, 0
        self._tasks = Tail(broker, TASKS["oarfish"], from_start=False)

    def step(self):
        broker = self._broker
        for key, task in self._tasks.read():
            if key == self._name and isinstance(task, runners.Task):
                job_id = json.loads(task.payload_json)["jobId"]
                wish = oarfish.AwaitJob(job_id, task.customer_id, task.attempt_id, task.partition)
                broker.write(OARFISH_COMMANDS, broker.partition_of(job_id), wish)
        if broker.now_ms >= self._beat_ms:
            self._beat_ms = broker.now_ms + runners.HEARTBEAT_MS
            alive = runners.RunnerAlive(self._name, "oarfish", (runners.ServedType("awaitJob"),), 1000)
            for partition in range(broker.partitions):
                broker.write(COMMANDS, partition, alive)


class Webhooks:
    def __init__(self, seed):
        self.chance = chance = Random(seed)
        self.broker = Broker(chance.choice([1, 2, 3]))
        self.schedulers = Owners(self.broker, chance, Scheduler, [SETTINGS])
        self.oarfish = Owners(self.broker, chance, Oarfish, [oarfish.ConfigureOarfish(longest_retry_ms=4000)])
        self.observer, self._awaiter = Observer(self.broker), Awaiter(self.broker, "awaiter")
        self._crash_chance = chance.choice([0.01, 0.03, 0.06]) / self.broker.partitions
        self._upgrades = [(self.oarfish, NextOarfish), (self.schedulers, NextScheduler)][: chance.choice([0, 0, 1, 2])]
        self._is_upgraded = False
        self._posts = defaultdict(list)
        self._statuses, self._triggers, self._agendas = {}, set(), {}
        self._tried, self._accepted = defaultdict(set), {}

    def run(self):
        for _ in range(STORMY_STEPS):
            self._act()
            self._break_something()
            self._step(self.chance.choice([1, 10, 100, 400]), self._crash_chance, 0.4)
        for job_id in JOBS:
            self._notify(job_id, ("*",))
        deadline_ms = self.broker.now_ms + LONGEST_CALM_MS
        while not self._is_at_rest():
            assert self.broker.now_ms < deadline_ms, "an agenda or a delivery is stuck"
            self._step(900, 0.002, 0)
        self._check_aftermath()

    def _act(self):
        chance, roll = self.chance, self.chance.random()
        job_id, customer_id = chance.choice(JOBS), chance.choice(CUSTOMERS)
        if roll < 0.1:
            self._notify(job_id, chance.choice([("*",), (customer_id,), (customer_id,), CUSTOMERS]))
        elif roll < 0.3:
            state = chance.choice(STATES)
            url = f"https://receiver.example/{job_id}/{customer_id}/{state}"
            self._triggers.add((job_id, customer_id, state, url))
            self._tell(oarfish.Subscribe(job_id, state, customer_id, url))
        elif roll < 0.4:
            agenda_id = f"agenda{len(self._agendas)}"
            self._agendas[agenda_id] = job_id, customer_id
            agenda = {
                "customerId": customer_id,
                "params": {"callbackUrl": f"https://receiver.example/{agenda_id}"},
                "operations": [{"name": "job", "type": "awaitJob", "payload": {"jobId": job_id}}],
            }
            submission = commands.SubmitAgenda(agenda_id, json.dumps(agenda))
            self.broker.write(COMMANDS, self.broker.partition_of(agenda_id), submission)

    def _notify(self, job_id, customer_ids):
        ended = oarfish.JobEnded(job_id, self.chance.choice(STATES), customer_ids, f"[{self.chance.randrange(10**6)}]")
        for customer_id in CUSTOMERS if customer_ids == ("*",) else customer_ids:
            self._statuses.setdefault((job_id, customer_id), ended)
        self._tell(ended)

    def _tell(self, command):
        self.broker.write(OARFISH_COMMANDS, self.broker.partition_of(command.job_id), command)

    def _break_something(self):
        roll = self.chance.random()
        if roll < 0.02:
            self._awaiter = Awaiter(self.broker, f"awaiter{self.broker.now_ms}")
        elif roll < 0.05 and self._upgrades:
            self._is_upgraded = True
            Owners.upgrade(*self._upgrades.pop())

    def _step(self, elapsed_ms, crash_chance, refusal_chance):
        self.broker.now_ms += elapsed_ms
        self.schedulers.step(crash_chance)
        self.oarfish.step(crash_chance)
        self._awaiter.step()
        for replica in self.oarfish.running:
            posts, self._posts[replica] = self._posts[replica] + replica.take_effects(), []
            for post in posts:
                if self.chance.random() < 0.3:
                    self._posts[replica].append(post)
                else:
                    status = self._receive(post, self.chance.random() >= refusal_chance)
                    replica.owner.post([oarfish.DeliveryTried(post.delivery_id, post.number, status, 1)])

    def _receive(self, post, accepts):
        self._tried[post.url].add(post.delivery_id)
        assert len(self._tried[post.url]) == 1, f"{post.url} was called under two ids"
        if accepts:
            self._accepted[post.url] = json.loads(post.body_json)
        return 200 if accepts else 500

    def _is_at_rest(self):
        def has_work():
            live = (len(core.book.live) for core in self.schedulers.cores)
            return any(live) or any(len(core._deliveries._pending) for core in self.oarfish.cores)

        if has_work():
            return False
        self.schedulers.settle()
        self.oarfish.settle()
        return not has_work()

    def _check_aftermath(self):
        self.observer.read()
        due = set()
        for job_id, customer_id, state, url in self._triggers:
            if (first := self._statuses[job_id, customer_id]).state == state:
                due.add(url)
                assert self._accepted[url]["data"]["message"] == json.loads(first.message_json)
        for agenda_id, job in self._agendas.items():
            first, seen = self._statuses[job], self.observer.find(agenda_id)
            assert seen.status.state in ENDED
            assert (seen.status.state == "succeeded") == (first.state == "COMPLETED"), "a later status counted"
            if first.state == "COMPLETED":
                assert output_of(by_name(seen)["job"]) == json.loads(first.message_json)
            due.add(url := f"https://receiver.example/{agenda_id}")
            assert self._accepted[url]["type"] == f"agenda.{seen.status.state}"
        assert self._tried.keys() == due, "a webhook went out that was not due"
        assert not any(len(core._waiters._rows) for core in self.oarfish.cores), "a waiter was left behind"
        assert not parked(self.broker)
        self._check_statuses()
        self._check_events()

    def _check_statuses(self):
        for job_id, customer_id in self._statuses:
            self._tell(oarfish.AskStatus(job_id, (customer_id,), f"{job_id} {customer_id}"))
        self.oarfish.settle()
        answers = Tail(self.broker, OARFISH_ANSWERS).read()
        told = {tuple(answer.request_id.split()): json.loads(answer.body_json) for _, answer in answers}
        assert told == {job: first.state for job, first in self._statuses.items()}, "a later status counted"

    def _check_events(self):
        latest = {}
        for _, event in Tail(self.broker, OARFISH.events).read():
            earlier, latest[event.delivery_id] = latest.get(event.delivery_id), event
            assert self._is_upgraded or not earlier or earlier.state == "pending", "a delivery changed after its end"
        assert [event.state for event in latest.values()] == ["delivered"] * len(self._tried)
        assert {event.delivery_id: event for event in view_of(self.broker, OARFISH)} == latest
