"""Does the registry's jobs: every call to a component, and the clearing up in Kafka."""

import asyncio
import logging
import time
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

import grpc
from confluent_kafka import KafkaError, KafkaException

from shoal.clock import now_ms
from shoal.config.hatchery import HatcheryConfig
from shoal.kafka.catalog import CatalogMirror
from shoal.kafka.cluster import Cluster
from shoal.messages.hatchery import AgentProbed, ChoreDone, ComponentProbed, StraysListed
from shoal.streams.wire import CUSTOMER_METADATA
from shoal.stubs import scynet_pb2 as scynet
from shoal.stubs.scynet_pb2_grpc import ComponentStub
from shoal_hatchery.checks import LONGEST_ID, LONGEST_LIST
from shoal_hatchery.core.jobs import Discard, Evict, Job, KeepAgent, WatchComponent
from shoal_hatchery.directory import Directory
from shoal_hatchery.tasks import Tasks

logger = logging.getLogger(__name__)

START_SECONDS = 60
DELETION_SECONDS = 3600
"""The longest allowed: librdkafka can abort the process if a call about a group times out during an outage."""
_UNREACHABLE = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED)
_OPTIONS = (
    ("grpc.max_receive_message_length", 64 << 20),  # a list of agents holds their eggs
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.use_local_subchannel_pool", 1),  # or a component that is back would inherit its predecessor's back-off
    ("grpc.enable_http_proxy", 0),
)


@dataclass
class _Link:
    """The way to a component, and what it last listed. Its channel closes when no call needs it any more."""

    target: str
    stub: Any
    listed: frozenset[str] = frozenset()
    asked_at: float = 0


