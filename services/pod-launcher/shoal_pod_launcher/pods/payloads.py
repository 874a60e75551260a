"""Getting a payload into a pod without putting it in the pod's spec: by Secrets, of which one holds only 1 MiB."""

from typing import NamedTuple

import msgspec

from shoal.config.launcher import Manifest
from shoal.domain.settings import MIB
from shoal_pod_launcher.pods.model import HANDLER, Pod

FOLDER = "/var/run/shoal"
PAYLOAD_FILE = f"{FOLDER}/payload.json"
_PARTS_FOLDER = "/var/run/shoal-parts"


class Delivery(NamedTuple):
    spec: Manifest
    """What the pod's spec needs."""
    secrets: dict[str, dict[str, bytes]]
    """The data of each Secret, by its name."""


def as_file(pod_name: str, payload: bytes, helper_image: str) -> Delivery:
    mount = {"name": "shoal-payload", "mountPath": FOLDER}
    spec: Manifest = {"containers": [{"name": HANDLER, "volumeMounts": [mount | {"readOnly": True}]}]}
    if len(payload) <= MIB:
        spec["volumes"] = [{"name": "shoal-payload", "secret": {"secretName": pod_name}}]
        return Delivery(spec, {pod_name: {"payload.json": payload}})
    secrets = {
        f"{pod_name}-{start // MIB}": {f"{start // MIB:02}": payload[start : start + MIB]}
        for start in range(0, len(payload), MIB)
    }
    spec["volumes"] = [
        {"name": "shoal-payload", "emptyDir": {"medium": "Memory"}},
        {"name": "shoal-parts", "projected": {"sources": [{"secret": {"name": name}} for name in secrets]}},
    ]
    size = {"cpu": "100m", "memory": "64Mi"}
    spec["initContainers"] = [
        {
            "name": "shoal-join",
            "image": helper_image,
            "command": ["sh", "-c", f"cat {_PARTS_FOLDER}/[0-9][0-9] > {PAYLOAD_FILE}"],
            "volumeMounts": [mount, {"name": "shoal-parts", "mountPath": _PARTS_FOLDER, "readOnly": True}],
            "resources": {"requests": size, "limits": size},
        }
    ]
    return Delivery(spec, secrets)


def as_variables(pod_name: str, variables: dict[str, str]) -> Delivery:
    """Kubernetes expands nothing in a value that comes from a Secret."""
    secrets: dict[str, dict[str, bytes]] = {}
    environment, room = [], 0
    for name, text in variables.items():
        value = text.encode()
        if len(value) >= room:
            secrets[secret := f"{pod_name}-{len(secrets)}"], room = {}, MIB
        secrets[secret][name] = value
        room -= len(value)
        environment.append({"name": name, "valueFrom": {"secretKeyRef": {"name": secret, "key": name}}})
    return Delivery({"containers": [{"name": HANDLER, "env": environment}]}, secrets)


def secret_json(name: str, data: dict[str, bytes], owner: Pod) -> bytes:
    """The pod owns it from the start, so no crash can leave it behind. The kubelet waits until it exists."""
    reference = {"apiVersion": "v1", "kind": "Pod", "name": owner.metadata.name, "uid": owner.metadata.uid}
    metadata = {"name": name, "ownerReferences": [reference]}
    # Bytes are encoded as base64, which is what `data` takes.
    return msgspec.json.encode(
        {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "immutable": True, "data": data}
    )
