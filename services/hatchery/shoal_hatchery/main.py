"""The hatchery: components, agents, streams and warm workers, behind one gRPC server."""

from shoal.config import Config
from shoal.kafka.catalog import CatalogMirror
from shoal.kafka.host import Host
from shoal.kafka.runners import Runners
from shoal.messages.hatchery import ConfigureRegistry
from shoal.service import Service
from shoal.stubs import workers_pb2
from shoal.stubs.workers_pb2_grpc import add_WorkersServicer_to_server
from shoal_hatchery import metrics
from shoal_hatchery.calls import Backend, add_services
from shoal_hatchery.core import Registry
from shoal_hatchery.directory import Directory
from shoal_hatchery.duties import Duties
from shoal_hatchery.gate import Gate
from shoal_hatchery.keeper import Keeper
from shoal_hatchery.operations import add_operations
from shoal_hatchery.peers import Peers
from shoal_hatchery.server import Server
from shoal_hatchery.streams.broker import Broker
from shoal_hatchery.streams.desk import Desk
from shoal_hatchery.streams.router import Router
from shoal_hatchery.streams.schedules import Schedules
from shoal_hatchery.workers import Workers


async def main(service: Service) -> None:
    config, cluster, outbox = service.config, service.cluster, service.outbox
    catalog, directory = CatalogMirror(cluster, config.token), Directory(cluster, outbox)
    runners = Runners(cluster, outbox, "hatchery", config.limits)
    desk = Desk(cluster, Broker(config.hatchery, cluster), directory)
    router = Router(cluster, outbox, directory, desk)
    peers = Peers(config, cluster.layout.id, router)
    keeper = Keeper(config.hatchery, cluster, directory, catalog)
    schedules = Schedules(config, cluster, outbox, catalog.catalog, directory, router)
    duties = Duties(catalog, directory, keeper, desk, router, peers, schedules)
    metrics.expose(directory)

    gate, server = Gate(config.hatchery, catalog), Server(config)
    workers = Workers(service, gate, runners)
    server.add(workers_pb2.DESCRIPTOR.services_by_name["Workers"], add_WorkersServicer_to_server, workers)
    add_services(server, Backend(config, gate, catalog, directory, router, peers))

    for part in (catalog, directory, runners, desk, router):
        service.spawn(part.run())
    await catalog.loaded.wait()  # or every schedule would seem deleted
    service.host(Host(config, cluster, Registry, greeting=[_settings(config)], effects=duties))
    for ready in (directory.loaded, runners.listening, router.listening):
        await ready.wait()
    operations = add_operations(config, runners, directory, router)
    await server.start()
    service.started()

    await service.stopping.wait()
    workers.drain()
    for runner in operations:
        runner.resize(0)
    await server.stop()
    for runner in operations:
        runners.remove(runner)


def _settings(config: Config) -> ConfigureRegistry:
    settings = config.hatchery
    return ConfigureRegistry(
        config.kafka.prefix,
        settings.stream_partitions,
        settings.streams_per_customer,
        settings.subscriptions_per_customer,
        settings.agents_per_customer,
        settings.components_per_customer,
    )
