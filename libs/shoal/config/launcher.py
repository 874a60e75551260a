"""Handlers, the launcher that runs them, and the store of named secrets."""

import os
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, field

from shoal.config.base import Section
from shoal.domain.settings import Positive, Seconds

Quantity = Annotated[str, Meta(pattern=r"^\d+(\.\d+)?([mkMGTP]|[KMGTP]i)?$")] | Annotated[float, Meta(ge=0)]
"""As Kubernetes writes it: "500m", "4Gi" or 2."""
Manifest = dict[str, Any]
"""A part of a Kubernetes object, with the keys that its YAML has."""


class Resources(Section):
    """The size of a pod, and where it may run."""

    cpu: Quantity | None = None
    cpu_limit: Quantity | None = None
    memory: Quantity | None = None
    """Both the request and the limit."""
    maximum_memory: Quantity | None = None
    """A memory kill doubles the memory, up to this. By default, four times `memory`."""
    gpu: Annotated[int, Meta(ge=0)] | None = None
    gpu_resource: str | None = None
    """By default, nvidia.com/gpu."""
    nodes: dict[str, str] | None = None
    """Labels that the node must have."""
    tolerations: tuple[Manifest, ...] | None = None


class Volume(Section):
    path: Annotated[str, Meta(pattern="^/")]
    source: Manifest
    """Such as {persistentVolumeClaim = {claimName = "media"}}."""
    read_only: bool = False


class PopConfig(Section):
    """Marks a handler as written for POP: its payload is in variables, and it reports by annotating its pod."""

    compress_payload: bool = False
    """Always. One that is too long for a variable is compressed anyway."""
    silence_seconds: Seconds = 120
    """An attempt fails if it has logged, and then logs nothing for this long. Zero is no limit."""


class HandlerConfig(Section):
    command: tuple[str, ...] = ()
    """A local process; or, with `image`, what replaces the image's entry point."""
    environment: dict[Annotated[str, Meta(pattern=r"^[^=\x00]+$")], str] = {}
    no_retry_exit_codes: tuple[Annotated[int, Meta(ge=1, le=255)], ...] = ()
    image: str = ""
    arguments: tuple[str, ...] = ()
    """Follow the command, or the image's entry point."""
    resources: Resources = field(default_factory=Resources)
    profiles: dict[str, Resources] = {}
    """Named sizes, each laid over `resources`."""
    volumes: tuple[Volume, ...] = ()
    pod: Manifest = {}
    """A pod template (`metadata` and `spec`) for the rest. The handler's container is named `handler`."""
    schedule_timeout_seconds: Seconds = 3600
    """How long a pod may wait for quota, a node and its volumes."""
    pop: PopConfig | None = None

    def __post_init__(self) -> None:
        if not self.command and not self.image:
            raise ValueError("a handler needs a `command` or an `image`")
        if not self.image and (self.volumes or self.pod or self.pop):
            raise ValueError("`volumes`, `pod` and `pop` are for a handler with an `image`")
        if any("\0" in text for text in (*self.command, *self.arguments, *self.environment.values())):
            raise ValueError("a handler's command and environment cannot hold a NUL character")


class KubernetesConfig(Section):
    kubeconfig: Path | None = None
    """By default, the launcher's own service account inside a cluster, and KUBECONFIG or ~/.kube/config outside."""
    context: str | None = None
    namespace: str = ""
    """By default, that of the service account or the context."""
    maximum_pods: Positive = 1000
    """For each launcher."""
    workspace_volume: Manifest = {}
    """The volume that holds all workspaces. Without one, each pod gets an empty folder of its own."""
    pod: Manifest = {}
    """A pod template for all handlers, under each one's own."""
    helper_image: str = "busybox:1.37"
    """Has `sh` and `cat`, to join the parts of a payload that is over 1 MiB."""
    start_grace_seconds: Seconds = 120
    """How long a pod may go on failing to pull its image or to create its container."""
    lost_node_seconds: Seconds = 30
    """How long past its grace period a pod may stay terminating before it counts as lost."""
    compare_seconds: Annotated[float, Meta(ge=1, le=3600)] = 120
    """How often all pods are listed again, in case the watch missed something."""
    streamed_logs: Positive = 1000
    """How many running pods' logs are read live. Each takes a connection; the others are read when one is free."""
    orphan_seconds: Annotated[float, Meta(ge=8)] = 300
    """How long a pod is kept after its launcher has gone, for another to adopt."""


class LauncherConfig(Section):
    concurrency: Positive = max(8, 2 * (os.cpu_count() or 1))
    """Local processes at once."""
    http_concurrency: Positive = 256
    workspaces: Path | None = None
    """By default, `workspaces` in the data folder."""
    stop_grace_seconds: Seconds = 3
    """From SIGTERM to SIGKILL, for a handler that is stopped."""
    drain_seconds: Seconds = 2
    """How long a launcher that is shutting down lets its processes and requests run on."""
    kubernetes: KubernetesConfig = field(default_factory=KubernetesConfig)


class SecretsConfig(Section):
    folder: Path | None = None
    """Holds a folder for each customer, with a file for each secret. By default, `secrets` in the data folder."""
