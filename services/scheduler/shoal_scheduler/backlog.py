"""Operations that wait for a runner, for the replica's status and its metrics."""

from collections import Counter

from shoal.kafka.host import Host
from shoal.service import Service
from shoal.telemetry.metrics import gauges

MOST_TYPES = 50


def show_backlog(service: Service, host: Host) -> None:
    def count() -> Counter[tuple[str, bool]]:
        """By type, and whether anything serves it."""
        waiting = Counter[tuple[str, bool]]()
        for dispatch in (core.dispatch for core in host.cores):
            waiting.update({(name, dispatch.serves(name)): size for name, size in dispatch.backlog().items()})
        return waiting

    def by_type() -> list[dict[str, object]]:
        longest = count().most_common(MOST_TYPES)
        return [{"type": name, "served": is_served, "waiting": size} for (name, is_served), size in longest]

    def by_cause() -> dict[str, int]:
        sizes = {"busy": 0, "unserved": 0}
        for (_, is_served), size in count().items():
            sizes["busy" if is_served else "unserved"] += size
        return sizes

    service.details["backlog"] = by_type
    gauges("shoal_operations_queued", "Operations that wait for a runner", "cause", by_cause)
