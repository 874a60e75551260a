"""Makes the POSTs that the core asks for, and reports on each through its inbox."""

import asyncio
import logging
import time
from collections.abc import Hashable
from typing import NamedTuple

from prometheus_client import Counter
from yarl import URL

from shoal.config.oarfish import WebhooksConfig
from shoal.guarded_http import CallFailed, GuardedClient, parse_url
from shoal.kafka.outbox import Outbox
from shoal.messages.base import Tick
from shoal.messages.oarfish import DeliveryTried
from shoal.messages.topics import OARFISH_COMMANDS
from shoal.telemetry.tracing import Span, tracer
from shoal_oarfish.core import Post
from shoal_oarfish.lanes import Lanes
from shoal_oarfish.signing import Signer

logger = logging.getLogger(__name__)

_TRIES = Counter("shoal_webhook_tries", "POSTs to receivers", ["outcome"])
_ACCEPTED, _FAILED = _TRIES.labels("accepted"), _TRIES.labels("failed")


class _Errand(NamedTuple):
    partition: int
    post: Post
    url: URL


class Courier:
    """The core's `Effects`."""

    def __init__(self, config: WebhooksConfig, client: GuardedClient, signer: Signer, outbox: Outbox) -> None:
        self._config, self._client, self._signer, self._outbox = config, client, signer, outbox
        self._loop = asyncio.get_running_loop()
        self._lanes = Lanes[_Errand](config.maximum_per_receiver, config.maximum_at_once, self._start)
        self._under_way: dict[asyncio.Task[None], tuple[int, float]] = {}
        """Each POST's partition and start."""
        self._is_closed = False

    def load(self) -> dict[str, int]:
        return {"running": self._lanes.running, "queued": self._lanes.queued}

    def perform(self, partition: int, effects: list[Post]) -> None:
        self._loop.call_soon_threadsafe(self._queue, partition, effects)

    def drop(self, partition: int) -> None:
        """This does wait, briefly: the next owner would repeat each POST whose report it does not find."""
        asyncio.run_coroutine_threadsafe(self._settle({partition}), self._loop).result()

    async def close(self, partitions: list[int]) -> None:
        self._is_closed = True
        await self._settle(set(partitions))

    async def _settle(self, partitions: set[int]) -> None:
        self._lanes.discard(lambda errand: errand.partition in partitions)
        starts = {task: start for task, (partition, start) in self._under_way.items() if partition in partitions}
        if starts:
            await asyncio.wait(starts, timeout=max(starts.values()) + self._config.drain_seconds - time.monotonic())
            for task in starts:
                task.cancel()
        # A tick is harmless, and lands after every report.
        if ticks := [self._outbox.confirmation(OARFISH_COMMANDS, each, Tick()) for each in partitions]:
            await asyncio.wait(ticks, timeout=1)

    def _queue(self, partition: int, posts: list[Post]) -> None:
        for post in () if self._is_closed else posts:
            try:
                url = parse_url(post.url)
            except CallFailed as failure:
                report = DeliveryTried(post.delivery_id, post.number, 0, 0, str(failure))
                self._outbox.send(OARFISH_COMMANDS, partition, report)
            else:
                self._lanes.add((url.raw_host, url.port), _Errand(partition, post, url))

    def _start(self, receiver: Hashable, errand: _Errand) -> None:
        def finished(task: asyncio.Task[None]) -> None:
            del self._under_way[task]
            self._lanes.finished(receiver)

        task = self._loop.create_task(self._try(errand))
        task.add_done_callback(finished)
        self._under_way[task] = errand.partition, time.monotonic()

    async def _try(self, errand: _Errand) -> None:
        post, started = errand.post, time.monotonic()
        status, error, wait_ms = 0, "", 0
        about: dict[str, str | int] = {"shoal.delivery_id": post.delivery_id, "shoal.try": post.number}
        span = tracer.begin("webhook", post.traceparent, about) if post.traceparent else Span("")
        try:
            body = post.body_json.encode()
            headers = self._signer.headers(post.customer_id, post.delivery_id, int(time.time()), body)
            if span.traceparent:
                headers["traceparent"] = span.traceparent
            reply = await self._client.request(
                "POST",
                errand.url,
                headers=headers,
                body=body,
                timeout_seconds=self._config.timeout_seconds,
                maximum_reply_bytes=0,
            )
            status = reply.status
            if not 200 <= status < 300:
                error = f"the receiver answered {status}" + (", and redirects are not followed" * (status // 100 == 3))
                wait_ms = int(reply.retry_after_seconds(time.time()) * 1000)
        except CallFailed as failure:
            error = str(failure)
        except Exception as fault:  # without a report, the delivery would never be tried again
            error = f"the POST could not be made: {type(fault).__name__}"
            logger.error("delivery %s: %s", post.delivery_id, error)
        (_FAILED if error else _ACCEPTED).inc()
        span.end(error and (f"HTTP {status}" if status else "no reply"))
        duration_ms = int((time.monotonic() - started) * 1000)
        report = DeliveryTried(post.delivery_id, post.number, status, duration_ms, error, wait_ms)
        self._outbox.send(OARFISH_COMMANDS, errand.partition, report)
