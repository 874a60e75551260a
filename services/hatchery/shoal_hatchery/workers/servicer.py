"""The life of a worker's call."""

import asyncio
import contextlib
import logging

import grpc

from shoal.domain.access import Caller
from shoal.domain.built_ins import BUILT_IN_TYPES
from shoal.domain.operations import LONGEST_NAME
from shoal.kafka.runners import Runners
from shoal.messages.runners import HEARTBEAT_MS
from shoal.named_secrets import SecretStore
from shoal.service import Service
from shoal.stubs.workers_pb2 import Reports
from shoal.stubs.workers_pb2_grpc import WorkersServicer
from shoal_hatchery.gate import Call, Gate
from shoal_hatchery.workers.session import Session

logger = logging.getLogger(__name__)

MOST_TYPES = 1000
HELLO_SECONDS = 10
IN_TOUCH_SECONDS = 3
"""Workers are told that the scheduler can hear of them only while the broker has confirmed a heartbeat this recent."""
BEATS_TO_PAUSE = 3
BEATS_TO_DROP = 60
"""gRPC's own pings find a dead or frozen worker within seconds. One that answers them, but says nothing, has a function
blocking its event loop: it gets no new tasks, and time to finish."""


class Workers(WorkersServicer):
    def __init__(self, service: Service, gate: Gate, runners: Runners) -> None:
        self._gate, self._runners = gate, runners
        self._secrets, self._output_bytes = SecretStore(service.config), service.config.limits.payload_bytes
        self._sessions: set[Session] = set()
        self._is_draining = False
        service.details["workers"] = lambda: [session.status() for session in self._sessions]

    def drain(self) -> None:
        """Take no more tasks, so that quick ones end before the calls are closed."""
        self._is_draining = True
        for session in self._sessions:
            session.pause(True)

    async def Work(self, _: object, call: Call) -> None:  # type: ignore[override]
        async with self._gate.watching(call) as caller:
            first = await _opening(call, caller)
            session = Session(first.hello, self._runners, self._secrets, self._output_bytes)
            session.pause(self._is_draining)
            self._sessions.add(session)
            logger.info("worker %r serves %s", session.name, [served.type for served in first.hello.types])
            helpers = [asyncio.create_task(_send(call, session))]
            try:
                async with asyncio.timeout(None) as silence:
                    helpers.append(asyncio.create_task(self._beat(session, silence)))
                    session.take(first)
                    while not session.has_left and isinstance(reports := await call.read(), Reports):
                        session.take(reports)
            except TimeoutError:
                await call.abort(grpc.StatusCode.UNAVAILABLE, f"this worker said nothing for {BEATS_TO_DROP} s")
            finally:
                for helper in helpers:
                    helper.cancel()
                self._sessions.discard(session)
                logger.info("worker %r %s", session.name, "has left" if session.has_left else "is lost")
                session.close()

    async def _beat(self, session: Session, silence: asyncio.Timeout) -> None:
        while session.silent_beats < BEATS_TO_DROP:
            session.orders.open().in_touch = self._runners.silence_seconds < IN_TOUCH_SECONDS
            await asyncio.sleep(HEARTBEAT_MS / 1000)
            session.pause(self._is_draining or session.silent_beats >= BEATS_TO_PAUSE)
            session.silent_beats += 1
        silence.reschedule(0)


async def _send(call: Call, session: Session) -> None:
    with contextlib.suppress(grpc.aio.BaseError):  # the reader learns that the call is over
        await session.orders.pump(call.write)


async def _opening(call: Call, caller: Caller) -> Reports:
    first = None
    with contextlib.suppress(TimeoutError):
        first = await asyncio.wait_for(call.read(), HELLO_SECONDS)
    if not isinstance(first, Reports) or not 0 < len(first.hello.types) <= MOST_TYPES:
        await call.abort(grpc.StatusCode.INVALID_ARGUMENT, f"open with a hello that names 1 to {MOST_TYPES} types")
    for served in first.hello.types:
        if not served.type.strip() or max(len(served.type), len(served.version)) > LONGEST_NAME:
            why = f"a type needs a name, and its name and version may each have {LONGEST_NAME} characters"
            await call.abort(grpc.StatusCode.INVALID_ARGUMENT, why)
        if served.type in BUILT_IN_TYPES:
            await call.abort(grpc.StatusCode.INVALID_ARGUMENT, f"{served.type!r} is a built-in operation type")
        if not caller.may_serve(served.type):
            why = f"this token may not serve {served.type!r}; the operator can make one with that in operationTypes"
            await call.abort(grpc.StatusCode.PERMISSION_DENIED, why)
    return first
