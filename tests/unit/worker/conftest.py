"""A worker's pool, with the test in the hatchery's place."""

import asyncio
import json

import pytest

from shoal import Worker
from shoal.stubs.workers_pb2 import Orders, Reports, Task
from shoal.worker import pool
from shoal.worker.batches import Batches
from shoal.worker.pool import Pool
from tests.support.waiting import eventually_async

OUTPUT_BYTES = 10_000


class Rig:
    def __init__(self, functions, concurrency):
        worker = Worker()
        for name, function in functions.items():
            worker.operation(name)(function)
        self.pool, self._type, self._pump = Pool(worker._handlers, concurrency), next(iter(functions)), None
        self.connect()

    def connect(self):
        """`heard` is all that the pool has said on this call, merged."""
        reports, heard = Batches(Reports), Reports()
        self.heard, self.messages = heard, []

        async def write(message):
            self.messages.append(message)
            heard.MergeFrom(message)

        self._pump = asyncio.create_task(reports.pump(write))
        self.pool.attach(reports, OUTPUT_BYTES)

    def disconnect(self):
        self._pump.cancel()
        self.pool.detach()

    def give(self, *attempt_ids, payload=None, **fields):
        fields = {"type": self._type, "payload_json": json.dumps(payload)} | fields
        self.pool.take(Orders(tasks=[Task(attempt_id=str(each), **fields) for each in attempt_ids]))

    def stop(self, *attempt_ids):
        self.pool.take(Orders(stops=attempt_ids))

    @property
    def outputs(self):
        return {result.attempt_id: json.loads(result.output_json) for result in self.heard.results}

    async def until(self, check):
        return await eventually_async(check, 30, every=0.005)

    async def failure(self):
        return (await self.until(lambda: self.heard.failures))[0]


@pytest.fixture
async def rig(monkeypatch):
    monkeypatch.setattr(pool, "TICKS_TO_HAND_BACK", 10**6)  # or a busy machine would decide what is handed back
    rigs = []

    def start(function=None, concurrency=4, **functions):
        rigs.append(Rig(functions or {"work": function}, concurrency))
        return rigs[-1]

    yield start
    for each in rigs:
        each.pool.stop_all()
        await asyncio.wait_for(each.pool.drained.wait(), 30)
        each.disconnect()
        each.pool.close()
