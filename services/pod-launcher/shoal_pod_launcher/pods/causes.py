"""What a pod's status, or a refusal to create one, means for its attempt."""

import re
from typing import Literal, NamedTuple

from shoal.messages.runners import Retry
from shoal_pod_launcher.pods.model import Pod

_HOPELESS = {"InvalidImageName", "ErrImageNeverPull"}
_TROUBLED = {
    "ErrImagePull",
    "ImagePullBackOff",
    "ImageInspectError",
    "RegistryUnavailable",
    "SignatureValidationFailed",
    "CreateContainerConfigError",
    "CreateContainerError",
    "RunContainerError",
    "CrashLoopBackOff",
}
_NODES_FAULT = re.compile(r"Evicted|OutOf.+|UnexpectedAdmissionError|Preempting|Node.+|Shutdown|Terminated")
_OWN_DISK_LIMIT = re.compile(r"exceeds the (total )?limit|exceeded its local ephemeral storage limit")
_PASSING_REFUSAL = re.compile(r"status unknown for quota|cannot create resource|service account \S+/default:")


class Waiting(NamedTuple):
    reason: str
    is_troubled: bool = False
    """It may never start, so it gets only a grace period."""


class Running(NamedTuple):
    pass


class Exited(NamedTuple):
    code: int


class OutOfMemory(NamedTuple):
    limit: str


class Failed(NamedTuple):
    error: str
    retry: Retry


Verdict = Waiting | Running | Exited | OutOfMemory | Failed


def judge(pod: Pod, is_gone: bool = False) -> Verdict:
    if pod.has_ended:
        return _judge_end(pod)
    if is_gone:
        return Failed(disruption(pod) or "its pod was deleted", "lost")
    return Running() if pod.handler.running else _judge_wait(pod)


def disruption(pod: Pod) -> str:
    """What took the pod away, if anything did."""
    status = pod.status
    if target := pod.condition("DisruptionTarget", "True"):
        return _told(f"its pod was taken away ({target.reason})", target.message)
    if _NODES_FAULT.fullmatch(status.reason):
        return _told(f"its pod was taken away ({status.reason})", status.message)
    return "its pod was deleted" if pod.metadata.deletion_timestamp else ""


def judge_refusal(code: int, message: str) -> Literal["quota", "passing", "permanent"]:
    """The API server tells its 403s apart only by their text."""
    if code == 403 and "exceeded quota" in message:
        return "quota"
    if code in (0, 401, 408, 409, 429) or code >= 500 or (code == 403 and _PASSING_REFUSAL.search(message)):
        return "passing"
    return "permanent"


def _judge_end(pod: Pod) -> Verdict:
    status, end = pod.status, pod.handler.terminated
    if status.reason == "Evicted" and _OWN_DISK_LIMIT.search(status.message):
        return Failed(_told("its pod used too much disk", status.message), "counted")
    if status.reason == "DeadlineExceeded":
        return Failed("its pod ran past the template's activeDeadlineSeconds", "counted")
    if end and end.reason == "OOMKilled" and end.exit_code:
        return OutOfMemory(pod.memory_limit)
    if cause := disruption(pod):  # even after exit 0: a handler that obeys SIGTERM has not done its work
        return Failed(cause, "lost")
    for container in status.init_container_statuses:
        if not end and (other := container.state.terminated) and other.exit_code:
            return Failed(f"its init container {container.name} exited with code {other.exit_code}", "counted")
    if not end or end.reason == "ContainerStatusUnknown":
        return Failed(_told("its pod ended with no word of the handler", status.message), "lost")
    if end.reason in ("StartError", "ContainerCannotRun"):
        return Failed(_told("the handler cannot start", end.message), "counted")
    return Exited(end.exit_code)


def _judge_wait(pod: Pod) -> Waiting | Failed:
    for container in pod.status.init_container_statuses + pod.status.container_statuses:
        waiting = container.state.waiting
        if waiting and waiting.reason in _HOPELESS:
            return Failed(_told(waiting.reason, waiting.message), "never")
        if waiting and waiting.reason in _TROUBLED:
            return Waiting(_told(waiting.reason, waiting.message), is_troubled=True)
    if unscheduled := pod.condition("PodScheduled", "False"):
        return Waiting(_told("no node can take its pod", unscheduled.message))
    return Waiting("its pod is starting" if pod.spec.node_name else "its pod is waiting for a node")


def _told(cause: str, message: str) -> str:
    return f"{cause}: {message}" if message else cause
