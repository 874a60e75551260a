"""The API's metrics. Every replica follows all agendas, so take the `max` over replicas of all but its requests."""

import asyncio
import time
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import msgspec
from prometheus_client import REGISTRY, Histogram
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from sqlalchemy import Connection, func, select

from shoal.messages.events import ENDED, LimitChanged
from shoal.telemetry.metrics import QUICK_SECONDS
from shoal_agenda_api.backend import Backend
from shoal_agenda_api.http.routing import Route
from shoal_agenda_api.model import agenda_queries, tables
from shoal_agenda_api.model.agenda_queries import OPEN, Filter
from shoal_agenda_api.model.database import DatabaseUnavailable
from shoal_agenda_api.model.paging import Window

SCRAPE_SECONDS = 3

_REQUESTS = Histogram(
    "shoal_http_request_seconds",
    "Time to answer a request; `held` ones asked to wait",
    ["route", "status", "held"],
    buckets=QUICK_SECONDS,
)


def count_request(route: Route | None, status: int, is_held: bool, began: float) -> None:
    """Without a route, it was turned away at the door. `began` is by `time.perf_counter`."""
    _requests(route and (route.method, route.path), status, is_held).observe(time.perf_counter() - began)


@cache
def _requests(route: tuple[str, str] | None, status: int, is_held: bool) -> Histogram:
    return _REQUESTS.labels(" ".join(route or ["none"]), status, str(is_held).lower())


class _Stored(NamedTuple):
    open_agendas: dict[str, int]
    limits: list[LimitChanged]
    dead_letters: int


class ReadModelMetrics(Collector):
    def __init__(self, backend: Backend) -> None:
        self._backend, self._loop = backend, asyncio.get_running_loop()
        REGISTRY.register(self)

    def describe(self) -> list[Metric]:
        """Keeps the registry from collecting at once, on the loop that a collection waits for."""
        return []

    def collect(self) -> Iterator[Metric]:
        ended = CounterMetricFamily("shoal_agendas_ended", "Runs of agendas that have ended", labels=["state"])
        for state in sorted(ENDED):
            ended.add_metric([state], self._backend.recent.ended[state])
        yield ended
        stored = self._read()
        yield GaugeMetricFamily("shoal_read_model_up", "Whether the read model answered this scrape", bool(stored))
        if stored:
            yield from _families(stored)

    def _read(self) -> _Stored | None:
        if not self._backend.is_ready:
            return None
        try:
            reading = asyncio.run_coroutine_threadsafe(self._backend.database.read(_stored), self._loop)
            return reading.result(SCRAPE_SECONDS)
        except (TimeoutError, DatabaseUnavailable):
            return None


def _stored(connection: Connection) -> _Stored:
    events = connection.scalars(select(tables.limits.c.event))
    return _Stored(
        {state: agenda_queries.count(connection, Filter(None, states=[state]), Window(0)) for state in OPEN},
        [msgspec.msgpack.decode(event, type=LimitChanged) for event in events],
        connection.scalar(select(func.count()).select_from(tables.dead_letters)) or 0,
    )


def _families(stored: _Stored) -> Iterator[Metric]:
    agendas = GaugeMetricFamily("shoal_agendas_open", "Agendas that have not ended", labels=["state"])
    for state, count in stored.open_agendas.items():
        agendas.add_metric([state], count)
    # Only the operator makes limits, so their names are few.
    slots = GaugeMetricFamily("shoal_limit_slots", "A limit's maximumRunning", labels=["limit"])
    holding = GaugeMetricFamily("shoal_limit_holding", "Slots in use", labels=["limit"])
    waiting = GaugeMetricFamily("shoal_limit_waiting", "Work that waits for a slot", labels=["limit"])
    for each in stored.limits:
        if each.maximum_running >= 0:
            slots.add_metric([each.limit], each.maximum_running)
            holding.add_metric([each.limit], sum(share.holding for share in each.shares))
            waiting.add_metric([each.limit], sum(share.waiting for share in each.shares))
    letters = GaugeMetricFamily("shoal_dead_letters", "Parked records that are still kept", stored.dead_letters)
    yield from (agendas, slots, holding, waiting, letters)
