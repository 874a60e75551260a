"""The workloads as Restate services. This runs in the peer's own environment."""

import restate

adder, workflows = restate.Service("Adder"), restate.Service("Workflows")


async def plus_one(payload: dict) -> dict:
    return {"n": payload["n"] + 1}


@adder.handler()
async def add_one(_: restate.Context, payload: dict) -> dict:
    return await plus_one(payload)


@workflows.handler()
async def chain_of_calls(context: restate.Context, length: int) -> dict:
    payload = {"n": 0}
    while payload["n"] < length:
        payload = await context.service_call(add_one, payload)
    return payload


@workflows.handler()
async def chain_of_steps(context: restate.Context, length: int) -> dict:
    payload = {"n": 0}
    while payload["n"] < length:
        payload = await context.run_typed("add one", plus_one, payload=payload)
    return payload


@workflows.handler()
async def fan_of_calls(context: restate.Context, width: int) -> list:
    pending = [context.service_call(add_one, {"n": number}) for number in range(width)]
    return [await each for each in pending]


app = restate.app([adder, workflows])
