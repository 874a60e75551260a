"""The operation of every engine workload, for `shoal worker`: it adds 1."""

from shoal import Worker

worker, plain_worker = Worker(), Worker()


@worker.operation("inc")
async def add_one(payload):
    return {"n": payload["n"] + 1}


@plain_worker.operation("inc")
def add_one_plainly(payload):
    return {"n": payload["n"] + 1}
