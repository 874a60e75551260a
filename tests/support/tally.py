"""A toy core for testing the runtime: named counters. It borrows the scheduler's topics and messages."""

from shoal.core import Core, View
from shoal.messages.base import Answer
from shoal.messages.commands import SubmitAgenda
from shoal.messages.topics import AGENDAS, COMMANDS, SCHEDULER_STATE

ABANDONED, ARCHIVED = -1, -2


def order(name, verb="add", argument=""):
    return SubmitAgenda(name, verb, cid=str(argument))


def tally(name, count):
    return Answer(name, count)


def counts(messages):
    return [(message.request_id, message.status) for message in messages if isinstance(message, Answer)]


class Tally(Core):
    NAME, INBOX, STATE, VERSION = "tally", COMMANDS, SCHEDULER_STATE, 1
    STEP = 1

    def __init__(self, context):
        self.context = context
        self.rows = context.table("counts", tuple[str, int], View(AGENDAS, lambda row: [tally(*row)]))
        self.alarms = context.table("alarms", int)
        self.calls = context.table("calls", bool)
        self.finished = context.archive("finished", int)
        for name, due_ms in self.alarms.items():
            context.timers.set((name,), due_ms)

    def handle(self, message):
        getattr(self, message.agenda_json)(message.agenda_id, message.cid)

    def add(self, name, _=""):
        if self.finished.get(name) is not None:
            return self.tell(name, ARCHIVED)
        self.rows.put(name, row := (name, (self.rows.get(name) or (name, 0))[1] + self.STEP))
        return self.tell(*row)

    def later(self, name, delay_ms):
        self.alarms.put(name, due_ms := self.context.now_ms + int(delay_ms))
        self.context.timers.set((name,), due_ms)

    def forward(self, name, partition):
        self.context.send(COMMANDS, int(partition), order(name))

    def finish(self, name, keep_ms):
        self.finished.put(name, self.rows[name][1], self.context.now_ms + int(keep_ms))
        self.rows.delete(name)

    def call(self, name, _):
        self.calls.put(name, True)
        self.context.effects.append(name)

    def called(self, name, _):
        self.calls.delete(name)

    def throw(self, name, secret):
        self.add(name)
        raise ValueError(secret)

    def exhaust(self, *_):
        raise MemoryError

    def shout(self, name, size):
        self.tell("x" * int(size), 0)

    def tell(self, name, count):
        self.context.tell(AGENDAS.events, tally(name, count))

    def wake(self, timer):
        self.alarms.delete(*timer)
        self.add(*timer)

    def announce(self):
        for row in self.rows.values():
            self.tell(*row)

    def abandon(self, cause, reason):
        self.tell(cause.agenda_id, ABANDONED)

    def unfinished_effects(self):
        return [name for name, _ in self.calls.items()]


class TallyByTens(Tally):
    VERSION, STEP = 2, 10