class Keeper:
    def __init__(self, config: HatcheryConfig, cluster: Cluster, directory: Directory, catalog: CatalogMirror) -> None:
        self._config, self._cluster, self._catalog, self._report = config, cluster, catalog, directory.report
        self._links: dict[str, _Link] = {}
        self._tasks = Tasks()
        self._about_agents: dict[tuple[str, str], tuple[str, str]] = {}
        """For each job that starts or stops an agent: the component, and the agent's id."""

    def perform(self, job: Job) -> None:
        if isinstance(job.work, WatchComponent):
            if job.key not in self._links or self._links[job.key].target != job.work.target:
                self._links[job.key] = _link_to(job.work.target)
        elif job.kind == "component":
            self._links.pop(job.key, None)
        self._tasks.cancel(name := (job.kind, job.key))
        self._about_agents.pop(name, None)
        if isinstance(job.work, KeepAgent | Evict):
            self._about_agents[name] = job.work.component_key, job.work.agent_id
        if job.work:
            self._tasks.start(name, self._do(job.key, job.work))

    def drop_all(self) -> None:
        self._tasks.cancel_all()
        self._links.clear()
        self._about_agents.clear()

    def _do(self, key: str, work: WatchComponent | KeepAgent | Evict | Discard) -> Coroutine[Any, Any, None]:
        match work:
            case WatchComponent():
                return self._watch(key, work)
            case KeepAgent():
                return self._keep(key, work)
            case Evict():
                return self._evict(key, work)
            case Discard():
                return self._discard(key, work)

    async def _watch(self, key: str, work: WatchComponent) -> None:
        link, heard_at = self._links[key], time.monotonic()
        strays: frozenset[str] = frozenset()
        while True:
            if work.token_hash and await self._is_revoked(work.token_hash):
                return self._report(ComponentProbed(key, False, "its token was revoked, or has expired"))
            try:
                strays = await self._look_for_strays(key, link, strays)
                heard_at, fault = time.monotonic(), None
            except grpc.aio.AioRpcError as error:
                fault = error
                if error.code() not in (*_UNREACHABLE, grpc.StatusCode.UNIMPLEMENTED):
                    heard_at, fault = time.monotonic(), None  # an error of its own making is a sign of life
            if not work.alive and not fault:
                return self._report(ComponentProbed(key, True))
            if work.alive and fault and time.monotonic() - heard_at >= self._config.component_silence_seconds:
                return self._report(ComponentProbed(key, False, f"AgentList gave {fault.code().name}"))
            await asyncio.sleep(self._config.reconcile_seconds)

    async def _look_for_strays(self, key: str, link: _Link, known: frozenset[str]) -> frozenset[str]:
        accounted_for = {id for component_key, id in self._about_agents.values() if component_key == key}
        strays = await self._list(link) - accounted_for
        if new := sorted(id for id in strays - known if len(id) <= LONGEST_ID)[:LONGEST_LIST]:
            self._report(StraysListed(key, tuple(new)))
        return strays & known.union(new)

    async def _is_revoked(self, token_hash: str) -> bool:
        def is_unknown() -> bool:
            return self._catalog.catalog.caller(token_hash, now_ms()) is None

        if is_unknown():
            await self._catalog.reader.caught_up(None)  # it may only be new
        return is_unknown()

    async def _list(self, link: _Link) -> frozenset[str]:
        asked_at = time.monotonic()
        reply = await link.stub.AgentList(scynet.AgentQuery(), timeout=self._config.component_silence_seconds)
        listed = frozenset(agent.uuid for agent in reply.agents)
        link.listed, link.asked_at = listed, asked_at
        return listed

    async def _keep(self, key: str, work: KeepAgent) -> None:
        if work.progress != "started":
            try:
                await self._start(self._links[work.component_key], work)
            except grpc.aio.AioRpcError as error:
                details = "" if error.code() in _UNREACHABLE else f": {error.details()}"  # those name its address
                return self._report(
                    AgentProbed(key, work.placement, False, f"AgentStart gave {error.code().name}{details}")
                )
            self._report(AgentProbed(key, work.placement, True))
        started_at = time.monotonic()
        while True:
            await asyncio.sleep(self._config.reconcile_seconds)
            link = self._links[work.component_key]
            if link.asked_at > started_at and work.agent_id not in link.listed:
                return self._report(AgentProbed(key, work.placement, False, "its component no longer lists it"))
            if await self._is_running(link, work.agent_id) is False:
                return self._report(AgentProbed(key, work.placement, False, "its component says it is not running"))

    async def _start(self, link: _Link, work: KeepAgent) -> None:
        with suppress(grpc.aio.AioRpcError):  # starting it twice is better than never
            is_listed = work.progress == "unknown" and work.agent_id in await self._list(link)
            if is_listed and await self._is_running(link, work.agent_id):
                return
        egg = scynet.Agent.FromString(work.egg)
        egg.componentId = work.component_id
        customer = [(CUSTOMER_METADATA, quote(work.customer_id))]
        await link.stub.AgentStart(scynet.AgentStartRequest(egg=egg), timeout=START_SECONDS, metadata=customer)

    async def _is_running(self, link: _Link, agent_id: str) -> bool | None:
        """None if the component does not say."""
        try:
            request = scynet.AgentRequest(uuid=agent_id)
            return bool((await link.stub.AgentStatus(request, timeout=self._config.component_silence_seconds)).running)
        except grpc.aio.AioRpcError as error:
            return False if error.code() == grpc.StatusCode.NOT_FOUND else None

    async def _evict(self, key: str, work: Evict) -> None:
        link = _link_to(work.target)
        while True:
            try:
                await link.stub.AgentStop(scynet.AgentRequest(uuid=work.agent_id), timeout=START_SECONDS)
                break
            except grpc.aio.AioRpcError as error:
                if error.code() not in _UNREACHABLE:
                    break
            await asyncio.sleep(self._config.reconcile_seconds)
        self._report(ChoreDone(key))

    async def _discard(self, key: str, work: Discard) -> None:
        admin = self._cluster.admin()
        delete = admin.delete_topics if work.kind == "topic" else admin.delete_consumer_groups
        # The second time is for a write that its owner had under way, which would bring it back.
        for pause_seconds in (0, 2):
            await asyncio.sleep(pause_seconds)
            while True:
                try:
                    await asyncio.wrap_future(delete([work.name], request_timeout=DELETION_SECONDS)[work.name])
                    break
                except KafkaException as error:
                    if error.args[0].code() in (KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError.GROUP_ID_NOT_FOUND):
                        break
                    logger.warning("cannot yet delete %s %s: %s", work.kind, work.name, error.args[0].str())
                await asyncio.sleep(10)
        self._report(ChoreDone(key))


def _link_to(target: str) -> _Link:
    return _Link(target, ComponentStub(grpc.aio.insecure_channel(target, _OPTIONS)))
