"""What a reader of the events knows."""

import json
from types import SimpleNamespace

from shoal.messages import events
from shoal.messages.base import Answer
from shoal.messages.topics import AGENDAS, CATALOG
from tests.simulation.log import Tail, view_of


class Observer:
    def __init__(self, broker):
        self._tails = [Tail(broker, AGENDAS.events), Tail(broker, CATALOG.events)]
        self.agendas, self.answers, self.limits, self.usage = {}, {}, {}, {}
        self.on_event = lambda event: None

    def read(self):
        for tail in self._tails:
            for _, event in tail.read():
                self.on_event(event)
                self.take(event)

    def take(self, event):
        match event:
            case Answer():
                self.answers[event.request_id] = event
            case events.AgendaAccepted():
                self._agenda(event).accepted = event
            case events.AgendaChanged():
                self._agenda(event).status = event
            case events.OperationChanged():
                self._agenda(event).operations[event.number] = event
            case events.OperationRemoved():
                self._agenda(event).operations.pop(event.number, None)
            case events.AgendaDeleted():
                self.agendas.pop(event.progress_id, None)
            case events.LimitChanged():
                self.limits[event.limit] = event
            case events.UsageCounted():
                self.usage[event.partition, event.customer_id, event.type] = event

    def find(self, agenda_id):
        return next((each for each in reversed(self.agendas.values()) if each.accepted.agenda_id == agenda_id), None)

    def _agenda(self, event):
        return self.agendas.setdefault(event.progress_id, SimpleNamespace(operations={}))


def by_name(agenda):
    return {operation.name: operation for operation in agenda.operations.values()}


def output_of(operation):
    return json.loads(operation.output_json)


def text_of(operation):
    return operation.details.text if operation.details else ""


def from_view(broker):
    """An observer who starts late, and has only the view."""
    observer = Observer(broker)
    for event in view_of(broker, AGENDAS):
        observer.take(event)
    return observer
