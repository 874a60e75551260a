"""Restate as an engine under test, with the settings that were fastest on two cores."""

import contextlib
import os
import socket
import subprocess
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path
from typing import NamedTuple

import aiohttp
import msgspec

from tests.bench.peers import npm_package, python_environment, running
from tests.bench.workloads import check
from tests.support.waiting import eventually_async

# Its own network namespace keeps these ports free.
INGRESS, ADMIN, SERVICES_PORT = "http://127.0.0.1:8080", "http://127.0.0.1:9070", 9080
SETTINGS = {
    "RESTATE_BIND_IP": "127.0.0.1",
    "RESTATE_DEFAULT_NUM_PARTITIONS": "2",
    "RESTATE_DISABLE_TELEMETRY": "true",
    "RESTATE_LOG_FILTER": "error",
    "RESTATE_LOGGING": "error",
}


class Programs(NamedTuple):
    server: Path
    granian: Path


def install_restate() -> Programs:
    modules = npm_package("restate-server", "@restatedev/restate-server@1.8.1")
    scripts = python_environment("restate-sdk", "restate-sdk==1.5.5", "granian==3.0.0", "uvloop")
    return Programs(next(modules.glob("@restatedev/restate-server-*/bin/restate-server")), scripts / "granian")


class RestateEngine:
    def __init__(self, name: str, chain_handler: str, http: aiohttp.ClientSession, pids: dict[str, int]) -> None:
        self.name, self.pids, self._chain_handler, self._http = name, pids, chain_handler, http

    async def chain(self, length: int) -> None:
        check(await self._invoke(self._chain_handler, length), {"n": length})

    async def fan(self, width: int) -> None:
        check(await self._invoke("fan_of_calls", width), [{"n": number + 1} for number in range(width)])

    async def _invoke(self, handler: str, size: int) -> object:
        async with self._http.post(f"{INGRESS}/Workflows/{handler}", json=size) as reply:
            return msgspec.json.decode(await reply.read())


@contextlib.asynccontextmanager
async def running_restate(programs: Programs) -> AsyncIterator[tuple[RestateEngine, RestateEngine]]:
    """Gives it twice: with calls to a worker service, which is what Shoal does, and with steps inside the workflow."""
    if len(socket.if_nameindex()) > 1:
        raise RuntimeError("Restate tries to reach its makers when it starts; call keep_to_loopback() first")
    serve = ["--interface", "asgi", "--http", "2", "--loop", "uvloop", "--port", str(SERVICES_PORT)]
    quiet = {"env": os.environ | SETTINGS, "stderr": subprocess.DEVNULL}
    with (
        tempfile.TemporaryDirectory(prefix="restate-") as folder,
        running(programs.granian, *serve, "restate_services:app", cwd=Path(__file__).parent, **quiet) as services,
        running(programs.server, cwd=folder, **quiet) as server,
    ):
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:

            async def is_deployed() -> bool:
                deployment = {"uri": f"http://127.0.0.1:{SERVICES_PORT}"}
                with contextlib.suppress(aiohttp.ClientError):
                    async with http.post(f"{ADMIN}/deployments", json=deployment) as reply:
                        if reply.ok:
                            async with http.post(f"{INGRESS}/Adder/add_one", json={"n": 0}) as first:
                                return first.ok
                return False

            await eventually_async(is_deployed, every=0.25)
            pids = {"server": server.pid, "worker": services.pid, "client": os.getpid()}
            yield (
                RestateEngine("Restate, worker calls", "chain_of_calls", http, pids),
                RestateEngine("Restate, inline steps", "chain_of_steps", http, pids),
            )
