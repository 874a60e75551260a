"""The operations that join agendas to the hatchery: `streamPublish` and `agent`."""

import asyncio
from abc import ABC, abstractmethod
from typing import Annotated, Any, TypeVar

import msgspec

from shoal.config import Config
from shoal.domain.problems import Refusal, from_validation
from shoal.domain.secrets import scrub
from shoal.domain.values import Json, dump, load
from shoal.kafka.outbox import KafkaUnavailable
from shoal.kafka.runners import Runner, Runners
from shoal.messages.hatchery import AgentChanged, CancelHatching, OpenStream, RegisterAgent, Removed
from shoal.messages.runners import (
    AttemptFailed,
    AttemptStarted,
    AttemptSucceeded,
    AttemptWaiting,
    Outcome,
    ServedType,
    StopAttempt,
    Task,
)
from shoal.named_secrets import SecretStore, SecretUnavailable, withhold
from shoal.streams.wire import as_bytes
from shoal.stubs import scynet_pb2 as scynet
from shoal_hatchery.checks import check_id, check_publish, checked_egg
from shoal_hatchery.directory import Change, Directory
from shoal_hatchery.streams.router import Router
from shoal_hatchery.tasks import Tasks

WINDOW = 10_000
Payload = TypeVar("Payload")


class Publication(msgspec.Struct, rename="camel"):
    stream: str
    data: Any = msgspec.UNSET
    key: Annotated[int, msgspec.Meta(ge=0)] = 0
    partition_key: str | int = ""


