"""Oarfish's core under its real owner and store, with a list for a broker and a clock that jumps."""

import json

from shoal.kafka.codec import codec_for
from shoal.kafka.marks import advance
from shoal.kafka.owner import Owner, Record
from shoal.kafka.store import Store
from shoal.messages.oarfish import AskStatus, AskTriggers, DeliveryChanged, DeliveryTried, JobEnded, Subscribe
from shoal.messages.topics import OARFISH, OARFISH_ANSWERS, OARFISH_COMMANDS
from shoal_oarfish.core import Oarfish
from tests.unit.alone import Alone

SECOND, MINUTE, DAY = 1000, 60_000, 86_400_000
START_MS = 1_800_000_000_000
URL = "https://receiver.example/done"


class World(Alone):
    def __init__(self):
        self.now_ms, self.inbox, self.store = START_MS, [], Store(":memory:")
        self.read, self.view, self._marks = {}, {}, {}
        self.posts = []
        """Every POST that was asked for."""
        self.crash()

    def send(self, output):
        stamp, messages = codec_for(output.topic).decode(output.value)
        if advance(self._marks.setdefault((output.topic, output.partition), {}), stamp):
            self.read.setdefault(output.topic, []).extend(messages)

    def commit(self, outputs):
        self.view |= {output.key: output.value for output in outputs if output.topic is OARFISH.view}
        return super().commit(outputs)

    def crash(self):
        self.owner = Owner(Oarfish, 0, 1, lambda _: 0, self.store, self)
        for record in self.inbox[self.owner.restore() :]:
            self.owner.read(record, 0)
        self.owner.context.effects.clear()
        self.unanswered = self.owner.core.unfinished_effects()

    def restart(self):
        self.checkpoint()
        self.crash()

    def tell(self, *messages):
        self.inbox.append(Record(len(self.inbox), self.now_ms, codec_for(OARFISH_COMMANDS).encode(messages)))
        self.owner.read(self.inbox[-1], 0)
        effects, self.owner.context.effects = self.owner.context.effects, []
        self.posts += effects
        self.unanswered += effects

    def answer_posts(self, status, retry_after_ms=0):
        posts, self.unanswered = self.unanswered, []
        error = "" if status == 200 else f"the receiver answered {status}"
        self.tell(*(DeliveryTried(post.delivery_id, post.number, status, 5, error, retry_after_ms) for post in posts))

    def notify(self, job_id, state="COMPLETED", by=("*",), error=""):
        self.tell(JobEnded(job_id, state, by, json.dumps({"jobId": job_id, "by": by}), error))

    def subscribe(self, job_id, state="COMPLETED", customer="", url=URL):
        return self._ask(Subscribe(job_id, state, customer, url, "request"))

    def status(self, job_id, seen_by=("*",)):
        return json.loads(self._ask(AskStatus(job_id, seen_by, "request")).body_json or "null")

    def triggers(self, seen_by=("*",)):
        found, after = [], ""
        while after is not None:
            piece = json.loads(self._ask(AskTriggers(seen_by, after, "request")).body_json)
            found, after = found + [json.loads(text) for text in piece["triggers"]], piece["last_job_id"]
        return found

    @property
    def events(self):
        return self.read.get(OARFISH.events, [])

    @property
    def delivery(self):
        return next(event for event in reversed(self.events) if isinstance(event, DeliveryChanged))

    @property
    def stored_rows(self):
        self.checkpoint()
        tables = ("status", "triggers", "waiter", "delivery", "pending", "failed")
        return {table: rows for table in tables if (rows := dict(self.store.starting_with(table, "")))}

    def _ask(self, command):
        self.tell(command)
        return self.read[OARFISH_ANSWERS][-1]
