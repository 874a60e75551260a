"""Finding the pods that no launcher will ever report on, such as those of an agenda cancelled while none was up."""

from collections.abc import Collection, Mapping

from shoal.domain.values import load
from shoal.messages.base import ServiceStatus
from shoal_pod_launcher.pods.model import RUNNER_ANNOTATION, Pod

SCHEDULER_SILENCE_SECONDS = 7


class Orphans:
    """A pod names the runner that has it, and every launcher's status names its runner.

    A lost runner's pods are offered to others within seconds. So one that nobody has claimed for long is an orphan,
    but only if a scheduler was there to offer it, and this launcher had room to take it.
    """

    def __init__(self, runner_id: str, orphan_seconds: float) -> None:
        self._runner_id, self._orphan_seconds = runner_id, orphan_seconds
        self._scheduler_heard = -float("inf")
        self._heard: set[str] = set()
        self._unclaimed_since: dict[str, float] = {}

    def hear(self, status: ServiceStatus, now: float) -> None:
        if status.service == "scheduler" and status.ready:
            self._scheduler_heard = now
        elif status.service == "pod-launcher":
            self._heard.add(load(status.details_json).get("pools", {}).get("pods", {}).get("runner", ""))

    def among(self, pods: Mapping[str, Pod], in_hand: Collection[str], has_room: bool, now: float) -> list[Pod]:
        heard, self._heard = self._heard, set()
        could_adopt = has_room and now - self._scheduler_heard < SCHEDULER_SILENCE_SECONDS
        unclaimed_since, orphans = {}, []
        for name, pod in pods.items():
            runner = pod.metadata.annotations.get(RUNNER_ANNOTATION)
            if name in in_hand or (runner != self._runner_id and (runner in heard or not could_adopt)):
                continue
            since = unclaimed_since[name] = self._unclaimed_since.get(name, now)
            if pod.metadata.deletion_timestamp:
                is_orphan = now - since > self._orphan_seconds + (pod.metadata.deletion_grace_period_seconds or 0)
            else:  # one of its own that is still there at a second look is one that it failed to remove
                is_orphan = now - since > (0 if runner == self._runner_id else self._orphan_seconds)
            if is_orphan:
                orphans.append(pod)
                del unclaimed_since[name]
        self._unclaimed_since = unclaimed_since
        return orphans
