"""Users who keep submitting, send again what was not answered, and check all that they are told."""

import asyncio
import json
import time
from collections import Counter, defaultdict
from itertools import accumulate
from random import Random

import aiohttp
from aiohttp import web

from shoal.local.ports import LOOPBACK, free_ports
from tests.chaos.installation import SECRET
from tests.support.receiver import envelope

LIMIT = 3
MOST_UNDER_WAY = 3000
ASKED_AGAIN = 200
SHAPES = {"chain": 72, "fan": 8, "job": 8, "scarce": 3, "sleep": 5, "process": 4}


class Broken(Exception):
    """A guarantee, and how."""


def operations_for(shape, name):
    first = {"name": "first", "type": "warm", "payload": {"name": name, "password": f"{SECRET}-payload"}}
    then = {"payload": {"before": "@<first.out>"}}
    middle = {
        "chain": then | {"type": "warm"},
        "scarce": then | {"type": "scarce"},
        "process": then | {"type": "step"},
        "fan": {"type": "warm", "payload": then["payload"] | {"n": "@<item>"}, "params": {"forEach": [0, 1, 2]}},
        "job": {"type": "awaitJob", "payload": {"jobId": "@<first.out::/given/name>"}},
        "sleep": {"type": "sleep", "payload": {"seconds": 2}},
    }[shape]
    return [first, {"name": "middle"} | middle, {"name": "last", "type": "warm", "payload": {"all": "@<middle.out>"}}]


def check_outputs(shape, name, outputs):
    before, middle = {"before": outputs["first"]}, outputs["middle"]
    assert outputs["first"]["given"] == {"name": name}
    assert outputs["last"]["given"] == {"all": middle}
    if shape == "fan":
        assert [item["given"] for item in middle] == [before | {"n": n} for n in range(3)]
    elif shape == "job":
        assert middle == {"jobId": name, "state": "COMPLETED"}
    elif shape != "sleep":
        assert middle["given"] == before


def outputs_of(progress):
    return {each["operation"]: json.loads(each.get("resultPayload", "null")) for each in progress["operationProgress"]}


