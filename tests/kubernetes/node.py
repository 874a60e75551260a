"""A stand-in for a scheduler and a kubelet: `python -m tests.kubernetes.node FOLDER PORT`.

It binds pods to itself, runs their containers, serves their logs to the API server, and reports their status.
"""

import asyncio
import json
import re
import resource
import shutil
import signal
import ssl
import sys
import traceback
from base64 import b64decode
from contextlib import suppress
from pathlib import Path

import aiohttp
from aiohttp import web

from tests.kubernetes.containers import IMAGES, Container, expand
from tests.kubernetes.kube import Kube

NAME = "stand-in"
LABELS = {"kubernetes.io/os": "linux"}


class Node:
    def __init__(self, folder, session, server):
        self.folder, self.session, self.server = folder, session, server
        self.pods, self.tasks = {}, set()

    async def call(self, method, path, body=None, **query):
        """The reply, or None if there is no such thing (any more)."""
        headers = {"Content-Type": "application/strategic-merge-patch+json"} if method == "PATCH" else {}
        async with self.session.request(method, f"/api/v1/{path}", json=body, params=query, headers=headers) as reply:
            if reply.status in (404, 409):
                return None
            assert reply.ok, await reply.text()
            return await reply.json()

    def spawn(self, work):
        def ended(task):
            self.tasks.remove(task)
            if not task.cancelled() and task.exception():
                traceback.print_exception(task.exception())

        self.tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(ended)
        return task

    async def run(self, port):
        status = {
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": port}},
            "conditions": [{"type": "Ready", "status": "True"}],
        }
        await self.call("POST", "nodes", {"metadata": {"name": NAME, "labels": LABELS}, "status": status})
        while True:  # the API server drops a watch that falls behind
            listed = await self.call("GET", "pods")
            for uid in self.pods.keys() - {pod["metadata"]["uid"] for pod in listed["items"]}:
                self.pods.pop(uid).vanish()
            for pod in listed["items"]:
                self.see("MODIFIED", pod)
            query = {"watch": "true", "resourceVersion": listed["metadata"]["resourceVersion"]}
            async with self.session.get("/api/v1/pods", params=query) as watch:
                async for line in watch.content:
                    if (event := json.loads(line))["type"] != "ERROR":
                        self.see(event["type"], event["object"])

    def see(self, kind, pod):
        uid, spec = pod["metadata"]["uid"], pod["spec"]
        is_ours = spec.get("nodeName") == NAME or (
            not spec.get("nodeName") and spec["schedulerName"] == "default-scheduler"
        )
        if kind == "DELETED":
            if uid in self.pods:
                self.pods.pop(uid).vanish()
        elif is_ours:
            if uid not in self.pods:
                self.pods[uid] = Pod(self, pod)
            if "deletionTimestamp" in pod["metadata"]:
                self.pods[uid].terminate(pod["metadata"]["deletionGracePeriodSeconds"])

    async def serve_log(self, request):
        path = "namespaces/{namespace}/pods/{pod}".format(**request.match_info)
        pod = next((pod for pod in self.pods.values() if pod.path == path), None)
        container = pod and next(each for each in pod.first + pod.main if each.name == request.match_info["container"])
        if not container or "waiting" in container.state:
            raise web.HTTPBadRequest(text="the container has not started")
        since = request.query.get("sinceTime", "").removesuffix("Z").encode()
        response, sent = web.StreamResponse(), 0
        with suppress(ConnectionError):
            await response.prepare(request)
            while True:
                container.grew.clear()
                is_last = "follow" not in request.query or "terminated" in container.state
                lines, sent = container.lines[sent:], len(container.lines)
                for stamp, line in lines:
                    if stamp >= since:
                        await response.write((stamp + b" " if "timestamps" in request.query else b"") + line + b"\n")
                if is_last:
                    break
                if sent == len(container.lines) and "terminated" not in container.state:
                    await container.grew.wait()
        return response


