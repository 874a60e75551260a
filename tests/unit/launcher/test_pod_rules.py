import msgspec
import pytest

from shoal.config import ConfigError
from shoal.config.launcher import HandlerConfig, KubernetesConfig, Resources
from shoal.messages.base import ServiceStatus
from shoal_pod_launcher.pods.causes import Exited, Failed, OutOfMemory, Running, Waiting, judge, judge_refusal
from shoal_pod_launcher.pods.manifests import Blueprint
from shoal_pod_launcher.pods.model import Pod
from shoal_pod_launcher.pods.orphans import Orphans
from shoal_pod_launcher.pods.sizes import Carry, Unlaunchable, choose_size, grow
from tests.unit.launcher.tasks import task

PREEMPTED = [{"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}]


def pod(state=None, metadata=None, **status):
    handler = [{"name": "handler", "state": state}] if state else []
    return msgspec.convert({"metadata": metadata or {}, "status": status | {"containerStatuses": handler}}, Pod)


def ended(code, reason=""):
    return {"terminated": {"exitCode": code, "reason": reason}}


VERDICTS = {
    "new": (pod(), Waiting, False),
    "cannot pull": (pod({"waiting": {"reason": "ImagePullBackOff"}}), Waiting, True),
    "never pulls": (pod({"waiting": {"reason": "ErrImageNeverPull"}}), Failed, "never"),
    "about to be preempted": (pod({"running": {}}, conditions=PREEMPTED), Running, None),
    "obeyed a preemption": (pod(ended(0), conditions=PREEMPTED), Failed, "lost"),
    "done beside a sidecar": (pod(ended(0), phase="Running"), Exited, 0),
    "killed for memory": (pod(ended(137, "OOMKilled")), OutOfMemory, ""),
    "outlived a child's memory kill": (pod(ended(0, "OOMKilled")), Exited, 0),
    "evicted under pressure": (pod(ended(137), phase="Failed", reason="Evicted"), Failed, "lost"),
    "evicted for its own disk": (
        pod(phase="Failed", reason="Evicted", message="Pod ephemeral local storage usage exceeds the total limit"),
        Failed,
        "counted",
    ),
    "turned away by the kubelet": (pod(phase="Failed", reason="OutOfcpu"), Failed, "lost"),
    "its node rebooted": (pod(ended(137, "ContainerStatusUnknown"), phase="Failed"), Failed, "lost"),
    "past its deadline": (pod(ended(137), phase="Failed", reason="DeadlineExceeded"), Failed, "counted"),
    "no such command": (pod(ended(128, "StartError"), phase="Failed"), Failed, "counted"),
    "its init container failed": (
        pod(phase="Failed", initContainerStatuses=[{"name": "fetch", "state": ended(1)}]),
        Failed,
        "counted",
    ),
}


@pytest.mark.parametrize(("seen", "kind", "detail"), VERDICTS.values(), ids=list(VERDICTS))
def test_verdicts(seen, kind, detail):
    verdict = judge(seen)

    assert (type(verdict), verdict[-1] if verdict else None) == (kind, detail)


@pytest.mark.parametrize(
    ("code", "message", "meaning"),
    [
        (403, "is forbidden: exceeded quota: five", "quota"),
        (403, "is forbidden: failed quota: five: must specify memory", "permanent"),
        (403, "is forbidden: status unknown for quota: five", "passing"),
        (403, "violates PodSecurity", "permanent"),
        (422, "is invalid", "permanent"),
        (429, "too many requests", "passing"),
        (0, "no answer", "passing"),
    ],
)
def test_refusals(code, message, meaning):
    assert judge_refusal(code, message) == meaning


@pytest.mark.parametrize(("cap", "sizes"), [(None, ["2048Mi", "4096Mi"]), ("3Gi", ["2048Mi", "3072Mi"]), ("1G", [])])
def test_memory_doubles_up_to_its_cap(cap, sizes):
    carry, seen = Carry(), []
    while carry := grow(Resources(maximum_memory=cap), Carry.read(carry.write()), carry.memory or "1Gi"):
        seen.append(carry.memory)

    assert seen == sizes


def launch(handler, payload="{}", profile="", **settings):
    handler = msgspec.convert({"image": "i"} | handler, HandlerConfig)
    blueprint = Blueprint("encode", handler, KubernetesConfig(**settings), "installation")
    return blueprint.launch(task(), payload, choose_size(handler, profile), Carry(), "runner")


def test_templates_merge_by_name_and_cannot_undo_what_shoal_needs():
    shared = {"metadata": {"labels": {"team": "a"}}, "spec": {"tolerations": [{"key": "a"}]}}
    containers = [{"name": "proxy", "image": "p"}, {"name": "handler", "image": "other", "workingDir": "/w"}]
    template = {"metadata": {"name": "mine"}, "spec": {"restartPolicy": "Always", "containers": containers}}
    profiles = {"big": {"memory": "8Gi", "tolerations": [{"key": "b"}]}}
    handler = {"pod": template, "resources": {"cpu": 2, "memory": "1Gi"}, "profiles": profiles}
    made = msgspec.json.decode(launch(handler, profile="big", pod=shared).pod_json)
    own, proxy = made["spec"]["containers"]

    assert (made["metadata"]["name"], made["metadata"]["labels"]["team"]) == ("shoal-a-1", "a")
    assert (made["spec"]["restartPolicy"], made["spec"]["tolerations"]) == ("Never", [{"key": "a"}, {"key": "b"}])
    assert (own["image"], own["workingDir"], own["resources"]["requests"]) == (
        "i",
        "/w",
        {"cpu": "2.0", "memory": "8Gi"},
    )
    assert proxy["securityContext"]["capabilities"] == {"drop": ["ALL"]}


@pytest.mark.parametrize(("size", "secrets"), [(1 << 20, 1), ((1 << 20) + 1, 2), (8 << 20, 8)])
def test_no_secret_holds_more_than_1_mib(size, secrets):
    parts = [part for data in launch({}, "x" * size).secrets.values() for part in data.values()]

    assert (len(parts), sum(map(len, parts)), max(map(len, parts))) == (secrets, size, 1 << 20)


def test_what_cannot_be_a_pod_is_refused():
    with pytest.raises(Unlaunchable, match="over 1 MiB"):
        launch({"environment": {"A": "x" * (1 << 20)}})
    with pytest.raises(ConfigError, match=r"\[handlers.encode.pod\].*`containers`"):
        launch({"pod": {"containers": []}})


def sweeps(runner, statuses, has_room=True, in_hand=()):
    """When a pod of that runner is first called an orphan, if it is."""
    orphans, pods = Orphans("me", 20), {"p": pod(metadata={"annotations": {"shoal/runner": runner}})}
    for now in range(60):
        for service, details in statuses if now % 5 == 0 else ():
            orphans.hear(ServiceStatus(service, "", "", 0, 0, True, details), now)
        if orphans.among(pods, in_hand, has_room, now):
            return now
    return None


def test_a_pod_is_an_orphan_only_when_nobody_has_it_and_somebody_could_have():
    scheduler, other = ("scheduler", "{}"), ("pod-launcher", '{"pools": {"pods": {"runner": "other"}}}')

    assert sweeps("gone", [scheduler, other]) == 21
    assert sweeps("me", []) == 1
    assert sweeps("me", [scheduler], in_hand=["p"]) is None
    assert sweeps("other", [scheduler, other]) is None
    assert sweeps("gone", [other]) is None
    assert sweeps("gone", [scheduler], has_room=False) is None
