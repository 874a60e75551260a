"""The life of a service process."""

import asyncio
import faulthandler
import gc
import logging
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine
from importlib.metadata import version
from typing import Any, NoReturn

import msgspec
import uvloop

from shoal.clock import now_ms
from shoal.config import Config, ConfigError
from shoal.kafka.cluster import Cluster
from shoal.kafka.host import Host
from shoal.kafka.outbox import Outbox
from shoal.messages.base import ServiceStatus
from shoal.messages.topics import STATUS
from shoal.service.health import serve_health
from shoal.service.logs import set_up_logging
from shoal.telemetry.metrics import gauge, gauges
from shoal.telemetry.tracing import tracer

logger = logging.getLogger(__name__)

STATUS_SECONDS = 5
STUCK_SECONDS = 60
CLOSE_SECONDS = 15


class Service:
    """What a service's `main` is given. `main` wires its parts, calls `started`, awaits `stopping`, and drains."""

    def __init__(self, name: str, config: Config, cluster: Cluster) -> None:
        self.name, self.config, self.cluster = name, config, cluster
        self.outbox = Outbox(cluster)
        self.stopping = asyncio.Event()
        self.details: dict[str, Callable[[], object]] = {}
        """Parts of the status that this replica reports, each as JSON-ready data without secrets."""
        self.last_turn = time.monotonic()
        self._has_started = False
        self._tasks: list[asyncio.Task[None]] = []
        self._hosts: list[tuple[Host, asyncio.Task[None]]] = []
        self._stop_hosts = threading.Event()
        gauge("shoal_inbox_partitions", "Partitions of each inbox", lambda: cluster.partitions)

    @property
    def ready(self) -> bool:
        return self._has_started and not self.stopping.is_set() and all(host.ready for host, _ in self._hosts)

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """Run it until `main` returns. If it fails, so does the process."""
        self._tasks.append(_vital(work))

    def host(self, host: Host) -> None:
        """Run a core until `main` returns, and checkpoint it then."""
        self._hosts.append((host, _vital(asyncio.to_thread(host.run, self._stop_hosts))))
        self.details["partitions"] = lambda: host.partitions

    def started(self) -> None:
        self._has_started = True
        # What start-up built lasts, and messages die young: the collector has little to find.
        gc.freeze()
        gc.set_threshold(10_000, 4, 50)
        # A thread that serves requests lets go of the interpreter often, and must not wait long behind a busy one.
        sys.setswitchinterval(0.001)
        self.spawn(self._report_status())

    async def close(self) -> None:
        self._stop_hosts.set()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, *(task for _, task in self._hosts), return_exceptions=True)
        await asyncio.gather(self.outbox.close(), asyncio.to_thread(tracer.flush))

    async def _report_status(self) -> None:
        instance = self.config.instance or f"{socket.gethostname()}-{os.getpid()}"
        started_ms, release = now_ms(), version("shoal")
        while True:
            self.last_turn, ready = time.monotonic(), self.ready
            details = msgspec.json.encode({name: read() for name, read in self.details.items()}).decode()
            status = ServiceStatus(self.name, instance, release, started_ms, now_ms(), ready, details)
            self.outbox.send(STATUS, 0, status)
            await asyncio.sleep(STATUS_SECONDS if ready else 0.5)


def serve(name: str, main: Callable[[Service], Awaitable[None]], config: Config) -> NoReturn:
    """Run a service until SIGTERM or SIGINT. Exits with 2 if the operator has something to change."""
    set_up_logging(name, config.telemetry.log_level)
    faulthandler.enable()  # a crash in a native library would otherwise leave no word
    running: list[Service] = []

    def is_alive() -> bool:
        return not any(service.ready and time.monotonic() - service.last_turn > STUCK_SECONDS for service in running)

    def is_ready() -> bool:
        return any(service.ready for service in running)

    async def run(cluster: Cluster) -> None:
        running.append(service := Service(name, config, cluster))
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, service.stopping.set)
        await _vital(main(service))
        _, unfinished = await asyncio.wait([_vital(service.close())], timeout=CLOSE_SECONDS)
        if unfinished:
            logger.warning("stopping without a last checkpoint, as Kafka does not answer; the next owner replays")
        _exit(0)

    try:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # there is nothing to drain before the broker has answered
        tracer.start(name, config.telemetry)
        gauges("shoal_ready", "Whether this replica is ready", "service", lambda: {name: is_ready()})
        if config.health_port:
            serve_health(config.host, config.health_port, is_alive, is_ready)
        uvloop.run(run(Cluster.connect(config.kafka)))
    except Exception as error:
        _crash(error)
    _exit(1)


def _vital(work: Awaitable[None]) -> asyncio.Task[None]:
    async def guarded() -> None:
        try:
            await work
        except Exception as error:
            _crash(error)

    return asyncio.create_task(guarded())


def _crash(error: Exception) -> NoReturn:
    if isinstance(error, ConfigError):
        logger.error("%s", error)
        _exit(2)
    logger.critical("stopping after an unexpected fault", exc_info=error)
    _exit(1)


def _exit(code: int) -> NoReturn:
    """Without waiting for threads, which may be waiting for a broker that is away."""
    sys.stderr.flush()
    os._exit(code)
