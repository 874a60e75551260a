"""Metrics that cost nothing until they are scraped. No label may hold what a customer chooses."""

from collections.abc import Callable, Iterator, Mapping

from prometheus_client import REGISTRY, Gauge, disable_created_metrics
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

QUICK_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
"""Buckets for what should take a moment."""

disable_created_metrics()  # type: ignore[no-untyped-call]


def gauge(name: str, meaning: str, read: Callable[[], float]) -> None:
    """`read` is called on the scrape's thread, so it copies what it iterates over. A later call replaces it."""
    if name not in _gauges:
        _gauges[name] = Gauge(name, meaning)
    _gauges[name].set_function(read)


def gauges(name: str, meaning: str, label: str, read: Callable[[], Mapping[str, float]]) -> None:
    """As `gauge`, with a value for each label. Once in a process."""
    REGISTRY.register(_Family(name, meaning, label, read))


_gauges: dict[str, Gauge] = {}


class _Family(Collector):
    def __init__(self, name: str, meaning: str, label: str, read: Callable[[], Mapping[str, float]]) -> None:
        self._name, self._meaning, self._label, self._read = name, meaning, label, read

    def describe(self) -> Iterator[GaugeMetricFamily]:
        yield GaugeMetricFamily(self._name, self._meaning, labels=[self._label])

    def collect(self) -> Iterator[GaugeMetricFamily]:
        for family in self.describe():
            for label, value in self._read().items():
                family.add_metric([label], value)
            yield family
