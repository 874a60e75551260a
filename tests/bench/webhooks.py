"""Notification to webhook: rate beside the bare HTTP client, and latency beside a receiver that never answers."""

import asyncio
import gc
import itertools
import json
import time
from collections import Counter
from contextlib import asynccontextmanager
from functools import partial

import aiohttp
from aiohttp import web
from standardwebhooks import Webhook

from shoal.kafka.host import CHECKPOINT_MS
from shoal.local.ports import free_ports
from shoal.messages.oarfish import Subscribe
from shoal.messages.topics import OARFISH_COMMANDS
from tests.bench import lean_http
from tests.bench.figures import WARM_UP_SECONDS, percentile, report, sized
from tests.bench.usage import Usage
from tests.support.kafka import write_messages
from tests.support.receiver import envelope
from tests.support.system import Up

CONFIG = '[webhooks]\nallow = ["127.0.0.1/32"]'
SENDERS = 64
DETAILS = {"pipelineId": "1-pipeline", "input": {"key": "clip.mov"}, "outputs": [{"id": "1", "key": "clip.mp4"}]}


class Rig:
    """The notifier and the receiver share this process, as the bare client and its server do."""

    def __init__(self, shoal, session):
        self.shoal, self.session = shoal, session
        self.ports = free_ports(2)
        self.url, self.lean_url = (f"http://127.0.0.1:{port}/done" for port in self.ports)
        self.notify_url, self.batches = f"{shoal.connection['oarfish']}/notify", itertools.count()
        self.secret = shoal.oarfish.get("/secret").json()["secrets"][0]
        self.settle_seconds = 0
        """For the checkpoint of the triggers, and of whatever came before, to pass before the timing begins."""
        self.expect(0)

    def expect(self, count):
        self.calls, self.expected, self.all_came = [], count, asyncio.Event()

    def take(self, body, headers):
        self.calls.append((body, headers, time.perf_counter()))
        if len(self.calls) == self.expected:
            self.all_came.set()

    async def receive(self, request):
        self.take(await request.read(), request.headers)
        return web.Response()

    async def subscribed(self, count, url=None):
        """New jobs with a trigger each. They go straight to the topic, since subscribing is not what is timed."""
        batch = next(self.batches)
        jobs = [f"{number * 2654435761 % 2**32:08x}-{batch}" for number in range(count)]

        def store():
            for start in range(0, count, 10_000):
                commands = [Subscribe(job, "COMPLETED", "", url or self.url) for job in jobs[start : start + 10_000]]
                write_messages(self.shoal.cluster, OARFISH_COMMANDS, *commands)
                assert self.shoal.oarfish.get("/status/none").status_code == 404  # answered after them

        await asyncio.to_thread(store)
        await asyncio.sleep(self.settle_seconds)
        return jobs

    async def post(self, url, body):
        async with self.session.post(url, data=body) as reply:
            assert reply.status == 200, await reply.text()
            await reply.read()

    async def post_all(self, url, bodies):
        async def send(remaining):
            for body in remaining:
                await self.post(url, body)

        await asyncio.gather(*map(send, [iter(bodies)] * SENDERS))

    async def post_all_leanly(self, url, bodies):
        assert await lean_http.post_all(url, self.session.headers, bodies, SENDERS) == [200] * len(bodies)

    async def flood(self, url, jobs, expected, is_lean=False):
        """Gives the seconds until the receiver has had all that it should."""
        bodies = [body_for(job) for job in jobs]
        self.expect(expected)
        started = time.perf_counter()
        await (self.post_all_leanly if is_lean else self.post_all)(url, bodies)
        if expected:
            await asyncio.wait_for(self.all_came.wait(), 120)
        return time.perf_counter() - started

    async def bare_rate(self, count):
        return count / await self.flood(self.url, map(str, range(count)), count)

    async def rate(self, count, is_lean=False):
        """Webhooks a second, and what the system spent on them."""
        jobs = await self.subscribed(count, self.lean_url if is_lean else self.url)
        with Usage(self.shoal.connection["pids"]) as usage:
            seconds = await self.flood(self.notify_url, jobs, count, is_lean)
        self.checked_arrivals(jobs)
        return count / seconds, usage

    async def latencies_ms(self, count, per_second=200):
        """From when each notification was due, so that a stall cannot hide by slowing the sender."""
        jobs = await self.subscribed(count)
        self.expect(count)
        gc.collect()  # or this process's own pause would be timed
        start = time.perf_counter()
        due = {job: start + number / per_second for number, job in enumerate(jobs)}
        async with asyncio.TaskGroup() as group:
            for job in jobs:
                await asyncio.sleep(due[job] - time.perf_counter())
                group.create_task(self.post(self.notify_url, body_for(job)))
        await asyncio.wait_for(self.all_came.wait(), 120)
        return [(arrived - due[job]) * 1000 for job, arrived in self.checked_arrivals(jobs)]

    async def p99s_ms(self, count):
        """Several rounds, since one slow fsync decides a round."""
        return [percentile(await self.latencies_ms(count), 99) for _ in range(sized(3, 1))]

    def checked_arrivals(self, jobs):
        verify = Webhook(self.secret).verify
        arrivals = [(verify(body, dict(headers))["data"]["jobId"], at) for body, headers, at in self.calls]
        assert Counter(job for job, _ in arrivals) == Counter(jobs), "each job must be called for exactly once"
        return arrivals


