"""The parts of a pod that the launcher looks at. Decoding skips the rest, which keeps thousands of them small."""

from msgspec import Struct

HANDLER = "handler"
"""The name of the handler's container."""
INSTALLATION_LABEL = "shoal/installation"
RUNNER_ANNOTATION = "shoal/runner"


class _Part(Struct, frozen=True, gc=False, rename="camel"):
    pass


class Metadata(_Part, frozen=True):
    name: str = ""
    uid: str = ""
    resource_version: str = ""
    annotations: dict[str, str] = {}
    deletion_timestamp: str | None = None
    deletion_grace_period_seconds: int | None = None


class State(_Part, frozen=True):
    reason: str = ""
    message: str = ""
    exit_code: int = 0


class States(_Part, frozen=True):
    waiting: State | None = None
    running: State | None = None
    terminated: State | None = None


class ContainerStatus(_Part, frozen=True):
    name: str
    state: States = States()


class Condition(_Part, frozen=True):
    type: str
    status: str
    reason: str = ""
    message: str = ""


class Status(_Part, frozen=True):
    phase: str = "Pending"
    reason: str = ""
    message: str = ""
    conditions: tuple[Condition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()


class Limits(_Part, frozen=True):
    memory: str = ""


class Size(_Part, frozen=True):
    limits: Limits = Limits()


class Container(_Part, frozen=True):
    name: str
    resources: Size = Size()


class Spec(_Part, frozen=True):
    node_name: str = ""
    containers: tuple[Container, ...] | None = None
    """Null in a watch's bookmark."""


class Pod(_Part, frozen=True):
    metadata: Metadata = Metadata()
    spec: Spec = Spec()
    status: Status = Status()

    @property
    def handler(self) -> States:
        return next((each.state for each in self.status.container_statuses if each.name == HANDLER), States())

    @property
    def has_ended(self) -> bool:
        """A sidecar may keep the pod running, so the handler's own container counts too."""
        return self.handler.terminated is not None or self.status.phase in ("Succeeded", "Failed")

    @property
    def memory_limit(self) -> str:
        containers = self.spec.containers or ()
        return next((each.resources.limits.memory for each in containers if each.name == HANDLER), "")

    def condition(self, kind: str, status: str) -> Condition | None:
        return next((each for each in self.status.conditions if (each.type, each.status) == (kind, status)), None)


def pod_name(attempt_id: str) -> str:
    """The same for every launcher, so that the API server lets only one of them create it."""
    return f"shoal-{attempt_id}"
