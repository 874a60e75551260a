"""Shoal as an engine under test: a real `shoal up` with its defaults, driven through the REST API."""

import contextlib
import os
from collections.abc import AsyncIterator
from functools import cache

import aiohttp
import msgspec

from tests.bench.workloads import WrongResult, check
from tests.support.system import System, Up
from tests.support.workers import running_worker

CUSTOMER = "bench"
WAIT_SECONDS = 60


class Operation(msgspec.Struct, rename="camel", gc=False):
    operation: str
    result_payload: str | None = None


class Progress(msgspec.Struct, rename="camel"):
    id: str
    state: str
    reason: str = ""
    operation_progress: list[Operation] = []

    @property
    def outputs(self) -> dict[str, str | None]:
        return {each.operation: each.result_payload for each in self.operation_progress}


class Reply(msgspec.Struct):
    progress: Progress | None = None
    all: list[msgspec.Raw] = []


_decode_reply = msgspec.json.Decoder(Reply).decode


class ShoalEngine:
    name = "Shoal"

    def __init__(self, http: aiohttp.ClientSession, system: System, pids: dict[str, int]) -> None:
        self.http, self.system, self.pids = http, system, pids

    async def chain(self, length: int) -> None:
        outputs = await self.outputs(chain_agenda(length))
        check(outputs, counting_outputs(length))

    async def fan(self, width: int) -> None:
        outputs = await self.outputs(fan_agenda(width))
        check(outputs, counting_outputs(width))

    async def for_each(self, width: int) -> None:
        check_for_each(await self.outputs(for_each_agenda(width)), width)

    async def outputs(self, agenda: bytes) -> dict[str, str | None]:
        """Run an agenda to its end. Gives each operation's output as JSON text, by name."""
        return (await self.run(agenda)).outputs

    async def outputs_from(self, reply: bytes) -> dict[str, str | None]:
        return (await self._succeeded(reply)).outputs

    async def run(self, agenda: bytes) -> Progress:
        return await self._succeeded(await self.call("POST", f"/agenda?wait={WAIT_SECONDS}", agenda))

    async def catch_up(self) -> None:
        """A list waits for the read model, so the writes that it has put off are paid for by the run that made them."""
        reply = await self.call("GET", "/progress/agenda?limit=1")
        check(msgspec.json.decode(reply).get("stale"), None)

    async def _succeeded(self, reply: bytes) -> Progress:
        progress = _decode_reply(reply).progress
        while progress.state not in ("succeeded", "failed", "cancelled"):
            reply = await self.call("GET", f"/progress/agenda/{progress.id}?wait={WAIT_SECONDS}")
            progress = msgspec.json.decode(_decode_reply(reply).all[0], type=Progress)
        check((progress.state, progress.reason), ("succeeded", ""))
        return progress

    async def call(self, method: str, path: str, body: object = None) -> bytes:
        data = body if body is None or type(body) is bytes else msgspec.json.encode(body)
        async with self.http.request(method, path, data=data) as reply:
            if not reply.ok:
                raise WrongResult(f"{method} {path} gave {reply.status}: {(await reply.text())[:500]}")
            return await reply.read()


@contextlib.asynccontextmanager
async def running_shoal(worker: str | None = None, config: object = "") -> AsyncIterator[ShoalEngine]:
    """`worker` is a target for `shoal worker`."""
    with contextlib.ExitStack() as stack:
        system = stack.enter_context(Up(config=config))
        pids = system.connection["pids"] | {"client": os.getpid(), "supervisor": system.supervisor.pid}
        if worker:
            pids["worker"] = stack.enter_context(running_worker(system, worker)).pid
        async with driving(system, system.connection["api"], pids) as shoal:
            yield shoal


@contextlib.asynccontextmanager
async def driving(system: System, url: str, pids: dict[str, int]) -> AsyncIterator[ShoalEngine]:
    """Through one replica of the API."""
    headers = {"Authorization": f"Bearer {system.token}", "Content-Type": "application/json"}
    async with aiohttp.ClientSession(url, headers=headers, connector=aiohttp.TCPConnector(limit=0)) as http:
        yield ShoalEngine(http, system, pids)


@cache
def chain_agenda(length: int) -> bytes:
    payloads = [{"n": 0}, *({"n": f"@<op{number}.out::/n>"} for number in range(length - 1))]
    return _agenda(payloads)


@cache
def fan_agenda(width: int) -> bytes:
    return _agenda([{"n": number} for number in range(width)])


@cache
def for_each_agenda(width: int) -> bytes:
    each = {"name": "each", "type": "inc", "params": {"forEach": list(range(width))}, "payload": {"n": "@<item>"}}
    return msgspec.json.encode({"customerId": CUSTOMER, "operations": [each]})


def check_for_each(outputs: dict[str, str | None], width: int) -> None:
    check(msgspec.json.decode(outputs["each"]), [{"n": number + 1} for number in range(width)])


def _agenda(payloads: list[dict[str, object]]) -> bytes:
    operations = [{"name": f"op{number}", "type": "inc", "payload": each} for number, each in enumerate(payloads)]
    return msgspec.json.encode({"customerId": CUSTOMER, "operations": operations})


@cache
def counting_outputs(size: int) -> dict[str, str]:
    """Those of a chain, and those of a fan, whose operations are given 0, 1, 2 and so on."""
    return {f"op{number}": f'{{"n":{number + 1}}}' for number in range(size)}
