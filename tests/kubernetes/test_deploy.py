"""What is in deploy/, as far as it can be run without a container engine."""

import json
import os
import re
import shlex
import shutil
import ssl
import subprocess
import sys
import tomllib
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import quote_plus

import httpx
import msgspec
import pytest

from shoal.authoring.pop_registry import convert_registry
from shoal.config import load_config
from shoal.config.launcher import HandlerConfig, KubernetesConfig
from shoal.local.ports import free_ports
from shoal.local.services import SERVICES
from shoal_pod_launcher.pods.manifests import Blueprint
from shoal_pod_launcher.pods.sizes import Carry
from tests.kubernetes.installation import Namespace, claim, render_chart
from tests.kubernetes.tools import command
from tests.support.kafka import delete_topics, new_prefix
from tests.support.processes import Process
from tests.support.tools import ROOT
from tests.support.waiting import eventually
from tests.unit.launcher.tasks import task

DOCKERFILE = (ROOT / "deploy/Dockerfile").read_text()
STAGES = {found[1]: found[2] for found in re.finditer(r"^FROM \S+ AS (\S+)\n((?:(?!FROM).*\n)*)", DOCKERFILE, re.M)}
EVERY_OPTION = {
    "image": {"repository": "registry.example/shoal", "tag": 7, "pullSecrets": [{"name": "registry"}]},
    "kafka": {"client": {"security.protocol": "SASL_SSL"}, "filesSecret": "kafka-tls"},
    "settings": {
        "handlers": {"encode": {"image": "encode:3", "resources": {"cpu": 4}}},
        "limits": {"payload_bytes": 8 << 20},
    },
    "pods": {"popHandlers": True},
    "workspaces": {"volume": claim("workspaces")},
    "namedSecrets": {"http://customers.example/1 2": "first", "acme": "second"},
    "services": {
        "oarfish": {"nodeSelector": {"a": "b"}, "env": [{"name": "A", "value": "b"}], "podAnnotations": {"a": "b"}}
    },
}


@pytest.fixture
def namespace(kube):
    with Namespace(kube) as made:
        yield made


@pytest.mark.parametrize("values", [{}, EVERY_OPTION], ids=["defaults", "every option"])
def test_the_api_server_accepts_the_chart_and_its_pods_are_restricted(kube, namespace, values):
    manifests = render_chart(namespace.name, values)
    for manifest in manifests:
        kube.create(manifest, **({} if manifest["kind"] in ("ServiceAccount", "Role") else {"dryRun": "All"}))
    deployments = [manifest for manifest in manifests if manifest["kind"] == "Deployment"]
    for deployment in deployments:
        spec = deployment["spec"]["template"]["spec"]
        kube.create(
            {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": spec}, namespace.name, dryRun="All"
        )

    assert {each["metadata"]["name"] for each in deployments} == {f"shoal-{service}" for service in SERVICES}
    config = load_config(environment=next(each for each in manifests if each["kind"] == "ConfigMap")["data"])
    assert (config.kafka.partitions, config.launcher.kubernetes.namespace) == (8, namespace.name)


def test_the_chart_mounts_named_secrets_where_the_store_looks():
    deployments = [each for each in render_chart("n", EVERY_OPTION) if each["kind"] == "Deployment"]
    containers = [each["spec"]["template"]["spec"]["containers"][0] for each in deployments]
    folder = f"/etc/shoal/secrets/{quote_plus('http://customers.example/1 2')}"

    assert {
        each["name"] for each in containers if folder in [mount["mountPath"] for mount in each["volumeMounts"]]
    } == {"pod-launcher", "hatchery"}


def test_the_launchers_account_can_do_no_more_than_it_needs(kube, namespace):
    headers = {"Authorization": f"Bearer {namespace.launcher_token()}"}
    with httpx.Client(
        base_url=kube.url, headers=headers, verify=ssl.create_default_context(cafile=kube.ca_file), trust_env=False
    ) as launcher:
        eventually(lambda: launcher.get(f"{namespace.path}/pods").is_success)
        for path in (
            f"{namespace.path}/secrets",
            f"{namespace.path}/configmaps",
            "/api/v1/namespaces/default/pods",
            "/api/v1/nodes",
        ):
            assert launcher.get(path).status_code == 403


def test_the_api_server_accepts_the_pods_of_a_converted_registry(kube, namespace):
    namespace.launcher_token()
    kube.call("PATCH", namespace.path, {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "privileged"}}})
    handlers = convert_registry(json.loads((ROOT / "tests/unit/authoring/registry.json").read_text())).handlers

    assert len(handlers) == 2
    for kind, table in handlers.items():
        handler = msgspec.convert(table, HandlerConfig)
        launch = Blueprint(kind, handler, KubernetesConfig(), "i").launch(task(), "{}", handler.resources, Carry(), "r")
        kube.create(json.loads(launch.pod_json), namespace.name, dryRun="All")


def test_compose_accepts_the_compose_file():
    checked = subprocess.run(
        [*command("docker-compose"), "config", "--format", "json"], cwd=ROOT, capture_output=True, text=True
    )

    assert (checked.returncode, checked.stderr) == (0, "")
    services = json.loads(checked.stdout)["services"]
    assert services.keys() == {*SERVICES, "kafka", "postgres", "worker"}
    for name in (*SERVICES, "worker"):
        assert services[name]["build"]["target"] == name and name in STAGES
    settings = services["agenda-api"]["environment"]
    assert load_config(ROOT / "deploy/compose/shoal.toml", settings).kafka.partitions == 8


