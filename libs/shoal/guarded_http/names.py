"""Looking up hosts. In libcurl each request would take a thread, and one silent name server would get them all."""

import asyncio
import socket
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

KEEP_SECONDS = 10
THREADS = 64

LookUp = Callable[[str], list[str]]


def system_addresses(host: str) -> list[str]:
    """Empty if the name cannot be resolved."""
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
        return [str(address[0]).partition("%")[0] for *_, address in found]  # libcurl takes no IPv6 zone
    except (OSError, UnicodeError):
        return []


class Names:
    def __init__(self, look_up: LookUp) -> None:
        self._look_up, self._threads = look_up, ThreadPoolExecutor(THREADS, "look up")
        self._answers: dict[str, asyncio.Future[list[str]]] = {}

    async def addresses(self, host: str, timeout_seconds: float) -> list[str]:
        """All who ask meanwhile share one lookup. May raise TimeoutError."""
        answer = self._answers.get(host) or self._ask(host)
        return answer.result() if answer.done() else await asyncio.wait_for(asyncio.shield(answer), timeout_seconds)

    def _ask(self, host: str) -> asyncio.Future[list[str]]:
        loop = asyncio.get_running_loop()
        answer = self._answers[host] = loop.run_in_executor(self._threads, self._look_up, host)
        answer.add_done_callback(
            lambda _: loop.call_later(KEEP_SECONDS if answer.result() else 0, self._answers.pop, host)
        )
        return answer