class Pod:
    def __init__(self, node, pod):
        self.node, self.metadata, self.spec = node, pod["metadata"], pod["spec"]
        self.scope = f"namespaces/{self.metadata['namespace']}"
        self.path, self.folder = (
            f"{self.scope}/pods/{self.metadata['name']}",
            node.folder / "pods" / self.metadata["uid"],
        )
        self.first = [Container(spec) for spec in self.spec.get("initContainers", [])]
        self.main = [Container(spec) for spec in self.spec["containers"]]
        self.is_terminating, self.is_stale, self.reporting = False, False, None
        self.starting, self.running = node.spawn(self.start()), []

    async def start(self):
        if not self.spec.get("nodeName") and not await self.schedule():
            return
        volumes = {volume["name"]: await self.volume(volume) for volume in self.spec.get("volumes", [])}
        for container in self.first + self.main:
            await self.pull(container)
            variables, mounts = await self.variables(container.spec), []
            for mount in container.spec.get("volumeMounts", []):
                (source := volumes[mount["name"]] / mount.get("subPath", "")).mkdir(parents=True, exist_ok=True)
                mounts.append((source, mount["mountPath"], mount.get("readOnly", False)))
            user = self.spec["securityContext"].get("runAsUser", 0)
            self.running.append(self.node.spawn(container.run(variables, mounts, user, self.changed)))
            if container in self.first:
                await asyncio.shield(self.running[-1])
                if container.exit_code:
                    return

    async def schedule(self):
        if self.spec.get("nodeSelector", {}).items() <= LABELS.items():
            binding = {"metadata": {"name": self.metadata["name"]}, "target": {"kind": "Node", "name": NAME}}
            return await self.node.call("POST", f"{self.path}/binding", binding)
        message = "0/1 nodes are available: 1 node(s) didn't match Pod's node affinity/selector."
        condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message}
        await self.node.call("PATCH", f"{self.path}/status", {"status": {"conditions": [condition]}})
        return None

    async def pull(self, container):
        image = container.spec["image"]
        while image not in IMAGES:
            states = [("ErrImagePull", f'failed to pull image "{image}": not found'), ("ImagePullBackOff", "Back-off")]
            if not re.fullmatch(r"[a-z0-9./_-]+(:[\w.-]+)?", image):
                states = [("InvalidImageName", f'couldn\'t parse image name "{image}"')]
            for reason, message in states:
                container.state = {"waiting": {"reason": reason, "message": message}}
                self.changed()
                await asyncio.sleep(1)

    async def files(self, kind, name, items=None):
        """A Secret's or a ConfigMap's data, once it exists."""
        while not (found := await self.node.call("GET", f"{self.scope}/{kind}/{name}")):
            await asyncio.sleep(0.05)
        data = {key: b64decode(text) if kind == "secrets" else text.encode() for key, text in found["data"].items()}
        return {item["path"]: data[item["key"]] for item in items} if items else data

    async def volume(self, volume):
        if claim := volume.get("persistentVolumeClaim"):
            return self.node.folder / "volumes" / self.metadata["namespace"] / claim["claimName"]
        (folder := self.folder / volume["name"]).mkdir(parents=True)
        for source in volume.get("projected", {}).get("sources", [volume]):
            for name, content in (await self.projection(source)).items():
                (folder / name).write_bytes(content)
        return folder

    async def projection(self, source):
        match source:
            case {"secret": secret}:
                return await self.files("secrets", secret.get("secretName") or secret["name"], secret.get("items"))
            case {"configMap": config_map}:
                return await self.files("configmaps", config_map["name"], config_map.get("items"))
            case {"downwardAPI": {"items": items}}:
                return {item["path"]: self.field(item).encode() for item in items}
            case {"serviceAccountToken": {"path": path}}:
                account = f"{self.scope}/serviceaccounts/{self.spec['serviceAccountName']}"
                return {
                    path: (await self.node.call("POST", f"{account}/token", {"spec": {}}))["status"]["token"].encode()
                }
            case {"emptyDir": _}:
                return {}
        raise NotImplementedError(source)

    def field(self, source):
        return self.metadata[source["fieldRef"]["fieldPath"].removeprefix("metadata.")]

    async def variables(self, spec):
        server = self.node.server
        variables = {"KUBERNETES_SERVICE_HOST": server.host, "KUBERNETES_SERVICE_PORT": str(server.port)}
        for variable in spec.get("env", []):
            match variable.get("valueFrom"):
                case {"secretKeyRef": {"name": name, "key": key}}:
                    variables[variable["name"]] = (await self.files("secrets", name))[key].decode()
                case None:
                    variables[variable["name"]] = expand(variable.get("value", ""), variables)
                case source:
                    variables[variable["name"]] = self.field(source)
        return variables

    def changed(self):
        self.is_stale = True
        if not self.reporting or self.reporting.done():
            self.reporting = self.node.spawn(self.report())

    async def report(self):
        while self.is_stale:
            self.is_stale = False
            codes = [container.exit_code for container in self.main]
            if any(container.exit_code for container in self.first) or (None not in codes and any(codes)):
                phase = "Failed"
            elif any("waiting" in container.state for container in self.main):
                phase = "Pending"
            else:
                phase = "Running" if None in codes else "Succeeded"
            status = {"phase": phase, "startTime": self.metadata["creationTimestamp"]}
            status |= {"initContainerStatuses": [each.status for each in self.first]}
            status |= {"containerStatuses": [each.status for each in self.main]}
            await self.node.call("PATCH", f"{self.path}/status", {"status": status})

    def terminate(self, grace_seconds):
        if not self.is_terminating:
            self.is_terminating = True
            self.node.spawn(self.stop(grace_seconds))

    async def stop(self, grace_seconds):
        self.starting.cancel()
        for number in (signal.SIGTERM, signal.SIGKILL):
            self.signal(number)
            if self.running:
                await asyncio.wait(self.running, timeout=grace_seconds if number == signal.SIGTERM else None)
        if grace_seconds:
            await (self.reporting or asyncio.sleep(0))
            await self.node.call("DELETE", self.path, gracePeriodSeconds=0)

    def vanish(self):
        self.starting.cancel()
        self.signal(signal.SIGKILL)
        shutil.rmtree(self.folder, ignore_errors=True)

    def signal(self, number):
        for container in self.first + self.main:
            container.signal(number)


async def main(folder, port):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    kube, timeout = Kube(folder / "admin.json"), aiohttp.ClientTimeout()
    connector = aiohttp.TCPConnector(ssl=kube.tls, limit=32)
    async with aiohttp.ClientSession(
        kube.url, headers=kube.headers, connector=connector, timeout=timeout, read_bufsize=1 << 22
    ) as session:
        node, application = Node(folder, session, kube.http.base_url), web.Application()
        application.router.add_get("/containerLogs/{namespace}/{pod}/{container}", node.serve_log)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(folder / "apiserver.crt", folder / "apiserver.key")
        await (runner := web.AppRunner(application, access_log=None)).setup()
        await web.TCPSite(runner, "127.0.0.1", port, ssl_context=tls).start()
        await node.run(port)


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1]), int(sys.argv[2])))
