"""The pod for an attempt. Nothing in an agenda can choose its image, its command or its rights."""

from typing import NamedTuple

import msgspec

from shoal.config import ConfigError
from shoal.config.launcher import HandlerConfig, KubernetesConfig, Manifest, Resources
from shoal.domain.settings import MIB
from shoal.messages.runners import Task
from shoal_pod_launcher import contract
from shoal_pod_launcher.pods import payloads, pop
from shoal_pod_launcher.pods.model import HANDLER, INSTALLATION_LABEL, RUNNER_ANNOTATION, pod_name
from shoal_pod_launcher.pods.sizes import Carry, Unlaunchable, requirements
from shoal_pod_launcher.pods.templates import literal, overlay

WORKSPACE = "/workspace"
USER = 65532
"""The launcher's own, in its image, so that it can remove what handlers write."""

_RESTRICTED_POD: Manifest = {
    "automountServiceAccountToken": False,
    "enableServiceLinks": False,
    "securityContext": {
        "runAsNonRoot": True,
        "runAsUser": USER,
        "runAsGroup": USER,
        "fsGroup": USER,
        "fsGroupChangePolicy": "OnRootMismatch",
        "seccompProfile": {"type": "RuntimeDefault"},
    },
}
_RESTRICTED_CONTAINER = {"securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}}


class Launch(NamedTuple):
    pod_json: bytes
    """A fifth of the size of the same as values, which counts when thousands wait their turn."""
    secrets: dict[str, dict[str, bytes]]


class _Lists(msgspec.Struct, rename="camel"):
    containers: list[Manifest] = []
    init_containers: list[Manifest] = []


class _Template(msgspec.Struct, forbid_unknown_fields=True):
    """Enough of a template's shape to build on. The API server checks the rest."""

    metadata: Manifest = {}
    spec: _Lists = msgspec.field(default_factory=_Lists)


class Blueprint:
    """What all the pods of one handler share."""

    def __init__(self, kind: str, handler: HandlerConfig, settings: KubernetesConfig, installation: str) -> None:
        self.handler, self._settings, self._installation = handler, settings, installation
        for where, template in ((f"handlers.{kind}", handler.pod), ("launcher.kubernetes", settings.pod)):
            try:
                msgspec.convert(template, _Template)
            except msgspec.ValidationError as error:
                raise ConfigError(f"[{where}.pod] is not a pod template, with `metadata` and `spec`: {error}") from None
        defaults: Manifest = {"containers": [{"name": HANDLER, "env": _environment({"PYTHONUNBUFFERED": "1"})}]}
        if handler.pop:
            own_name = {"name": "MY_POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}
            defaults["containers"][0]["env"] = [own_name, *_environment({"LOG_LEVEL": "INFO"})]
            defaults |= {"automountServiceAccountToken": True, "serviceAccountName": "pop-service"}
        self._shared = overlay({"spec": _RESTRICTED_POD | defaults}, settings.pod, handler.pod, _configured(handler))

    def launch(self, task: Task, payload_json: str, size: Resources, carry: Carry, runner_id: str) -> Launch:
        """Raises Unlaunchable."""
        name, settings = pod_name(task.attempt_id), self._settings
        variables = contract.variables(task, payloads.PAYLOAD_FILE, WORKSPACE)
        if self.handler.pop:
            hidden = pop.secret_variables(self.handler.pop, payload_json, carry.last_progress)
            delivery = payloads.as_variables(name, hidden)
            variables = {"SHOAL_WORKSPACE": WORKSPACE} | pop.plain_variables(task)
        else:
            delivery = payloads.as_file(name, payload_json.encode(), settings.helper_image)
        if any("\0" in value for value in variables.values()):
            raise Unlaunchable("the agenda's ids or the operation's name hold a NUL character")
        workspace = {"name": "shoal-workspace", "mountPath": WORKSPACE}
        container = {
            "name": HANDLER,
            "env": _environment(variables),
            "resources": requirements(size, carry),
            "volumeMounts": [workspace | ({"subPath": task.progress_id} if settings.workspace_volume else {})],
        }
        spec = {
            "restartPolicy": "Never",
            "containers": [container],
            "volumes": [{"name": "shoal-workspace"} | (settings.workspace_volume or {"emptyDir": {}})],
            "nodeSelector": size.nodes or {},
            "tolerations": list(size.tolerations or ()),
        }
        own = {"apiVersion": "v1", "kind": "Pod", "metadata": self._metadata(task, runner_id), "spec": spec}
        # The delivery goes first, so that a template's own init containers find the payload whole.
        pod = overlay({"spec": delivery.spec}, self._shared, own)
        for kind in ("containers", "initContainers"):
            pod["spec"][kind] = [overlay(_RESTRICTED_CONTAINER, each) for each in pod["spec"].get(kind, ())]
        pod_json = msgspec.json.encode(pod)
        if len(pod_json) > MIB:  # the API server would answer 500, which looks like a passing fault
            raise Unlaunchable("its pod's spec is over 1 MiB; make the handler's template and environment smaller")
        return Launch(pod_json, delivery.secrets)

    def _metadata(self, task: Task, runner_id: str) -> Manifest:
        about = {"type": task.type, "customer": task.customer_id, "agenda": task.agenda_id, "operation": task.operation}
        return {
            "name": pod_name(task.attempt_id),
            "labels": {
                "app.kubernetes.io/managed-by": "shoal",
                INSTALLATION_LABEL: self._installation,
                "shoal/progress-id": task.progress_id,
            },
            "annotations": {f"shoal/{key}": text[:250] for key, text in about.items()}
            | {RUNNER_ANNOTATION: runner_id, "kubectl.kubernetes.io/default-container": HANDLER},
        }


def _configured(handler: HandlerConfig) -> Manifest:
    volumes = {f"shoal-volume-{index}": volume for index, volume in enumerate(handler.volumes)}
    container = {
        "name": HANDLER,
        "image": handler.image,
        "command": [literal(word) for word in handler.command],
        "args": [literal(word) for word in handler.arguments],
        "env": _environment(handler.environment),
        "volumeMounts": [
            {"name": name, "mountPath": each.path, "readOnly": each.read_only} for name, each in volumes.items()
        ],
    }
    sources = [{"name": name} | volume.source for name, volume in volumes.items()]
    return {"spec": {"containers": [{key: value for key, value in container.items() if value}], "volumes": sources}}


def _environment(variables: dict[str, str]) -> list[Manifest]:
    return [{"name": name, "value": literal(value)} for name, value in variables.items()]
