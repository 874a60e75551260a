"""Agendas of one operation, and what the tests ask about them."""

import json
from dataclasses import dataclass

from shoal.messages.events import OperationChanged
from shoal.messages.topics import AGENDAS, LOGS
from tests.support.kafka import read_messages
from tests.support.waiting import eventually

PATIENCE = 150


@dataclass
class Submitted:
    shoal: object
    id: str
    progress_id: str

    def progress(self, wait=0):
        return self.shoal.http.get(f"/progress/agenda/{self.id}", params={"wait": wait}).json()["all"][0]

    def operation(self):
        return self.progress()["operationProgress"][0]

    def says(self, text):
        """Wait until its first operation's message holds the text."""
        return eventually(
            lambda: text in (said := self.operation().get("processingStateMessage", "")) and said, PATIENCE, 0.1
        )

    def end(self):
        return eventually(lambda: (now := self.progress(30))["processingState"] == "COMPLETE" and now, PATIENCE)

    def succeeded(self):
        ended = self.end()
        assert ended["processingStateMessage"] == "succeeded", ended
        return ended

    def outputs(self):
        return [json.loads(operation["resultPayload"]) for operation in self.succeeded()["operationProgress"]]

    def output(self):
        return self.outputs()[0]

    def failures(self):
        """The attempts that did not succeed, once the agenda has ended."""
        self.end()
        events = read_messages(self.shoal.cluster, AGENDAS.events)
        last = [each for each in events if isinstance(each, OperationChanged) and each.progress_id == self.progress_id][
            -1
        ]
        return last.details.attempts if last.details else ()

    def log(self):
        entries = read_messages(self.shoal.cluster, LOGS)
        return [line for entry in entries if entry.progress_id == self.progress_id for line in entry.lines]


def submit(shoal, kind, payload=None, count=1, customer="acme", **params):
    params = {"maximumAttempts": 1, "retryDelaySeconds": 0} | params
    operations = [{"name": f"op{n}", "type": kind, "payload": payload or {}, "params": params} for n in range(count)]
    reply = shoal.http.post("/agenda", json={"customerId": customer, "operations": operations})
    assert reply.status_code == 201, reply.text
    accepted = reply.json()["all"][0]
    return Submitted(shoal, accepted["id"], accepted["progressId"])
