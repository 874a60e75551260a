"""The gRPC services for components, agents and streams: checking a call, and finding whose it is."""

from shoal.stubs import scynet_pb2, scynet_pb2_grpc, streams_pb2, streams_pb2_grpc
from shoal_hatchery.calls.backend import Backend
from shoal_hatchery.calls.registry import Hatchery
from shoal_hatchery.calls.streams import Publisher, Streams, Subscriber
from shoal_hatchery.server import Server

__all__ = ["Backend", "add_services"]


def add_services(server: Server, backend: Backend) -> None:
    scynet, own = scynet_pb2.DESCRIPTOR.services_by_name, streams_pb2.DESCRIPTOR.services_by_name
    server.add(scynet["Hatchery"], scynet_pb2_grpc.add_HatcheryServicer_to_server, Hatchery(backend))
    server.add(scynet["Publisher"], scynet_pb2_grpc.add_PublisherServicer_to_server, Publisher(backend))
    server.add(scynet["Subscriber"], scynet_pb2_grpc.add_SubscriberServicer_to_server, Subscriber(backend))
    server.add(own["Streams"], streams_pb2_grpc.add_StreamsServicer_to_server, Streams(backend))