class Egg(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    component_type: str
    uuid: str = ""
    egg_data: Any = ""
    inputs: list[str] = []


def add_operations(config: Config, runners: Runners, directory: Directory, router: Router) -> list[Runner]:
    publishing, hatching = (runners.add(name, [ServedType(name)], WINDOW) for name in ("streamPublish", "agent"))
    publishing.executor = Publishing(config, publishing, directory, router)
    hatching.executor = Hatching(config, hatching, directory)
    return [publishing, hatching]


class _Operation(ABC):
    def __init__(self, config: Config, runner: Runner, directory: Directory) -> None:
        self._runner, self._directory, self._message_bytes = runner, directory, config.hatchery.message_bytes
        self._store, self._attempts = SecretStore(config), Tasks()

    def start(self, task: Task) -> None:
        self._attempts.start(task.attempt_id, self._attempt(task))

    def stop(self, order: StopAttempt) -> None:
        self._attempts.cancel(order.attempt_id)
        if task := self._runner.active.get(order.attempt_id):
            self._runner.finish(task, AttemptFailed(task.attempt_id, "stopped", "lost"))

    async def _attempt(self, task: Task) -> None:
        secrets = task.extras.secrets if task.extras else ()
        outcome: Outcome
        try:
            filled = self._store.fill(task)
            secrets += filled.secrets
            output = await self._run(task, load(filled.payload_json), secrets)
            outcome = AttemptSucceeded(task.attempt_id, withhold(dump(output), filled.secrets))
        except SecretUnavailable as error:
            outcome = AttemptFailed(task.attempt_id, str(error))
        except Refusal as refusal:
            reason = scrub(refusal.problems[0].text, secrets)
            outcome = AttemptFailed(task.attempt_id, reason, "never" if refusal.status == 400 else "counted")
        except KafkaUnavailable:
            outcome = AttemptFailed(task.attempt_id, "Kafka did not confirm it", "lost")
        self._runner.finish(task, outcome)

    @abstractmethod
    async def _run(self, task: Task, payload: Json, secrets: tuple[str, ...]) -> Json: ...


class Publishing(_Operation):
    def __init__(self, config: Config, runner: Runner, directory: Directory, router: Router) -> None:
        super().__init__(config, runner, directory)
        self._router = router

    async def _run(self, task: Task, payload: Json, secrets: tuple[str, ...]) -> Json:
        wanted = _read(payload, Publication, secrets, "stream")
        if wanted.key >= 1 << 64:
            raise Refusal.of(400, "payload.key must be below 2**64")
        rest = {name: value for name, value in payload.items() if name not in Publication.__struct_encode_fields__}
        data = as_bytes(rest if wanted.data is msgspec.UNSET else wanted.data)
        message = scynet.DataMessage(data=data, key=wanted.key, partitionKey=str(wanted.partition_key))
        request = scynet.PublishRequest(agentId=check_id(wanted.stream, "payload.stream"), message=[message])
        check_publish(request, self._message_bytes)
        if self._directory.streams.get(task.customer_id, wanted.stream) is None:
            await self._directory.ask(OpenStream("", task.customer_id, wanted.stream))
        (index,) = (await self._router.call(task.customer_id, wanted.stream, request)).index
        return {"stream": wanted.stream, "index": index}


class Hatching(_Operation):
    """The registry keeps the agent, so whichever replica adopts the attempt only has to watch it."""

    def __init__(self, config: Config, runner: Runner, directory: Directory) -> None:
        super().__init__(config, runner, directory)
        self._watched: dict[tuple[str, str], dict[str, asyncio.Event]] = {}
        directory.listeners.append(self._notice)

    def stop(self, order: StopAttempt) -> None:
        self._directory.report(CancelHatching(order.attempt_id))
        super().stop(order)

    async def _run(self, task: Task, payload: Json, secrets: tuple[str, ...]) -> Json:
        wanted = _read(payload, Egg, secrets, "uuid", "componentType", "inputs")
        id, kind, inputs = wanted.uuid or f"agent-{task.idempotency_key}", wanted.component_type, tuple(wanted.inputs)
        agent = scynet.Agent(uuid=id, eggData=as_bytes(wanted.egg_data), componentType=kind, inputs=inputs)
        egg = checked_egg(agent, self._message_bytes)
        command = RegisterAgent("", task.customer_id, id, kind, inputs, egg, task.attempt_id, secrets)
        while True:
            try:
                await self._directory.ask(command)
                break
            except KafkaUnavailable:  # giving up could leave an agent that no attempt watches
                await asyncio.sleep(1)
        name = task.customer_id, id
        changed = self._watched.setdefault(name, {})[task.attempt_id] = asyncio.Event()
        try:
            return await self._follow(task, id, changed)
        finally:
            del self._watched[name][task.attempt_id]
            if not self._watched[name]:
                del self._watched[name]

    async def _follow(self, task: Task, id: str, changed: asyncio.Event) -> Json:
        has_started = False
        while (agent := self._directory.agents.get(task.customer_id, id)) and agent.attempt_id == task.attempt_id:
            if agent.state == "stopped":
                return {"uuid": id, "reason": agent.reason}
            if agent.state == "failed":
                raise Refusal.of(422, f"the agent stopped: {agent.reason}")
            if not has_started and agent.state == "running":
                has_started = True
                self._runner.report(task, AttemptStarted(task.attempt_id))
            elif not has_started and agent.reason:
                self._runner.report(task, AttemptWaiting(task.attempt_id, agent.reason))
            changed.clear()
            await changed.wait()
        raise Refusal.of(422, "the agent was deleted, or its component unregistered")

    def _notice(self, change: Change) -> None:
        if isinstance(change, AgentChanged | Removed):
            for changed in self._watched.get((change.customer_id, change.id), {}).values():
                changed.set()


def _read(payload: Json, kind: type[Payload], secrets: tuple[str, ...], *public: str) -> Payload:
    try:
        wanted = msgspec.convert(payload, kind, strict=False)
    except msgspec.ValidationError as error:
        problem = from_validation(error, "payload")
        raise Refusal.of(400, f"{problem.path}: {problem.text}") from None
    for field in public:
        texts = value if type(value := payload.get(field, [])) is list else [value]
        if any(scrub(text, secrets) != text for text in texts):
            raise Refusal.of(400, f"payload.{field} is shown in lists, so it may not hold a secret")
    return wanted