class Traffic:
    def __init__(self, installation, seed):
        self._apis, self._oarfish = installation.urls("agenda-api"), installation.urls("oarfish")
        self._headers = {"Authorization": f"Bearer {installation.shoal.token}"}
        self._chance, (self._port,) = Random(seed), free_ports(1)
        self._under_way, self._due, self._called, self._held, self._seen = {}, set(), Counter(), [], {}
        self.submitted = self.operations = 0
        self.slowest = 0.0, ""
        self.broken = defaultdict(list)

    @property
    def webhooks(self):
        return len(self._called), self._called.total() - len(self._called)

    async def __aenter__(self):
        self._receiver = web.ServerRunner(web.Server(self._receive, access_log=None))
        await self._receiver.setup()
        await web.TCPSite(self._receiver, LOOPBACK, self._port, backlog=1024).start()
        self._http = aiohttp.ClientSession(
            headers=self._headers, connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout(40)
        )
        await self._call("PUT", self._apis, "/limit/scarce", json={"maximumRunning": LIMIT})
        self._telling = asyncio.create_task(self._tell_progress())
        return self

    async def __aexit__(self, *_):
        self._telling.cancel()
        await self._http.close()
        await self._receiver.cleanup()

    async def _tell_progress(self):
        while True:
            await asyncio.sleep(15)
            shapes = dict(Counter(name.partition("-")[0] for name in self._under_way))
            print(f"{time.strftime('%T')}  {self.submitted:,} agendas; under way: {shapes}", flush=True)

    async def submit(self, rate, seconds):
        began = time.monotonic()
        while (elapsed := time.monotonic() - began) < seconds:
            while self.submitted < elapsed * rate and len(self._under_way) < MOST_UNDER_WAY:
                self.submitted += 1
                (shape,) = self._chance.choices(list(SHAPES), list(SHAPES.values()))
                name = f"{shape}-{self.submitted}"
                self._under_way[name] = asyncio.create_task(self._watch(name, self._run(shape, name)))
            await asyncio.sleep(0.2)

    async def settle(self, patience_seconds):
        """Wait for as long as anything moves, and then judge."""
        left, moved = None, time.monotonic()
        while (now_left := len(self._under_way) + len(self._due - self._called.keys())) and (
            time.monotonic() < moved + patience_seconds
        ):
            left, moved = now_left, moved if now_left == left else time.monotonic()
            await asyncio.sleep(0.25)
        self.broken["missing webhook"] += self._due - self._called.keys()
        stuck = list(self._under_way)
        for task in list(self._under_way.values()):
            task.cancel()
        self.broken["stuck"] += stuck
        try:
            async with asyncio.timeout(patience_seconds):
                for name in stuck[:3]:
                    print(name, await self._call("GET", self._apis, f"/progress/agenda/{name}"))
                await self._watch("afterwards", self._look_again())
        except TimeoutError:
            self.broken["stuck"].append("the API does not answer")
        edges = sorted(edge for began, ended in self._held for edge in ((began, 1), (ended, -1)))
        if (most := max(accumulate(change for _, change in edges), default=0)) > LIMIT:
            self.broken["over the limit"].append(f"{most} at once")

    async def _watch(self, name, work):
        try:
            await work
        except Broken as broken:
            self.broken[broken.args[0]].append(f"{name}: {broken.args[1]}")
        except Exception as error:
            self.broken["wrong result"].append(f"{name}: {error!r}")
        finally:
            self._under_way.pop(name, None)

    async def _run(self, shape, name):
        chance, began, params = self._chance, time.monotonic(), {"maximumAttempts": 100}
        if chance.random() < 0.25:
            params["callbackUrl"] = self._expect(f"/callback/{name}")
        agenda = {"id": name, "customerId": f"customer{chance.randrange(5)}", "params": params}
        posted = self._call("POST", self._apis, "/agenda", json=agenda | {"operations": operations_for(shape, name)})
        reply, *_ = await asyncio.gather(posted, *([self._end_job(name)] if shape == "job" else []))
        # One id is found in SQL, and the other mostly in memory.
        either_id = name if chance.random() < 0.1 else json.loads(reply)["all"][0]["progressId"]
        while (progress := await self._progress(either_id))["processingState"] != "COMPLETE":
            pass
        self.slowest = max(self.slowest, (time.monotonic() - began, name))
        try:
            assert progress["state"] == "succeeded"
            check_outputs(shape, name, outputs := outputs_of(progress))
        except (AssertionError, LookupError, TypeError):
            raise Broken("wrong result", progress) from None
        self.operations += len(outputs)
        self._seen[name] = hash(repr(outputs))
        if shape == "scarce":
            self._held.append(outputs["middle"]["held"])

    async def _end_job(self, name):
        """The trigger comes before the status or after it, and a later status that says otherwise must not count."""
        subscribe = f"/subscribe/{name}/completed", {"json": {"url": self._expect(f"/trigger/{name}")}}
        notify = "/notify", {"data": envelope(name, "COMPLETED")}
        await asyncio.sleep(self._chance.choice([0, 1]))
        for path, body in [
            *self._chance.sample([subscribe, notify], 2),
            ("/notify", {"data": envelope(name, "ERROR")}),
        ]:
            await self._call("POST", self._oarfish, path, **body)

    async def _progress(self, name):
        return json.loads(await self._call("GET", self._apis, f"/progress/agenda/{name}?wait=20"))["all"][0]

    async def _look_again(self):
        names = self._chance.sample(list(self._seen), min(ASKED_AGAIN, len(self._seen)))
        for name, progress in zip(names, await asyncio.gather(*map(self._progress, names)), strict=True):
            if hash(repr(outputs_of(progress))) != self._seen[name]:
                raise Broken("wrong result", f"{name} changed after its end")
        for api in self._apis:
            count = json.loads(await self._call("GET", [api], "/agenda?byCount=true"))["count"]
            if count != self.submitted:
                raise Broken("lost", f"{api} counts {count} agendas of {self.submitted}")
            if letters := json.loads(await self._call("GET", [api], "/deadletters"))["all"]:
                raise Broken("lost", f"records were parked: {letters}")

    async def _call(self, method, urls, path, **body):
        while True:
            try:
                async with self._http.request(method, self._chance.choice(urls) + path, **body) as reply:
                    text = await reply.text()
            except (aiohttp.ClientError, TimeoutError):
                await asyncio.sleep(self._chance.uniform(0.1, 1))
                continue
            if SECRET in text:
                raise Broken("secret shown", f"{method} {path}")
            if reply.ok:
                return text
            if reply.status not in (429, 503):
                raise Broken("lost" if reply.status == 404 else "bad reply", f"{method} {path}: {reply.status} {text}")
            await asyncio.sleep(float(reply.headers.get("Retry-After", 1)))

    def _expect(self, path):
        self._due.add(path)
        return f"http://{LOOPBACK}:{self._port}{path}"

    async def _receive(self, request):
        event = await request.json()
        if self._chance.random() < 0.05:
            return web.Response(status=500)
        name = event["data"].get("agendaId") or event["data"]["jobId"]
        if event["type"] not in ("agenda.succeeded", "job.completed") or not request.path.endswith(f"/{name}"):
            self.broken["wrong result"].append(f"{request.path} was told {event}")
        self._called[request.path] += 1
        return web.Response()
