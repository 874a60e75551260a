"""A namespace set up from the chart, and a Shoal whose launcher has only the rights that the chart gives it."""

import json
import secrets
import subprocess
from contextlib import contextmanager

from ruamel.yaml import YAML

from tests.kubernetes.kube import kubeconfig
from tests.kubernetes.tools import command
from tests.support.submitted import PATIENCE
from tests.support.system import Services, merged
from tests.support.tools import ROOT
from tests.support.waiting import eventually


def render_chart(namespace, values):
    helm = [*command("helm"), "template", "shoal", ROOT / "deploy/chart", "--namespace", namespace, "--values", "-"]
    rendered = subprocess.run(helm, input=json.dumps(values), capture_output=True, text=True)
    assert rendered.returncode == 0, rendered.stderr
    return [manifest for manifest in YAML(typ="safe").load_all(rendered.stdout) if manifest]


class Namespace:
    """It enforces the `restricted` profile, and has the claims `workspaces` and `shared`."""

    def __init__(self, kube):
        self.kube, self.name = kube, f"shoal-test-{secrets.token_hex(4)}"
        self.path = f"/api/v1/namespaces/{self.name}"

    def __enter__(self):
        return self.set_up()

    def set_up(self):
        labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        self.kube.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.name, "labels": labels}})
        for claim in ("workspaces", "shared"):
            storage = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}
            self.create("PersistentVolumeClaim", claim, spec=storage)
        eventually(lambda: self.call("GET", "serviceaccounts/default"), PATIENCE)
        return self

    def __exit__(self, *_):
        self.call("DELETE", "pods", gracePeriodSeconds=0)
        self.kube.call("DELETE", self.path)

    def call(self, method, path, body=None, **query):
        return self.kube.call(method, f"{self.path}/{path}", body, **query)

    def create(self, kind, name, **parts):
        return self.kube.create({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}} | parts, self.name)

    def pods(self, progress_id=None):
        selector = {"labelSelector": f"shoal/progress-id={progress_id}"} if progress_id else {}
        return self.call("GET", "pods", **selector)["items"]

    def launcher_token(self):
        for manifest in render_chart(self.name, {"pods": {"popHandlers": True}}):
            if manifest["kind"] in ("ServiceAccount", "Role", "RoleBinding"):
                self.kube.create(manifest)
        return self.call("POST", "serviceaccounts/shoal-pod-launcher/token", {"spec": {}})["status"]["token"]


def claim(name):
    return {"persistentVolumeClaim": {"claimName": name}}


@contextmanager
def shoal_in(namespace, kafka, config, relay=None, services=("agenda-api", "scheduler", "pod-launcher"), files=None):
    kube, token = namespace.kube, namespace.launcher_token()
    server, ca_file = (relay.url, None) if relay else (kube.url, kube.ca_file)
    files = {"kubeconfig.json": json.dumps(kubeconfig(server, token, ca_file, namespace.name))} | (files or {})
    launcher = {"kubernetes": {"kubeconfig": "kubeconfig.json", "workspace_volume": claim("workspaces")}}
    if hasattr(kube, "volumes"):  # only the stand-in's volumes can be mounted here too
        launcher["workspaces"] = str(kube.volumes / namespace.name / "workspaces")
    with Services(kafka, merged({"launcher": launcher}, config), services, files) as system:
        yield system
