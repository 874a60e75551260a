"""What the warm workers run. Each result differs from any other run's, so a stale or mixed-up input shows."""

import asyncio
import random
import time

from shoal import Worker

worker = Worker()


@worker.operation("warm")
async def warm(payload):
    return {"given": {key: value for key, value in payload.items() if key != "password"}, "luck": random.random()}


@worker.operation("scarce")
async def scarce(payload):
    began = time.monotonic()
    await asyncio.sleep(0.1)
    return {"given": payload, "held": [began, time.monotonic()]}
