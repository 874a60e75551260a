"""The compose file's example worker."""

from shoal import Worker

worker = Worker()


@worker.operation("inc")
async def inc(payload):
    return {"n": payload["n"] + 1}
