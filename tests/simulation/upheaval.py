"""As `Pipelines`, with all that makes an outcome a matter of timing: time-outs, deletions, children, changing limits,
and steps that throw. No reference can say what should come out, but everything must still end, and replay the same."""

import json
from zlib import crc32

from shoal.kafka.owner import Output
from shoal.messages import commands, runners
from shoal.messages.events import ENDED
from shoal.messages.topics import COMMANDS
from shoal_scheduler.core import Scheduler
from tests.simulation.authoring import TYPES
from tests.simulation.log import parked
from tests.simulation.pipelines import Pipelines


class Planted(Exception):
    pass


class BrittleScheduler(Scheduler):
    def handle(self, message):
        super().handle(message)
        if isinstance(message, runners.AttemptSucceeded) and crc32(message.attempt_id.encode()) % 40 == 0:
            raise Planted


class Upheaval(Pipelines):
    core_type = BrittleScheduler
    expected_throws = Planted

    def __init__(self, seed):
        super().__init__(seed)
        self.limit, self._upgrades, self.may_rerun = None, False, True

    def run(self):
        self._set_up()
        for _ in range(150):
            self._act()
            self._meddle()
            self._break_something()
            self._step(self.chance.choice([1, 10, 100, 400]), self._crash_chance)
        self.broker.write(COMMANDS, 0, commands.PutCatalogEntry("limit", TYPES[0], '{"maximumRunning": 2}'))
        self._finish_all()
        self._check_nothing_is_left()
        assert all(each.status.state in (*ENDED, "stored") for each in self.observer.agendas.values())
        reasons = parked(self.broker)
        assert all(reason.startswith(("Planted", "cannot be decoded")) for reason in reasons), reasons

    def _new_agenda(self):
        agenda = super()._new_agenda()
        agenda["params"] |= self.chance.choice([{}, {}, {"timeoutSeconds": 5}])
        self._spice(agenda["operations"])
        return agenda

    def _spice(self, operations):
        chance = self.chance
        for operation in operations:
            operation["params"] |= chance.choice([{}, {}, {"timeoutSeconds": 1}, {"queueTimeoutSeconds": 2}])
            self._spice(operation.get("operations", ()))
        child = {"operations": [{"name": "child", "type": TYPES[0]}]}
        extras = [
            {"type": "agendaPost", "payload": {"postData": child, "wait": chance.random() < 0.7}},
            {"type": "approval", "params": {"timeoutSeconds": 8}},
            {"type": "unserved", "params": {"queueTimeoutSeconds": 6}},
        ]
        if operations and chance.random() < 0.4:
            operations.append({"name": f"extra{chance.randrange(10**6)}"} | chance.choice(extras))

    def _meddle(self):
        chance, roll = self.chance, self.chance.random()
        agenda_id = chance.choice(list(self.agendas))
        about = agenda_id, self.agendas[agenda_id]["customerId"]
        if roll < 0.01:
            self._send(commands.DeleteAgenda(*about))
        elif roll < 0.04:
            self._send(commands.DecideApproval(*about, approved=chance.random() < 0.8))
        elif roll < 0.1:
            self._send(commands.RerunAgenda(*about, params=(chance.choice(["continue", "resetAll", "skipExecution"]),)))
        elif roll < 0.12:
            entry = json.dumps({"maximumRunning": chance.randint(0, 3)})
            self.broker.write(COMMANDS, 0, commands.PutCatalogEntry("limit", TYPES[0], entry))
        elif roll < 0.13:
            self.broker.write(COMMANDS, 0, commands.DeleteCatalogEntry("limit", TYPES[0]))
        elif roll < 0.14:
            self.broker.append(Output(COMMANDS, 0, "", chance.randbytes(20)))
        elif roll < 0.15:
            self.runners.remove(leaving := chance.choice(self.runners))
            for partition in range(self.broker.partitions):
                self.broker.write(COMMANDS, partition, runners.RunnerLeft(leaving.name, chance.random() < 0.5))
            self._add_runner()
