"""A process that runs agents for the hatchery."""

import asyncio
import inspect
import logging
import signal
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import unquote

import grpc
import msgspec

from shoal.connection import NotConnected, ShoalError
from shoal.streams.client import Hatchery
from shoal.streams.subscription import Subscription
from shoal.streams.wire import CUSTOMER_METADATA
from shoal.stubs import scynet_pb2 as scynet
from shoal.stubs.scynet_pb2_grpc import ComponentServicer, add_ComponentServicer_to_server

logger = logging.getLogger("shoal.component")

Behaviour = Callable[["Agent"], Awaitable[object]]
B = TypeVar("B", bound=Behaviour)
Call = grpc.aio.ServicerContext[Any, Any]


class Agent:
    """What an agent's function is given."""

    def __init__(self, egg: scynet.Agent, hatchery: Hatchery) -> None:
        self.id, self.egg, self.inputs, self.hatchery = egg.uuid, egg.eggData, list(egg.inputs), hatchery

    def json(self) -> Any:
        """The egg, parsed."""
        return msgspec.json.decode(self.egg)

    async def publish(self, data: Any, *, key: int = 0, partition_key: str = "") -> str:
        """To this agent's own stream."""
        return await self.hatchery.publish(self.id, data, key=key, partition_key=partition_key)

    def subscribe(self, stream: str, **options: Any) -> Subscription:
        """The subscription is named after the agent, so it goes on from its place wherever the agent starts again."""
        return self.hatchery.subscribe(f"{len(self.id)}:{self.id}/{stream}", stream, **options)


class Component:
    """An agent that returns has stopped for good. One that raises is started again.

    The hatchery calls it at `listen`, or at `advertise` if that is given. Those calls carry no token, so only the
    hatchery should be able to reach that port. Other keywords are those of `Hatchery`.
    """

    def __init__(self, id: str, *, listen: str = "127.0.0.1:0", advertise: str = "", **connection: Any) -> None:
        self.id, self._listen, self._advertise, self._connection = id, listen, advertise, connection
        self._behaviours: dict[str, Behaviour] = {}

    def agent(self, type: str) -> Callable[[B], B]:
        """Decorates the async function that runs the eggs of this type."""

        def register(behaviour: B) -> B:
            is_async = inspect.iscoroutinefunction(behaviour)
            if not is_async:
                raise TypeError(f"the agent for {type!r} must be an async function")
            if type in self._behaviours:
                raise ValueError(f"there is already an agent for {type!r}")
            self._behaviours[type] = behaviour
            return behaviour

        return register

    def run(self) -> None:
        """Serve until SIGINT or SIGTERM. Its agents then go on elsewhere, or here once it is back."""

        async def serve_until_told() -> None:
            serving = asyncio.create_task(self.serve())
            for number in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(number, serving.cancel)
            with suppress(asyncio.CancelledError):
                await serving

        logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
        try:
            asyncio.run(serve_until_told())
        except ShoalError as error:
            raise SystemExit(f"error: {error}") from None

    async def serve(self) -> None:
        """Until cancelled."""
        async with Hatchery(**self._connection) as hatchery:
            nest = _Nest(self._behaviours, hatchery)
            server = grpc.aio.server(options=[("grpc.max_receive_message_length", 16 << 20), ("grpc.so_reuseport", 0)])
            add_ComponentServicer_to_server(nest, server)
            try:
                port = server.add_insecure_port(self._listen)
            except RuntimeError:
                raise ShoalError(f"cannot listen on {self._listen}; give another `listen`") from None
            await server.start()
            try:
                address = self._advertise or f"{self._listen.rpartition(':')[0]}:{port}"
                request = scynet.ComponentRegisterRequest(uuid=self.id, address=address, runnerType=self._behaviours)
                await hatchery.link.call(hatchery.link.stubs.registry.RegisterComponent, request)
                logger.info("component %s runs %s at %s", self.id, ", ".join(self._behaviours), address)
                await asyncio.Future()
            finally:
                await server.stop(None)
                await asyncio.gather(*map(nest.stop, list(nest.running)))


class _Nest(ComponentServicer):
    def __init__(self, behaviours: dict[str, Behaviour], hatchery: Hatchery) -> None:
        self._behaviours, self._hatchery = behaviours, hatchery
        self.running: dict[str, tuple[scynet.Agent, asyncio.Task[None]]] = {}

    async def AgentStart(self, request: scynet.AgentStartRequest, call: Call) -> scynet.Void:
        egg = request.egg
        if egg.componentType not in self._behaviours:
            await call.abort(grpc.StatusCode.INVALID_ARGUMENT, f"no agent for {egg.componentType!r} is defined here")
        customer = dict(call.invocation_metadata() or ()).get(CUSTOMER_METADATA)
        hatchery = self._hatchery.acting_for(unquote(customer)) if customer else self._hatchery
        if egg.uuid not in self.running:
            # A list of agents goes out every few seconds, and need not repeat what may be large or secret.
            listed = scynet.Agent(uuid=egg.uuid, componentType=egg.componentType, componentId=egg.componentId)
            self.running[egg.uuid] = listed, asyncio.create_task(self._live(Agent(egg, hatchery), listed))
        return scynet.Void()

    async def AgentStop(self, request: scynet.AgentRequest, call: Call) -> scynet.Void:
        await self.stop(request.uuid)
        return scynet.Void()

    async def AgentStatus(self, request: scynet.AgentRequest, call: Call) -> scynet.AgentStatusResponse:
        return scynet.AgentStatusResponse(running=request.uuid in self.running)

    async def AgentList(self, request: scynet.AgentQuery, call: Call) -> scynet.ListOfAgents:
        return scynet.ListOfAgents(agents=[listed for listed, _ in self.running.values()])

    async def stop(self, id: str) -> None:
        if found := self.running.pop(id, None):
            found[1].cancel()
            await asyncio.wait([found[1]])

    async def _live(self, agent: Agent, listed: scynet.Agent) -> None:
        event, link = scynet.AgentStoppedEvent(agent=listed), agent.hatchery.link
        try:
            await self._behaviours[listed.componentType](agent)
        except Exception as error:
            logger.exception("agent %s crashed", agent.id)
            event.code, event.resaon = 1, f"{type(error).__name__}: {error}".encode(errors="replace").decode()
        try:
            # It stays listed until the hatchery knows why it ended, or a clean end would look like a crash.
            while not await _is_settled(link.call(link.stubs.registry.AgentStopped, event)):
                pass
        finally:
            if self.running.get(agent.id, (None,))[0] is listed:
                del self.running[agent.id]


async def _is_settled(call: Awaitable[object]) -> bool:
    try:
        await call
    except NotConnected:
        return False
    except ShoalError as error:
        logger.warning("%s", error)
    return True
