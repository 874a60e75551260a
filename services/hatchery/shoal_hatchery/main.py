"""The hatchery: components, agents, streams and warm workers, behind one gRPC server."""

from shoal.kafka.catalog import CatalogMirror
from shoal.kafka.runners import Runners
from shoal.service import Service
from shoal.stubs import workers_pb2
from shoal.stubs.workers_pb2_grpc import add_WorkersServicer_to_server
from shoal_hatchery.gate import Gate
from shoal_hatchery.server import Server
from shoal_hatchery.workers import Workers


async def main(service: Service) -> None:
    config, cluster = service.config, service.cluster
    catalog = CatalogMirror(cluster, config.token)
    runners = Runners(cluster, service.outbox, "hatchery")
    gate, server = Gate(config.hatchery, catalog), Server(config)
    workers = Workers(service, gate, runners)
    server.add(workers_pb2.DESCRIPTOR.services_by_name["Workers"], add_WorkersServicer_to_server, workers)
    service.spawn(catalog.run())
    service.spawn(runners.run())
    await catalog.loaded.wait()
    await runners.listening.wait()
    await server.start()
    service.started()
    await service.stopping.wait()
    workers.drain()
    await server.stop()
