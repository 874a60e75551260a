"""A client and a component that know only the wire protocol, as one written for Scynet would."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
import pytest

from shoal.stubs import scynet_pb2 as pb
from shoal.stubs import scynet_pb2_grpc as services
from shoal.stubs.streams_pb2 import Settlement, SubscribeRequest
from shoal.stubs.streams_pb2_grpc import StreamsStub
from tests.support.names import fresh
from tests.support.waiting import eventually


@contextmanager
def refused(code, saying=""):
    with pytest.raises(grpc.RpcError) as caught:
        yield
    assert (caught.value.code().name, saying in caught.value.details()) == (code, True), caught.value.details()


def texts(messages):
    return [message.data.decode() for message in messages]


class Wire:
    """`wire.Publish(request)` is the bare call. The methods in lower case are short for the usual ones."""

    def __init__(self, address, token, customer=None):
        options = [("grpc.use_local_subchannel_pool", 1), ("grpc.initial_reconnect_backoff_ms", 100)]
        self.channel = grpc.insecure_channel(address, [*options, ("grpc.max_reconnect_backoff_ms", 200)])
        named = {"authorization": token and f"Bearer {token}", "shoal-customer": customer}
        self.options = {"metadata": [pair for pair in named.items() if pair[1]], "timeout": 60, "wait_for_ready": True}
        self.own = StreamsStub(self.channel)
        self._methods = vars(self.own).copy()
        for stub in (services.HatcheryStub, services.PublisherStub, services.SubscriberStub):
            self._methods |= vars(stub(self.channel))

    def __getattr__(self, name):
        return lambda request, **options: self._methods[name](request, **self.options | options)

    def publish(self, stream, *items, spread=False):
        """Text, or DataMessages. `spread` gives each text its own partitionKey."""
        messages = [
            pb.DataMessage(data=item.encode(), partitionKey=item if spread else "") if type(item) is str else item
            for item in items
        ]
        return list(self.Publish(pb.PublishRequest(agentId=stream, message=messages)).index)

    def subscribe(self, stream, id=None, extras=None, **fields):
        wanted = pb.SubscriptionRequest(id=id or fresh("s"), agetnId=stream, **fields)
        if extras:
            self.own.Subscribe(SubscribeRequest(subscription=wanted, **extras), **self.options)
        else:
            self.Subscribe(wanted)
        return wanted.id

    def filled(self, *items, spread=False, **fields):
        """A subscription to a new stream of these."""
        self.publish(stream := fresh(), *items, spread=spread)
        return self.subscribe(stream, **fields)

    def pull(self, id, count):
        """Waits for exactly this many."""
        messages = []
        while len(messages) < count:
            batch = self.Pull(pb.PullRequest(id=id, maxMessages=count - len(messages))).messages
            assert batch, f"only {len(messages)} of {count} came"
            messages += batch
        return messages

    def drain(self, id):
        """All that is there now."""
        messages = []
        while batch := self.Pull(pb.PullRequest(id=id, returnImmediately=True)).messages:
            messages += batch
        return messages

    def ack(self, id, *messages):
        for each in messages:
            self.Acknowledge(pb.AcknowledgeRequest(id=id, acknowledgeMessage=each.index, partition=each.partition))

    def settle(self, id, **lists):
        self.Settle(Settlement(id=id, **{name: [each.index for each in value] for name, value in lists.items()}))

    def hatch(self, type, id=None, **fields):
        agent = pb.Agent(uuid=id or fresh("agent"), componentType=type, **fields)
        self.RegisterAgent(pb.AgentRegisterRequest(agent=agent))
        return agent.uuid


class OldComponent(services.ComponentServicer):
    """Its agents do nothing but count as running."""

    def __init__(self, wire, *types):
        self.id, self.agents, self.starts, self.stops, self.port = fresh("component"), {}, [], [], 0
        self.listen()
        wire.RegisterComponent(
            pb.ComponentRegisterRequest(uuid=self.id, address=f"127.0.0.1:{self.port}", runnerType=types)
        )

    def listen(self):
        self._server = grpc.server(ThreadPoolExecutor(4))
        services.add_ComponentServicer_to_server(self, self._server)
        self.port = self._server.add_insecure_port(f"127.0.0.1:{self.port}")
        self._server.start()

    def close(self):
        self._server.stop(None).wait()

    def egg(self, id):
        return eventually(lambda: self.agents.get(id))

    def AgentStart(self, request, context):
        self.starts.append(request.egg.uuid)
        self.agents[request.egg.uuid] = request.egg
        return pb.Void()

    def AgentStop(self, request, context):
        self.stops.append(request.uuid)
        self.agents.pop(request.uuid, None)
        return pb.Void()

    def AgentStatus(self, request, context):
        return pb.AgentStatusResponse(running=request.uuid in self.agents)

    def AgentList(self, request, context):
        return pb.ListOfAgents(agents=list(self.agents.values()))
