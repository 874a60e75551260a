"""Takes a call to the owner of its stream: straight to this replica's desk, or through Kafka to another's."""

import asyncio
import itertools
import uuid
from typing import Any, NamedTuple

from shoal.domain.problems import Refusal
from shoal.kafka.cluster import Cluster
from shoal.kafka.outbox import KafkaUnavailable, Outbox
from shoal.kafka.reader import Reader
from shoal.messages.hatchery import CallAbandoned, CallAnswered, CallsTakenOver, ForwardedCall
from shoal.messages.topics import HATCHERY_CALLS, HATCHERY_REPLIES, MAXIMUM_RECORD_BYTES
from shoal.stubs import scynet_pb2 as scynet
from shoal.stubs.streams_pb2 import Settlement
from shoal_hatchery.checks import check_size
from shoal_hatchery.directory import PATIENCE_SECONDS, Directory, Listing
from shoal_hatchery.streams.desk import Desk, Request
from shoal_hatchery.streams.subscription import Moved
from shoal_hatchery.tasks import Tasks

_RESPONSES: dict[Any, Any] = {
    scynet.PublishRequest: scynet.PublishResponse,
    scynet.PullRequest: scynet.PullResponse,
    scynet.SeekRequest: scynet.Void,
    Settlement: scynet.Void,
}
_REQUESTS = {request.__name__: request for request in _RESPONSES}
_MOVED, _UNAVAILABLE = 307, 503


class _Waiting(NamedTuple):
    partition: int
    term: str
    answer: asyncio.Future[CallAnswered]


class Router:
    def __init__(self, cluster: Cluster, outbox: Outbox, directory: Directory, desk: Desk) -> None:
        self._cluster, self._outbox, self._directory, self._desk = cluster, outbox, directory, desk
        self._prefix, self._count = uuid.uuid4().hex[:16], itertools.count()
        self._waiting: dict[str, _Waiting] = {}
        self._terms: dict[int, str] = {}
        self._serving = Tasks()
        self.listening = asyncio.Event()
        desk.forward = self.call

    async def call(self, customer_id: str, id: str, request: Request, reader: str = "") -> Any:
        """`id` names a stream to publish to, or else a subscription. Raises Refusal or KafkaUnavailable."""
        is_publish = type(request) is scynet.PublishRequest
        listing: Listing[Any] = self._directory.streams if is_publish else self._directory.subscriptions
        while True:
            row = listing.get(customer_id, id) or await self._directory.find(listing, customer_id, id)
            partition = self._desk.partition_of(row.topic)
            try:
                if partition in self._desk.partitions:
                    return await self._desk.serve(customer_id, id, request, reader)
                return await self._forward(partition, customer_id, id, request, reader)
            except Moved:
                await asyncio.sleep(0)

    async def _forward(self, partition: int, customer_id: str, id: str, request: Request, reader: str) -> Any:
        if self._outbox.congested:
            raise KafkaUnavailable
        call_id, term = f"{self._prefix}-{next(self._count)}", self._terms.get(partition, "")
        body = request.SerializeToString() if term else b""
        if len(body) > MAXIMUM_RECORD_BYTES // 2:  # only fields that no check looks at can make it so
            check_size(len(body))
        waiting = self._waiting[call_id] = _Waiting(partition, term, asyncio.get_running_loop().create_future())
        call = ForwardedCall(call_id, term, customer_id, id, type(request).__name__, body, reader)
        self._outbox.send(HATCHERY_CALLS, partition, call)
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                answer = await waiting.answer
        except TimeoutError:
            self._terms.pop(partition, None)
            raise KafkaUnavailable from None
        except asyncio.CancelledError:
            if type(request) is scynet.PullRequest:  # or it would take messages that nobody gets
                self._outbox.send(HATCHERY_CALLS, partition, CallAbandoned(call_id))
            raise
        finally:
            del self._waiting[call_id]
        if answer.status == _MOVED:
            await asyncio.sleep(0.05)  # this replica has yet to hear why
            raise Moved
        if answer.status == _UNAVAILABLE:
            raise KafkaUnavailable
        if answer.status != 200:
            raise Refusal.of(answer.status, answer.error)
        return _RESPONSES[type(request)].FromString(answer.response)

    async def run(self) -> None:
        reader = Reader(self._cluster, HATCHERY_REPLIES, self._take_replies)
        ends = await reader.ends()
        self.listening.set()
        await reader.run(ends)

    def _take_replies(self, _partition: int, _key: str, replies: list[Any]) -> None:
        for reply in replies:
            if isinstance(reply, CallsTakenOver):
                self._terms[reply.partition] = reply.term
                for partition, term, answer in self._waiting.values():
                    if partition == reply.partition and term != reply.term and not answer.done():
                        answer.set_exception(Moved())
            elif (waiting := self._waiting.get(reply.call_id)) and not waiting.answer.done():
                waiting.answer.set_result(reply)

    async def answer_calls(self, partition: int) -> None:
        """Be the partition's owner, until cancelled."""
        announcement = CallsTakenOver(partition, uuid.uuid4().hex)

        def take(_partition: int, _key: str, calls: list[Any]) -> None:
            for call in calls:
                if isinstance(call, CallAbandoned):
                    self._serving.cancel(call.call_id)
                elif call.term == announcement.term:
                    self._serving.start(call.call_id, self._answer(call))
                elif not call.term:
                    self._outbox.send(HATCHERY_REPLIES, 0, announcement)

        reader = Reader(self._cluster, HATCHERY_CALLS, take)
        end = (await reader.ends())[partition]
        self._outbox.send(HATCHERY_REPLIES, 0, announcement)
        await reader.run({partition: end})

    async def _answer(self, call: ForwardedCall) -> None:
        try:
            request = _REQUESTS[call.type].FromString(call.request)
            response = await self._desk.serve(call.customer_id, call.id, request, call.reader)
            answer = CallAnswered(call.call_id, 200, response.SerializeToString())
        except Refusal as refusal:
            answer = CallAnswered(call.call_id, refusal.status, error=refusal.problems[0].text)
        except KafkaUnavailable:
            answer = CallAnswered(call.call_id, _UNAVAILABLE)
        except Moved:
            answer = CallAnswered(call.call_id, _MOVED)
        self._outbox.send(HATCHERY_REPLIES, 0, answer)
