"""`cacheSeconds`. A result is kept by the partition of its key, so that every agenda finds it."""

from hashlib import sha256

from msgspec import Struct, json

from shoal.domain.values import dump, load
from shoal.messages.internal import LookUpResult, RememberResult, ResultLookedUp
from shoal.messages.runners import AttemptSucceeded
from shoal.messages.topics import COMMANDS
from shoal_scheduler.core.model import Operation
from shoal_scheduler.core.part import Part


class Result(Struct):
    output_json: str
    made_ms: int


class Cache(Part):
    def restore(self) -> None:
        self._results = self.context.archive("results", Result)

    def ask(self, operation: Operation) -> bool:
        """Says whether the operation now waits for an answer."""
        seconds = operation.plan.params.cache_seconds
        if not seconds or operation.attempt or operation.generation or not (key := self._key(operation)):
            return False
        operation.state = "asking"
        self.scheduler.attempts.flying[operation.attempt_id] = operation
        self.scheduler.attempts.wait_for_runner(operation)
        self.book.save(operation)
        question = LookUpResult(
            key, operation.attempt_id, self.context.partition, self.context.now_ms - round(seconds * 1000)
        )
        self.context.send(COMMANDS, self.context.partition_of(key), question)
        return True

    def on_answer(self, operation: Operation, answer: ResultLookedUp) -> None:
        attempts = self.scheduler.attempts
        if answer.output_json:
            operation.cached, operation.started_ms = True, self.context.now_ms
            self.scheduler.agendas.note_start(operation.agenda)
            attempts.on_succeeded(operation, AttemptSucceeded(answer.attempt_id, answer.output_json))
        else:
            del attempts.flying[answer.attempt_id]
            attempts.seek_runner(operation)

    def remember(self, operation: Operation, output_json: str) -> None:
        if key := self._key(operation):
            until_ms = self.context.now_ms + round(operation.plan.params.cache_seconds * 1000)
            self.context.send(COMMANDS, self.context.partition_of(key), RememberResult(key, output_json, until_ms))

    def on_look_up(self, question: LookUpResult) -> None:
        result = self._results.get(question.key)
        output_json = result.output_json if result and result.made_ms >= question.not_before_ms else ""
        self.context.send(COMMANDS, question.partition, ResultLookedUp(question.attempt_id, output_json))

    def on_remember(self, command: RememberResult) -> None:
        self._results.put(command.key, Result(command.output_json, self.context.now_ms), command.until_ms)

    def _key(self, operation: Operation) -> str:
        """Empty while it is not known which version of the handler would run."""
        version = self.scheduler.dispatch.version(operation.type, operation.runner)
        if version is None:
            return ""
        what = dump((operation.agenda.customer_id, operation.type, version, operation.profile, operation.secret_slots))
        return sha256(what.encode() + json.encode(load(operation.input_json), order="sorted")).hexdigest()
