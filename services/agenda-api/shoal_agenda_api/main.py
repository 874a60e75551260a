"""agenda-api: REST in front of the topics."""

from shoal.config import ConfigError
from shoal.service import Service
from shoal.web import serve_http
from shoal_agenda_api.backend import Backend
from shoal_agenda_api.http.app import create_app
from shoal_agenda_api.metrics import ReadModelMetrics
from shoal_agenda_api.routes import ROUTES


async def main(service: Service) -> None:
    if not service.config.token:
        raise ConfigError("no operator's token is set; set SHOAL_TOKEN, or `token` in the config")
    backend = Backend(service)
    ReadModelMetrics(backend)
    async with serve_http(service, create_app(backend, ROUTES), service.config.api.port):
        service.spawn(_start(service, backend))
        await service.stopping.wait()
        backend.release_waiters()


async def _start(service: Service, backend: Backend) -> None:
    await backend.start()
    service.started()
