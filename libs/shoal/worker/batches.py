"""The sending half of a worker's call, for either side of it."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

M = TypeVar("M")

FULL_BYTES = 1 << 20
ENTRY_BYTES = 200
"""Allowed for the ids and names around an entry's text."""


class Batches(Generic[M]):
    """What is said while one message is being written shares the next, so batching never adds a wait."""

    def __init__(self, new_message: Callable[[], M]) -> None:
        self._new_message = new_message
        self._messages: deque[M] = deque()
        self._newest_bytes = 0
        self._wanted = asyncio.Event()

    def __len__(self) -> int:
        """How many messages wait. All but the last are full."""
        return len(self._messages)

    def open(self, text_length: int = 0) -> M:
        """The message to put an entry in, before the caller next awaits."""
        if not self._messages or self._newest_bytes > FULL_BYTES:
            self._messages.append(self._new_message())
            self._newest_bytes = 0
            self._wanted.set()
        self._newest_bytes += text_length + ENTRY_BYTES
        return self._messages[-1]

    async def pump(self, write: Callable[[M], Awaitable[None]]) -> None:
        while True:
            await self._wanted.wait()
            while self._messages:
                await write(self._messages.popleft())
            self._wanted.clear()
