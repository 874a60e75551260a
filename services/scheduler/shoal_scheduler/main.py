"""The scheduler: one core for each partition of the commands topic."""

import msgspec

from shoal.kafka.host import Host
from shoal.messages.internal import Configure
from shoal.service import Service
from shoal_scheduler.backlog import show_backlog
from shoal_scheduler.core import Scheduler
from shoal_scheduler.core.settings import Settings


async def main(service: Service) -> None:
    config = service.config
    settings = Configure(msgspec.json.encode(Settings(config.limits, config.scheduler)).decode())
    host = Host(config, service.cluster, Scheduler, greeting=[settings])
    service.host(host)
    show_backlog(service, host)
    service.started()
    await service.stopping.wait()
