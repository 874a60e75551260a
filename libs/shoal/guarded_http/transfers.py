"""libcurl's transfers, on the event loop.

pycurl's AsyncCurlMulti gives the loop a reader and several timers for each request, which costs half as much again.
Here the loop has one of each for all.
"""

import asyncio
import math
import select

import pycurl

CONNECTIONS_KEPT = 512
SUCCEEDED, TIMED_OUT = (pycurl.E_OK, ""), (pycurl.E_OPERATION_TIMEDOUT, "")

_EVENTS = {
    pycurl.POLL_IN: select.EPOLLIN,
    pycurl.POLL_OUT: select.EPOLLOUT,
    pycurl.POLL_INOUT: select.EPOLLIN | select.EPOLLOUT,
}


class Transfers:
    def __init__(self) -> None:
        self._loop, self._multi, self._sockets = asyncio.get_running_loop(), pycurl.CurlMulti(), select.epoll()
        self._watched: set[int] = set()
        self._ends: dict[pycurl.Curl, asyncio.Future[tuple[int, str]]] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due = math.inf
        self._multi.setopt(pycurl.M_MAXCONNECTS, CONNECTIONS_KEPT)
        self._multi.setopt(pycurl.M_SOCKETFUNCTION, self._watch)
        self._loop.add_reader(self._sockets.fileno(), self._advance)

    async def run(self, curl: pycurl.Curl) -> tuple[int, str]:
        """Gives libcurl's code, and its text if that is an error."""
        self._multi.add_handle(curl)
        self._ends[curl] = self._loop.create_future()
        self._wake_within(0)
        try:
            return await self._ends[curl]
        finally:
            if self._ends.pop(curl, None) is not None:
                self._multi.remove_handle(curl)

    def end(self, curl: pycurl.Curl, outcome: tuple[int, str]) -> None:
        if (end := self._ends.get(curl)) and not end.done():
            end.set_result(outcome)

    def close(self) -> None:
        self._loop.remove_reader(self._sockets.fileno())
        if self._timer:
            self._timer.cancel()
        while self._ends:
            curl, end = self._ends.popitem()
            self._multi.remove_handle(curl)
            end.cancel()
        self._multi.close()
        self._sockets.close()

    def _watch(self, wanted: int, descriptor: int, *_: object) -> None:
        if descriptor in self._watched:
            self._watched.remove(descriptor)
            self._sockets.unregister(descriptor)
        if wanted in _EVENTS:
            self._watched.add(descriptor)
            self._sockets.register(descriptor, _EVENTS[wanted])

    def _wake_within(self, seconds: float) -> None:
        if (due := self._loop.time() + seconds) < self._timer_due:
            if self._timer:
                self._timer.cancel()
            self._timer, self._timer_due = self._loop.call_later(seconds, self._wake), due

    def _wake(self) -> None:
        self._timer, self._timer_due = None, math.inf
        self._multi.socket_action(pycurl.SOCKET_TIMEOUT, 0)
        self._advance()

    def _advance(self) -> None:
        for descriptor, _ in self._sockets.poll(0):
            self._multi.socket_action(descriptor, 0)
        _, succeeded, failed = self._multi.info_read()
        for curl in succeeded:
            self.end(curl, SUCCEEDED)
        for curl, code, text in failed:
            self.end(curl, (code, text))
        if (wait_ms := self._multi.timeout()) >= 0:
            self._wake_within(wait_ms / 1000)
