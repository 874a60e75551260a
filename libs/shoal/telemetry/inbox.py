"""How a host is keeping up with its inbox."""

import time

from prometheus_client import Counter, Histogram

from shoal.telemetry.metrics import QUICK_SECONDS

REJOINS = Counter("shoal_inbox_rejoins", "Times that a host gave up its partitions after a fault, to restore them")
_RECORDS = Counter("shoal_inbox_records", "Inbox records handled")
_DELAY = Histogram(
    "shoal_inbox_delay_seconds", "From the broker taking a batch's first record to its end", buckets=QUICK_SECONDS
)


def count_batch(records: int, first_ms: int) -> None:
    _RECORDS.inc(records)
    _DELAY.observe(max(0, time.time() - first_ms / 1000))
