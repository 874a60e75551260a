"""Pods through Shoal beside a bare client on the same API server; the gap between two pods; memory for 5,000."""

import asyncio
import json
import time
from collections import defaultdict
from contextlib import asynccontextmanager

import aiohttp
import msgspec

from shoal.config.launcher import HandlerConfig, KubernetesConfig
from shoal.messages.runners import Task
from shoal_pod_launcher.pods.manifests import Blueprint, Launch
from shoal_pod_launcher.pods.model import Pod
from shoal_pod_launcher.pods.payloads import secret_json
from shoal_pod_launcher.pods.sizes import Carry
from tests.bench.figures import percentile, report, sized
from tests.bench.usage import Usage
from tests.kubernetes.containers import IDLE, INSTANT
from tests.kubernetes.control_plane import own_cluster
from tests.kubernetes.installation import Namespace, shoal_in
from tests.kubernetes.node import NAME
from tests.kubernetes.relay import Relay
from tests.support.kafka import any_kafka
from tests.support.submitted import submit
from tests.support.waiting import eventually

PODS, CHAIN, WATCHED, AT_ONCE = sized(500, 20), sized(40, 3), sized(5000, 50), 32
ROUNDS = sized(3, 1)
ON_THE_NODE = {"spec": {"nodeName": NAME}}
CONFIG = {
    "launcher": {"kubernetes": {"maximum_pods": WATCHED, "pod": ON_THE_NODE}},
    "handlers": {"instant": {"image": INSTANT}, "idle": {"image": IDLE}},
}
BARE_SPEC = ON_THE_NODE["spec"] | {
    "restartPolicy": "Never",
    "automountServiceAccountToken": False,
    "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
    "containers": [
        {
            "name": "handler",
            "image": INSTANT,
            "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        }
    ],
}


def main():
    with any_kafka() as kafka, own_cluster() as kube:
        with Namespace(kube) as namespace, Relay(kube) as relay, shoal_in(namespace, kafka, CONFIG, relay) as shoal:
            through_shoal(shoal, namespace, count := PODS // 5)
            report("the launcher's API calls for each pod", len(relay.calls) / count, at_most=5)
        namespace = Namespace(kube).set_up()  # its thousands of pods go with the cluster
        with shoal_in(namespace, kafka, CONFIG) as shoal:
            compare_rates(shoal, namespace)
            gaps = asyncio.run(gaps_in_a_chain(shoal, namespace))
            report("from a pod's end to the next one's creation, median", percentile(gaps, 50), "ms", at_most=100)
            report("the same, 95th percentile", percentile(gaps, 95), "ms")
            report(f"the launcher's memory with {WATCHED:,} pods running", memory_watching(shoal), "MB", at_most=300)


def compare_rates(shoal, namespace):
    pids = {process.log.stem: process.pid for process in namespace.kube.processes}
    through_shoal(shoal, namespace, PODS)  # to warm up
    smallest, same, ours = [], [], []
    for round_ in range(ROUNDS):
        smallest.append(through_bare_client(namespace, [smallest_pod(f"least-{round_}-{n}") for n in range(PODS)]))
        same.append(through_bare_client(namespace, [our_pod(f"same-{round_}-{n}") for n in range(PODS)]))
        with Usage(pids | {"launcher": shoal.replica("pod-launcher").pid}) as usage:
            ours.append(through_shoal(shoal, namespace, PODS))
    same_rate = report("a bare client: create the same pods, await their end, delete", same, "pods/s")
    smallest_rate = report("the same with the smallest pod, which has no payload", smallest, "pods/s")
    rate = report("Shoal: from submission to recorded result", ours, "pods/s")
    usage.report(PODS, "pod")
    report("Shoal's share of the bare rate, on the same pods", 100 * rate / same_rate, "%", at_least=50)
    report("its share of the rate on the smallest pod", 100 * rate / smallest_rate, "%")


def smallest_pod(name):
    return Launch(json.dumps({"metadata": {"name": name}, "spec": BARE_SPEC}).encode(), {})


def our_pod(name):
    """As the launcher makes it, with its payload's Secret. It is another installation's, so no launcher removes it."""
    handler = HandlerConfig(image=INSTANT)
    task = Task(name, 0, "instant", "{}", "acme", name, name, "only", 0, 1, name)
    blueprint = Blueprint("instant", handler, KubernetesConfig(pod=ON_THE_NODE), "bare")
    return blueprint.launch(task, task.payload_json, handler.resources, Carry(), "bare")


def through_shoal(shoal, namespace, count):
    began = time.perf_counter()
    agenda = submit(shoal, "instant", count=count)
    outputs = agenda.outputs()
    seconds = time.perf_counter() - began
    assert outputs == [{"done": True}] * count
    wait_until_empty(namespace)
    return count / seconds


def wait_until_empty(namespace):
    eventually(lambda: not namespace.pods() and not namespace.call("GET", "secrets", limit=1)["items"], every=0.5)


@asynccontextmanager
async def watching(namespace, see):
    """Gives a session, while `see` gets each event on the namespace's pods."""
    kube = namespace.kube
    connector, path = aiohttp.TCPConnector(ssl=kube.tls), f"{namespace.path}/pods"
    query = {"watch": "true", "resourceVersion": namespace.call("GET", "pods")["metadata"]["resourceVersion"]}

    async def read(watch):
        async for line in watch.content:
            event = json.loads(line)
            see(event["type"], event["object"])

    async with (
        aiohttp.ClientSession(kube.url, headers=kube.headers, connector=connector, raise_for_status=True) as session,
        session.get(path, params=query) as watch,
        asyncio.TaskGroup() as group,
    ):
        reader = group.create_task(read(watch))
        yield session
        reader.cancel()


def through_bare_client(namespace, launches):
    """It reads no log, and so gets no result."""
    rate = asyncio.run(bare_rate(namespace, launches))
    wait_until_empty(namespace)
    return rate


async def bare_rate(namespace, launches):
    ended, slots = defaultdict(asyncio.Event), asyncio.Semaphore(AT_ONCE)

    def see(_, pod):
        if pod["status"]["phase"] == "Succeeded":
            ended[pod["metadata"]["name"]].set()

    async def call(method, path, body=None):
        headers = {"Content-Type": "application/json"}
        async with session.request(method, f"{namespace.path}/{path}", data=body, headers=headers) as reply:
            return await reply.read()

    async def one(launch):
        async with slots:
            pod = msgspec.json.decode(await call("POST", "pods", launch.pod_json), type=Pod)
            for name, data in launch.secrets.items():
                await call("POST", "secrets", secret_json(name, data, pod))
        await ended[pod.metadata.name].wait()
        async with slots:
            await call("DELETE", f"pods/{pod.metadata.name}")

    async with watching(namespace, see) as session:
        began = time.perf_counter()
        await asyncio.gather(*map(one, launches))
        return len(launches) / (time.perf_counter() - began)


async def gaps_in_a_chain(shoal, namespace):
    """As another watcher sees them."""
    created, ended = {}, {}

    def see(kind, pod):
        number = int(pod["metadata"]["annotations"]["shoal/operation"])
        (ended if pod["status"]["phase"] == "Succeeded" else created).setdefault(number, time.perf_counter())

    operations = [
        {"name": str(n), "type": "instant", "payload": {"after": f"@<{n - 1}.out>"} if n else {}}
        for n in range(CHAIN + 1)
    ]
    async with watching(namespace, see):
        progress = await asyncio.to_thread(shoal.run, {"customerId": "acme", "operations": operations})
    assert progress["processingStateMessage"] == "succeeded"
    return [1000 * (created[number + 1] - ended[number]) for number in range(CHAIN)]


def memory_watching(shoal):
    agenda = submit(shoal, "idle", count=WATCHED)

    def all_run():
        return sum(each["processingState"] == "EXECUTING" for each in agenda.progress()["operationProgress"]) == WATCHED

    with Usage({"launcher": shoal.replica("pod-launcher").pid}) as usage:
        eventually(all_run, 900, 2)
    shoal.kill("pod-launcher")
    return usage.peak_megabytes["launcher"]
