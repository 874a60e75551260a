from shoal import Worker

worker = Worker()


@worker.operation("warm")
async def warm(payload, context):
    return {"traceparent": context.traceparent}
