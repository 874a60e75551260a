"""A scheduler to tell stories with. After every step it is restored from its checkpoint, beside one that never is."""

import json
from itertools import count

from shoal.domain.settings import Limits, SchedulerSettings
from shoal.domain.values import dump
from shoal.messages import commands, runners
from shoal.messages.internal import Configure
from shoal.messages.topics import COMMANDS, TASKS
from shoal_scheduler.core import Scheduler
from shoal_scheduler.core.settings import Settings
from tests.simulation.log import Broker, Tail
from tests.simulation.observer import Observer, by_name, output_of, text_of
from tests.simulation.replica import Replica


def op(name, payload=None, type="work", **params):
    return {"name": name, "type": type, "payload": payload, "params": params}


def group(name, *operations, **params):
    return {"name": name, "type": "group", "operations": list(operations), "params": params}


class Stage:
    def __init__(self, partitions=1, window=1000, limits=None, restores=True, expected_throws=(), **settings):
        self.broker, self._restores = Broker(partitions), restores
        self.observer, self._orders = Observer(self.broker), Tail(self.broker, TASKS["external"])
        greeting = [Configure(dump(Settings(limits or Limits(), SchedulerSettings(**settings))))]
        self._first = [
            Replica(self.broker, Scheduler, each, greeting, expected_throws=expected_throws)
            for each in range(partitions)
        ]
        self.replicas, self._requests = list(self._first), count()
        self.runners, self.tasks, self.stops, self.offered = {}, {}, [], []
        self._settle()
        if window:
            self.add_runner("runner", window)

    def add_runner(self, name, window=1000, types=("work",), version="1"):
        self.runners[name] = runners.RunnerAlive(
            name, "external", tuple(runners.ServedType(each, version) for each in types), window
        )
        self.broadcast(self.runners[name])

    def broadcast(self, *messages):
        for partition in range(self.broker.partitions):
            self.broker.write(COMMANDS, partition, *messages)
        self._settle()

    def send(self, message, partition=0):
        self.broker.write(COMMANDS, partition, message)
        self._settle()

    def ask(self, command_type, *arguments, **fields):
        request_id = str(next(self._requests))
        self.send(command_type(*arguments, request_id=request_id, **fields))
        return self.observer.answers[request_id]

    def submit(self, *operations, id="agenda", customer="acme", **params):
        return self.ask(
            commands.SubmitAgenda, id, json.dumps({"customerId": customer, "operations": operations, "params": params})
        )

    def command(self, command_type, id="agenda", customer="acme", **fields):
        return self.ask(command_type, id, customer, **fields)

    def put(self, kind, id, **entry):
        return self.ask(commands.PutCatalogEntry, kind, id, json.dumps(entry))

    def task(self, name):
        """By operation name, or agenda id and name with a space between."""
        return next(
            task for task in self.tasks.values() if name in (task.operation, f"{task.agenda_id} {task.operation}")
        )

    def report(self, name, report_type, *arguments, **fields):
        task = self.task(name)
        if report_type in (runners.AttemptSucceeded, runners.AttemptFailed, runners.AttemptDeclined):
            del self.tasks[task.attempt_id]
        self.send(report_type(task.attempt_id, *arguments, **fields), task.partition)
        return task

    def succeed(self, name, output=None):
        return self.report(name, runners.AttemptSucceeded, json.dumps({} if output is None else output))

    def fail(self, name, error="broken", **fields):
        return self.report(name, runners.AttemptFailed, error, **fields)

    def wait(self, seconds, step=1.0):
        for _ in range(round(seconds / step)):
            self.broker.now_ms += round(step * 1000)
            self.broadcast(*self.runners.values())

    @property
    def running(self):
        return {task.operation for task in self.tasks.values()}

    def payload(self, name):
        return json.loads(self.task(name).payload_json)

    def status(self, id="agenda"):
        return self.observer.find(id).status

    def operation(self, name, id="agenda"):
        return by_name(self.observer.find(id))[name]

    def output(self, name, id="agenda"):
        return output_of(self.operation(name, id))

    def text(self, name, id="agenda"):
        return text_of(self.operation(name, id))

    def _settle(self):
        everyone = list({id(replica): replica for replica in (*self.replicas, *self._first)}.values())
        while True:
            for replica in everyone:
                replica.read()
                replica.tick_if_due()
                replica.log.deliver()
            if all(replica.is_idle for replica in everyone):
                break
        for number, replica in enumerate(self.replicas) if self._restores else ():
            replica.checkpoint()
            self.replicas[number] = Replica(
                self.broker, Scheduler, number, store=replica.store if replica not in self._first else None
            )
        self.observer.read()
        for runner, order in self._orders.read():
            if isinstance(order, runners.Task):
                self.tasks[order.attempt_id] = order
                self.offered.append((runner, order))
            else:
                self.stops.append((runner, order.attempt_id))
