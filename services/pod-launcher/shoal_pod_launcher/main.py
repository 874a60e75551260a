"""The launcher: a pool of slots for each way to run an attempt."""

import asyncio
import resource
from contextlib import suppress
from typing import Protocol

from shoal.config import ConfigError
from shoal.domain.built_ins import BUILT_IN_TYPES
from shoal.kafka.runners import Runner, Runners
from shoal.named_secrets import SecretStore
from shoal.service import Service
from shoal_pod_launcher.http.pool import HttpPool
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
    _allow_many_files()
    runners = Runners(service.cluster, service.outbox, "pod-launcher", config.limits)
    workspaces, secrets = Workspaces(config), SecretStore(config)
    pools: dict[str, Pool] = {"http": HttpPool(config, runners, secrets)}
    if images := {name: handler for name, handler in config.handlers.items() if handler.image}:
        from shoal_pod_launcher.pods.pool import PodPool  # the Kubernetes client takes a second to import

        pools["pods"] = await PodPool.connect(service, runners, images, secrets)
    if commands := {name: handler for name, handler in config.handlers.items() if not handler.image}:
        pools["processes"] = ProcessPool(config, runners, commands, workspaces, secrets)

    service.details["pools"] = lambda: {name: _describe(pool.runner) for name, pool in pools.items()}
    service.spawn(runners.run())
    service.spawn(workspaces.remove_released(service.cluster))
    await runners.listening.wait()
    service.started()
    await service.stopping.wait()
    await asyncio.gather(*(pool.drain() for pool in pools.values()))


def _allow_many_files() -> None:
    """Each attempt holds a few pipes or a connection, and the usual soft limit is about a thousand."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 10_240)), hard))


def _describe(runner: Runner) -> dict[str, object]:
    types = [served.type for served in runner.types]
    return {"runner": runner.id, "types": types, "active": len(runner.active), "window": runner.window}
