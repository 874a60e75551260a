"""Scynet's Hatchery service."""

import asyncio
import re
import socket

from shoal.addresses import AddressGuard
from shoal.domain.access import hash_token, token_from
from shoal.domain.problems import Refusal
from shoal.domain.values import preview
from shoal.messages.hatchery import EndAgent, RegisterAgent, RegisterComponent, Remove
from shoal.stubs import scynet_pb2 as scynet
from shoal_hatchery.calls.backend import Scope, Servicer, brief
from shoal_hatchery.checks import LONGEST_ID, check_id, check_ids, checked_egg
from shoal_hatchery.core.names import not_found
from shoal_hatchery.gate import metadata, source_of

_ADDRESS = re.compile(
    r"(?:\[(?P<six>[0-9A-Fa-f:.]{2,45})\]|(?P<host>[\w-]{1,63}(?:\.[\w-]{1,63}){0,20}\.?)):(?P<port>\d{1,5})", re.ASCII
)
_EVERY_INTERFACE = ("0.0.0.0", "::")


class Hatchery(Servicer):
    @brief
    async def RegisterComponent(
        self, request: scynet.ComponentRegisterRequest, scope: Scope
    ) -> scynet.ComponentRegisterResponse:
        id, types = check_id(request.uuid, "uuid"), check_ids(request.runnerType, "runnerType")
        target, serves = await self._target(request.address, scope), tuple(sorted(scope.customer_ids))
        token = "" if scope.caller.is_operator else token_from(metadata(scope.call, "authorization"))
        await self.directory.ask(
            RegisterComponent("", scope.home, id, request.address, target, types, serves, token and hash_token(token))
        )
        return scynet.ComponentRegisterResponse()

    async def _target(self, address: str, scope: Scope) -> str:
        """A customer must not be able to aim the hatchery's calls at the operator's own network."""
        parts = _ADDRESS.fullmatch(address)
        if not parts or not 0 < int(parts["port"]) < 65536:
            raise Refusal.of(400, f"address {preview(address)} is not of the form host:port")
        host, port, source = parts["six"] or parts["host"], parts["port"], str(source_of(scope.call.peer()))
        if host in _EVERY_INTERFACE:
            return _target_at(source, port)
        if scope.caller.is_operator or not metadata(scope.call, "authorization"):
            return f"dns:///{address}"
        try:
            found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
        except OSError:
            raise Refusal.of(400, f"the host in address {preview(address)} cannot be resolved") from None
        guard, candidates = AddressGuard(self.backend.config.webhooks.allow), [str(each[4][0]) for each in found]
        allowed = [source] if source in candidates else [each for each in candidates if not guard.objection(each)]
        if not allowed:
            raise Refusal.of(
                403, f"address {preview(address)} is neither public, the caller's own, nor in [webhooks] allow"
            )
        return _target_at(allowed[0], port)

    @brief
    async def RegisterAgent(self, request: scynet.AgentRegisterRequest, scope: Scope) -> scynet.AgentRegisterResponse:
        agent = request.agent
        egg = checked_egg(agent, self.config.message_bytes)
        await self.directory.ask(
            RegisterAgent("", scope.home, agent.uuid, agent.componentType, tuple(agent.inputs), egg)
        )
        return scynet.AgentRegisterResponse()

    @brief
    async def UnregisterComponent(self, request: scynet.ComponentUnregisterRequest, scope: Scope) -> scynet.Void:
        owner = await scope.owner_of(self.directory.components, request.uuid, "uuid")
        component = self.directory.components.get(owner, request.uuid)
        # It takes its agents with it, and those of a shared one are other customers' too.
        if component is None or not all(map(scope.caller.may_write, component.serves)):
            raise not_found("component", request.uuid)
        await self.directory.ask(Remove("", owner, request.uuid, "component"))
        return scynet.Void()

    @brief
    async def AgentStopped(self, request: scynet.AgentStoppedEvent, scope: Scope) -> scynet.Void:
        agent = request.agent
        owner = await scope.owner_of(self.directory.agents, agent.uuid, "agent.uuid")
        reason = request.resaon[:LONGEST_ID]
        if request.code:
            reason = f"{reason or 'it crashed'} (code {request.code})"
        await self.directory.ask(
            EndAgent("", owner, agent.uuid, agent.componentId[:LONGEST_ID], not request.code, reason)
        )
        return scynet.Void()


def _target_at(ip: str, port: str) -> str:
    return f"ipv6:[{ip}]:{port}" if ":" in ip else f"ipv4:{ip}:{port}"