def build(stage, folder, into):
    """Do a stage's COPY and RUN steps here. uv is already installed, and `into` stands for /opt/shoal."""
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "UV_PYTHON": sys.executable,
    }
    for verb, rest in re.findall(r"^(COPY|RUN) (?!--from|pip install)(.*)", STAGES[stage], re.M):
        if verb == "RUN":
            subprocess.run(
                rest.replace("/opt/shoal", shlex.quote(str(into))), shell=True, cwd=folder, env=environment, check=True
            )
            continue
        *sources, target = rest.split()
        (destination := folder / target.lstrip("/")).mkdir(parents=True, exist_ok=True)
        for source in sources:
            if (ROOT / source).is_dir():
                shutil.copytree(ROOT / source, destination, dirs_exist_ok=True)
            else:
                shutil.copy(ROOT / source, destination)


def environment_from_chart(manifests, service, secret):
    (deployment,) = (
        each for each in manifests if (each["kind"], each["metadata"]["name"]) == ("Deployment", f"shoal-{service}")
    )
    (settings,) = (each["data"] for each in manifests if each["kind"] == "ConfigMap")
    keys = {
        each["name"]: each["valueFrom"]["secretKeyRef"]["key"]
        for each in deployment["spec"]["template"]["spec"]["containers"][0]["env"]
    }
    return settings | {name: secret[key] for name, key in keys.items() if secret.get(key)}


def test_each_service_runs_on_its_own_images_libraries_with_the_charts_settings(kafka, postgres, tmp_path):
    build("wheel", tmp_path, None)
    build("worker", tmp_path, None)
    for service in SERVICES:
        build(f"{service}-libraries", tmp_path, tmp_path / f"{service}-libraries")
    assert not list(tmp_path.glob("scheduler-libraries/lib/*/site-packages/fastapi"))

    api, oarfish, hatchery, *health = free_ports(8)
    secret = {"token": "{a-token-for-this-test", "database": postgres, "kafka-password": kafka.get("sasl.password")}
    settings = {
        "host": "127.0.0.1",
        "kafka": {"prefix": (prefix := new_prefix())},
        "api": {"port": api},
        "oarfish": {"port": oarfish},
        "hatchery": {"port": hatchery},
        "webhooks": {"allow": ["127.0.0.1/32"]},
        "launcher": {"workspaces": str(tmp_path / "workspaces")},
        "handlers": tomllib.loads((ROOT / "deploy/compose/shoal.toml").read_text())["handlers"],
    }
    client = {key: value for key, value in kafka.items() if key != "sasl.password"}
    manifests = render_chart(
        "n", {"kafka": {"bootstrapServers": kafka["bootstrap.servers"], "client": client}, "settings": settings}
    )
    environments = {
        service: environment_from_chart(manifests, service, secret)
        | {"SHOAL_HEALTH_PORT": str(port), "SHOAL_DATA": str(tmp_path / service)}
        for service, port in zip(SERVICES, health, strict=True)
    } | {"worker": {"SHOAL_HATCHERY_ADDRESS": f"127.0.0.1:{hatchery}", "SHOAL_TOKEN": secret["token"]}}

    with ExitStack() as stack:
        stack.callback(delete_topics, kafka, prefix)
        http = stack.enter_context(
            httpx.Client(headers={"Authorization": f"Bearer {secret['token']}"}, timeout=120, trust_env=False)
        )
        processes = {}
        for name, environment in environments.items():
            programs = tmp_path / re.search(r"COPY --from=(\S+)", STAGES[name])[1] / "bin"
            words = json.loads(re.search(r"^CMD (.*)", STAGES[name], re.M)[1])
            environment["PATH"] = f"{programs}:{os.defpath}"
            processes[name] = Process(words, tmp_path / f"{name}.log", environment, tmp_path / "app").start()
            stack.callback(processes[name].kill)

        def are_ready():
            for process in processes.values():
                process.insist_running()
            return all(
                http.get(f"http://127.0.0.1:{port}{path}").is_success
                for port in health
                for path in ("/healthz", "/readyz")
            )

        eventually(are_ready, 150, 0.3, httpx.TransportError)
        notification = {
            "url": f"http://127.0.0.1:{oarfish}/notify",
            "headers": {"Authorization": f"Bearer {secret['token']}"},
        }
        message = '{"jobId": "j", "state": "COMPLETED", "n": @<worker.out::/n>}'
        operations = [
            {"name": "process", "type": "echo", "payload": {"n": 1}},
            {"name": "worker", "type": "inc", "payload": "@<process.out>"},
            {
                "name": "notify",
                "type": "http",
                "payload": notification | {"body": {"Type": "Notification", "MessageId": "1", "Message": message}},
            },
            {"name": "job", "type": "awaitJob", "payload": {"jobId": "j"}, "params": {"dependsOn": "notify"}},
        ]
        reply = http.post(
            f"http://127.0.0.1:{api}/agenda?wait=100", json={"customerId": "acme", "operations": operations}
        )
        progress = reply.json()["progress"]

        assert progress["processingStateMessage"] == "succeeded", progress
        assert json.loads(progress["operationProgress"][-1]["resultPayload"])["n"] == 2
        assert {name: process.stop(60) for name, process in reversed(processes.items())} == dict.fromkeys(processes, 0)
        for service in SERVICES:
            assert all(json.loads(line)["service"] == service for line in processes[service].logs().splitlines())
