"""The gRPC server, with the standard health and reflection services."""

import asyncio
from collections.abc import Callable
from typing import Any

import grpc
from google.protobuf.descriptor import ServiceDescriptor
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from shoal.config import Config, ConfigError

LARGEST_CALL_BYTES = 64 << 20
"""Well above every limit on a message, so that those are the ones that a caller is told of."""
_OPTIONS = (
    ("grpc.max_receive_message_length", LARGEST_CALL_BYTES),
    ("grpc.so_reuseport", 0),  # or a second hatchery would silently share the port
    ("grpc.keepalive_time_ms", 2000),  # finds the clients that vanish without closing
    ("grpc.keepalive_timeout_ms", 5000),
    ("grpc.http2.ping_timeout_ms", 5000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.keepalive_permit_without_calls", 0),
    ("grpc.http2.max_ping_strikes", 0),
)


class Server:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._server = grpc.aio.server(options=_OPTIONS)
        self._health = health.aio.HealthServicer()
        self._names = [health.SERVICE_NAME, reflection.SERVICE_NAME]

    def add(self, service: ServiceDescriptor, register: Callable[[Any, Any], None], servicer: object) -> None:
        """`register` is the stubs' add_…Servicer_to_server."""
        register(servicer, self._server)
        self._names.append(service.full_name)

    async def start(self) -> None:
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        reflection.enable_server_reflection(self._names, self._server)
        self._listen()
        for name in self._names:
            await self._health.set(name, health_pb2.HealthCheckResponse.SERVING)
        await self._server.start()

    async def stop(self) -> None:
        await self._health.enter_graceful_shutdown()
        await asyncio.shield(self._server.stop(grace=1))

    def _listen(self) -> None:
        host, settings, folder = self._config.host, self._config.hatchery, self._config.folder
        address = f"[{host}]:{settings.port}" if ":" in host else f"{host}:{settings.port}"
        try:
            if settings.certificate_file:
                pair = (folder / settings.key_file).read_bytes(), (folder / settings.certificate_file).read_bytes()
                self._server.add_secure_port(address, grpc.ssl_server_credentials([pair]))
            else:
                self._server.add_insecure_port(address)
        except OSError as error:
            raise ConfigError(f"[hatchery] cannot read {error.filename}: {error.strerror}") from None
        except RuntimeError:
            advice = ", or check the certificate and its key" if settings.certificate_file else ""
            raise ConfigError(f"cannot listen on {address}; set another [hatchery] port{advice}") from None
