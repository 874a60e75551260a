"""Scynet's one-message calls on a grpcio server that does nothing else: no token, no disk, no deadlines."""

import asyncio
import itertools
import sys

import grpc
import uvloop

from shoal.stubs import scynet_pb2 as pb
from shoal.stubs import scynet_pb2_grpc as services


class Bare(services.PublisherServicer, services.SubscriberServicer):
    def __init__(self):
        self.queue, self.count = asyncio.Queue(), itertools.count()

    async def Publish(self, request, call):
        for message in request.message:
            message.index = str(next(self.count))
            self.queue.put_nowait(message)
        return pb.PublishResponse(index=[message.index for message in request.message])

    async def Subscribe(self, request, call):
        self.queue = asyncio.Queue()
        return pb.SubscriptionResponse()

    async def StreamingPull(self, request, call):
        queue = self.queue
        while True:
            await call.write(pb.StreamingPullResponse(message=await queue.get()))

    async def Acknowledge(self, request, call):
        return pb.Void()


async def serve(address):
    server, bare = grpc.aio.server(), Bare()
    services.add_PublisherServicer_to_server(bare, server)
    services.add_SubscriberServicer_to_server(bare, server)
    server.add_insecure_port(address)
    await server.start()
    await server.wait_for_termination()


if __name__ == "__main__":
    uvloop.run(serve(sys.argv[1]))