def body_for(job):
    return envelope(job, "COMPLETED", **DETAILS).encode()


@asynccontextmanager
async def running_rig():
    with Up(config=CONFIG) as shoal:
        headers = {"Authorization": f"Bearer {shoal.token}", "Content-Type": "text/plain"}
        async with aiohttp.ClientSession(headers=headers) as session:
            rig, app = Rig(shoal, session), web.Application()
            app.router.add_post("/done", rig.receive)
            await (server := web.AppRunner(app, access_log=None)).setup()
            await web.TCPSite(server, "127.0.0.1", rig.ports[0]).start()
            receiver = partial(lean_http.Receiver, rig.take)
            lean_server = await asyncio.get_running_loop().create_server(receiver, "127.0.0.1", rig.ports[1])
            yield rig
            lean_server.close()
            await server.cleanup()


async def main():
    count, paced, stuck = sized(20_000, 300), sized(1600, 50), sized(10_000, 100)
    async with running_rig() as rig:
        warm = time.monotonic() + WARM_UP_SECONDS
        while time.monotonic() < warm:
            await rig.rate(count // 2)
        rig.settle_seconds = sized(1.5 * CHECKPOINT_MS / 1000, 0)
        rounds = [(await rig.bare_rate(count), *await rig.rate(count)) for _ in range(sized(3, 1))]
        report("the bare aiohttp client", [bare for bare, _, _ in rounds], "/s")
        report("notification to webhook", [ours for _, ours, _ in rounds], "/s", at_least=3000)
        shares = [100 * ours / bare for bare, ours, _ in rounds]
        report("share of the bare client: the floor", shares, "%", at_least=25)
        report("share of the bare client: the goal", shares, "%", at_least=40)
        rounds[-1][2].report(count, "notification")

        lean = [await rig.rate(count, is_lean=True) for _ in range(sized(5, 1))]
        report("the rate between a lean sender and receiver", [rate for rate, _ in lean], "/s", at_least=3000)
        lean[-1][1].report(count, "notification")

        report("p99 at 200 a second", await rig.p99s_ms(paced), "ms", at_most=50)

        held = []
        dead = await asyncio.start_server(lambda _, writer: held.append(writer), "127.0.0.1")
        jobs = await rig.subscribed(stuck, f"http://127.0.0.1:{dead.sockets[0].getsockname()[1]}/")
        await rig.flood(rig.notify_url, jobs, 0)
        p99s = await rig.p99s_ms(paced)
        pending = {json.loads(trigger)["job"] for trigger in rig.shoal.oarfish.get("/triggers").json()}
        assert held and pending >= set(jobs)
        report(f"the same, with {stuck:,} pending on a dead receiver", p99s, "ms", at_most=50)
        for each in (dead, *held):
            each.close()
