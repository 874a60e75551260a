"""The launcher: a pool of slots for each way to run an attempt."""

import asyncio
from typing import Protocol

from shoal.config import ConfigError
from shoal.domain.agenda import BUILT_IN_TYPES
from shoal.kafka.runners import Runner, Runners
from shoal.named_secrets import SecretStore
from shoal.service import Service
from shoal_pod_launcher.processes.pool import ProcessPool
from shoal_pod_launcher.workspaces import Workspaces


class Pool(Protocol):
    """A back end. It is its runner's executor."""

    runner: Runner

    async def drain(self) -> None:
        """Take no more attempts, end or give up those that it has, and leave."""


async def main(service: Service) -> None:
    config = service.config
    if taken := sorted(config.handlers.keys() & BUILT_IN_TYPES):
        raise ConfigError(f"[handlers.{taken[0]}] has the name of a built-in operation; give it another")
    runners = Runners(service.cluster, service.outbox, "pod-launcher")
    workspaces, secrets = Workspaces(config), SecretStore(config)
    pools: dict[str, Pool] = {}
    if commands := {name: handler for name, handler in config.handlers.items() if not handler.image}:
        pools["processes"] = ProcessPool(config, runners, commands, workspaces, secrets)

    service.details["pools"] = lambda: {name: _describe(pool.runner) for name, pool in pools.items()}
    service.spawn(runners.run())
    service.spawn(workspaces.remove_released(service.cluster))
    await runners.listening.wait()
    service.started()
    await service.stopping.wait()
    await asyncio.gather(*(pool.drain() for pool in pools.values()))


def _describe(runner: Runner) -> dict[str, object]:
    return {"types": [served.type for served in runner.types], "active": len(runner.active), "window": runner.window}
