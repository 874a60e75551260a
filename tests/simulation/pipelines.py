"""Random agendas, users and faults against the scheduler."""

import json
from random import Random

from shoal.domain.settings import SchedulerSettings
from shoal.domain.values import dump
from shoal.messages import commands, events
from shoal.messages.internal import Configure
from shoal.messages.topics import AGENDAS, COMMANDS, OARFISH_COMMANDS
from shoal_scheduler.core import Scheduler
from shoal_scheduler.core.settings import Settings
from tests.simulation.authoring import PASSWORD, TYPES, random_agenda
from tests.simulation.log import Broker, Tail, parked
from tests.simulation.observer import Observer, by_name, from_view
from tests.simulation.owners import Owners
from tests.simulation.reference import Reference
from tests.simulation.runner import Runner

STORMY_STEPS = 120
LONGEST_CALM_MS = 3_600_000
SETTINGS = Configure(dump(Settings(scheduler=SchedulerSettings(maximum_lost_attempts=1000))))


class NextScheduler(Scheduler):
    """A later release, which decides differently."""

    VERSION = Scheduler.VERSION + 1

    def __init__(self, context):
        super().__init__(context)
        self.dispatch._choose = lambda operation: self.dispatch._with_room[operation.type][-1]


class Pipelines:
    core_type = Scheduler
    expected_throws = ()

    def __init__(self, seed):
        self.chance = chance = Random(seed)
        self.broker = Broker(chance.choice([1, 1, 2, 3]))
        self.schedulers = Owners(self.broker, chance, self.core_type, [SETTINGS], self.expected_throws)
        self.observer = Observer(self.broker)
        self.observer.on_event = self._check_event
        self.runners, self._runner_count = [], 0
        self.agendas = {}
        self.limit = chance.choice([None, 1, 2, 3])
        self.is_mended = self.may_rerun = self.is_upgraded = False
        self._crash_chance = chance.choice([0.01, 0.03, 0.06]) / self.broker.partitions
        self._upgrades = chance.random() < 0.2

    def run(self):
        self._set_up()
        for _ in range(STORMY_STEPS):
            self._act()
            self._break_something()
            self._step(self.chance.choice([1, 10, 100, 400]), self._crash_chance)
        self._wait_for_all()
        self.is_mended = self.may_rerun = True
        for agenda_id in self.agendas:
            self._rerun(agenda_id)
        for _ in range(20):
            self._break_something()
            self._step(200, self._crash_chance)
        self._wait_for_all()
        self._check_aftermath()

    def _set_up(self):
        entries = [("limit", TYPES[0], {"maximumRunning": self.limit})] if self.limit else []
        if self.chance.random() < 0.5:
            insight = {"resourcePoolId": "pool", "isGlobal": True, "maximumRunning": self.chance.randint(1, 2)}
            insight["mappers"] = {"operationType": [*TYPES, "sleep"]}
            entries += [
                ("resourcepool", "pool", {}),
                ("insight", "all", insight),
                ("customer", "a", {"resourcePoolId": "pool"}),
            ]
        for kind, name, entry in entries:
            self.broker.write(COMMANDS, 0, commands.PutCatalogEntry(kind, name, json.dumps(entry)))
        self.schedulers.settle()
        for _ in range(2):
            self._add_runner()

    def _act(self):
        chance, roll = self.chance, self.chance.random() if self.agendas else 0
        if roll < 0.04:
            self.agendas[f"agenda{len(self.agendas)}"] = self._new_agenda()
            agenda_id = list(self.agendas)[-1]
        else:
            agenda_id = chance.choice(list(self.agendas))
        if roll < 0.06:
            self._send(commands.SubmitAgenda(agenda_id, json.dumps(self.agendas[agenda_id])))
        elif roll < 0.1:
            verb = chance.choice([commands.PauseAgenda, commands.ResumeAgenda] * 2 + [commands.CancelAgenda])
            self._send(verb(agenda_id, self.agendas[agenda_id]["customerId"]))

    def _new_agenda(self):
        return random_agenda(self.chance, self.chance.choice("ab"), breaks=self.chance.random() < 0.5)

    def _rerun(self, agenda_id):
        seen = self.observer.find(agenda_id)
        names = list(by_name(seen)) or [self.agendas[agenda_id]["operations"][0]["name"]]
        param = self.chance.choice(["continue", "resetAll", f"operationsToReset={self.chance.choice(names)}"])
        self._send(commands.RerunAgenda(agenda_id, self.agendas[agenda_id]["customerId"], "", (param,)))

    def _send(self, command):
        self.broker.write(COMMANDS, self.broker.partition_of(command.agenda_id), command)

    def _break_something(self):
        chance, roll = self.chance, self.chance.random()
        if roll < 0.01:
            self.runners.remove(chance.choice(self.runners))
            self._add_runner()
        elif roll < 0.03:
            chance.choice(self.runners).cut_off_until_ms = self.broker.now_ms + chance.choice([4000, 12_000, 50_000])
        elif roll < 0.04 and self._upgrades:
            self.is_upgraded, self._upgrades = True, False
            self.schedulers.upgrade(NextScheduler)

    def _add_runner(self):
        self._runner_count += 1
        self.runners.append(Runner(self.broker, self.chance, f"runner{self._runner_count}"))

    def _step(self, elapsed_ms, crash_chance=0.002):
        self.broker.now_ms += elapsed_ms
        self.schedulers.step(crash_chance)
        for runner in self.runners:
            runner.step(self.is_mended)
        self.observer.read()
        running = [task for runner in self.runners for task, _ in runner.active.values() if task.type == TYPES[0]]
        # A new version replays the last moment in its own way, and may grant a slot that the old one had granted.
        assert self.is_upgraded or not self.limit or len(running) <= self.limit, "the limit was exceeded"

    def _finish_all(self):
        for agenda_id, agenda in self.agendas.items():
            self._send(commands.ResumeAgenda(agenda_id, agenda["customerId"]))
        self.schedulers.settle()
        self._until(lambda: not any(len(core.book.live) for core in self.schedulers.cores), "an agenda is stuck")
        self.schedulers.settle()
        self.observer.read()

    def _wait_for_all(self):
        self._finish_all()
        assert len(self.observer.agendas) == len(self.agendas), "an agenda was lost or doubled"
        for agenda_id, agenda in self.agendas.items():
            seen = self.observer.find(agenda_id)
            assert not self.is_mended or seen.status.state == "succeeded", f"{agenda_id} was not mended by its rerun"
            Reference(agenda, seen)

    def _until(self, condition, complaint):
        deadline_ms = self.broker.now_ms + LONGEST_CALM_MS
        self._step(1)
        while not condition():
            assert self.broker.now_ms < deadline_ms, complaint
            self._step(700)

    def _check_event(self, event):
        assert PASSWORD not in repr(event), "a secret was shown"
        known = self.observer.agendas.get(getattr(event, "progress_id", ""))
        if self.may_rerun or self.is_upgraded or known is None:
            return
        if isinstance(event, events.AgendaChanged) and hasattr(known, "status"):
            assert known.status.state not in events.ENDED, "an agenda changed after its end"
        elif isinstance(event, events.OperationChanged) and (earlier := known.operations.get(event.number)):
            assert earlier.state in ("waiting", "running"), f"{event.name} changed after its end"

    def _check_nothing_is_left(self):
        self._until(
            lambda: not any(len(core.slots._leases) for core in self.schedulers.cores), "a slot was never given back"
        )
        self.schedulers.settle()
        self.observer.read()
        for core in self.schedulers.cores:
            assert not core.attempts.flying
            assert not core.dispatch._queues
            assert not any(timer[0] in ("operation", "advance") for timer in core.context.timers._due_ms)

    def _check_aftermath(self):
        self._check_nothing_is_left()
        called = {call.delivery_id for _, call in Tail(self.broker, OARFISH_COMMANDS).read()}
        assert called >= {f"{key}-{run}" for key in self.observer.agendas for run in (1, 2)}, "a callback is missing"
        assert not parked(self.broker)
        for key, late in from_view(self.broker).agendas.items():
            early = self.observer.agendas[key]
            assert (late.accepted, late.status) == (early.accepted, early.status)
            told = {number: late.operations[number] for number in early.operations if number in late.operations}
            assert told == early.operations or self.is_upgraded, "the view differs from the events"
        assert not any(
            PASSWORD.encode() in (value or b"")
            for partition in range(self.broker.partitions)
            for *_, value in self.broker.records[AGENDAS.view, partition]
        )
