"""The hatchery: components, agents, streams and warm workers, behind one gRPC server."""

from shoal.kafka.catalog import CatalogMirror
from shoal.kafka.runners import Runners
from shoal.service import Service
from shoal_hatchery.gate import Gate
from shoal_hatchery.server import Server


async def main(service: Service) -> None:
    config, cluster = service.config, service.cluster
    catalog = CatalogMirror(cluster, config.token)
    runners = Runners(cluster, service.outbox, "hatchery")
    gate, server = Gate(config.hatchery, catalog), Server(config)  # noqa: RUF059
    service.spawn(catalog.run())
    service.spawn(runners.run())
    await catalog.loaded.wait()
    await runners.listening.wait()
    await server.start()
    service.started()
    await service.stopping.wait()
    await server.stop()
