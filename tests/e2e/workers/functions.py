"""The worker under test. TYPE_PREFIX gives a test types of its own, so that no other worker takes its work."""

import asyncio
import multiprocessing
import os
import time
from pathlib import Path

from shoal import PermanentFailure, Worker

worker = Worker()


def operation(function):
    return worker.operation(os.environ.get("TYPE_PREFIX", "") + function.__name__)(function)


@operation
async def inc(payload):
    return {"n": payload["n"] + 1}


@operation
def echo(payload):
    return payload


@operation
def forking(payload):
    with multiprocessing.get_context("fork").Pool(2) as pool:
        return pool.map(abs, payload)


@operation
def flaky(payload, context):
    with Path(payload["keys"]).open("a") as keys:
        print(context.idempotency_key, file=keys)
    if context.attempt == 1:
        raise ConnectionError("not yet")
    return [context.customer_id, context.agenda_id, context.operation]


@operation
async def refuse(payload):
    raise PermanentFailure("no such video")


@operation
async def unserialisable(payload):
    return {"handle": object()}


@operation
def repeat(payload):
    return "x" * payload["times"]


@operation
def chatter(payload, context):
    for _ in range(payload["lines"]):
        context.log("x" * 8000)


@operation
async def tell(payload, context):
    """Is careless with a secret."""
    context.log("logging in with", payload["text"])
    if payload["fails"]:
        raise ValueError(f"{payload['text']} was refused")
    return {"echo": payload["text"], "backwards": payload["text"][::-1]}


@operation
async def hold(payload, context):
    """Runs until the folder has a file called `open`, and leaves a file there when it begins and when it ends."""
    folder, name = Path(payload["folder"]), f"{os.getpid()}-{time.monotonic_ns()}"
    context.progress(40, "holding")
    context.log("first line\nsecond line")
    (folder / f"began-{name}").touch()
    try:
        while not (folder / "open").exists():
            await asyncio.sleep(0.02)
    finally:
        (folder / f"ended-{name}").touch()
    return os.getpid()
