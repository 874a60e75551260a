"""The operations of the `wide` benchmark, for `shoal worker`."""

import asyncio
import time

from shoal import Worker
from tests.bench.adders import add_one

CHATTY_LINES = 100
CHATTER = "of a long job that says a good deal about what it is doing, as most real ones do"

worker, slow_worker = Worker(), Worker()

for type in ("inc", "inc-under-loose-limit", "inc-under-tight-limit"):
    worker.operation(type)(add_one)


@worker.operation("inc-and-rotate")
async def add_one_and_rotate(payload):
    return {"n": payload["n"] + 1, "text": payload["text"][1:] + payload["text"][0]}


@worker.operation("inc-and-chat")
async def add_one_and_chat(payload, context):
    for step in range(CHATTY_LINES):
        context.log(f"step {step} {CHATTER}")
    return {"n": payload["n"] + 1}


@worker.operation("sum")
async def add_up(payload):
    return {"n": sum(payload["terms"])}


@worker.operation("sample")
async def sample(payload, context):
    for action in payload["actions"]:
        context.log(action["paramsMap"]["logMessage"])
    return payload["resultPayload"]


@slow_worker.operation("nap")
async def nap(seconds):
    began = time.monotonic()  # one clock for all the processes of a machine
    await asyncio.sleep(seconds)
    return [seconds, began, time.monotonic()]
