"""One process group, watched from the event loop. Most are short, so one that ends quickly costs a single wake-up."""

import asyncio
import os
import signal
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

CHUNK_BYTES = 1 << 16
POLL_SECONDS = 0.01
_CHUNKS_IN_A_PIPE = 16
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)

Sink = Callable[[bytes], None]


class Child:
    def __init__(
        self,
        program: str,
        arguments: Sequence[str],
        environment: Mapping[str, str],
        sinks: tuple[Sink, Sink],
        ended: Callable[[int], None],
    ) -> None:
        """Start it. `sinks` take its output and its errors; `ended` takes its exit code, or minus its signal."""
        self._loop, self._ended, self._is_followed = asyncio.get_running_loop(), ended, False
        self._pipes: dict[int, Sink] = {}
        writing_ends = []
        try:
            for sink in sinks:
                reading_end, writing_end = os.pipe()
                self._pipes[reading_end] = sink
                writing_ends.append(writing_end)
                os.set_blocking(reading_end, False)
            streams = [
                (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
                (os.POSIX_SPAWN_DUP2, writing_ends[0], 1),
                (os.POSIX_SPAWN_DUP2, writing_ends[1], 2),
            ]
            self.pid = os.posix_spawn(
                program, list(arguments), environment, file_actions=streams, setpgroup=0, setsigdef=_IGNORED_BY_PYTHON
            )
        except BaseException:
            for pipe in self._pipes:
                os.close(pipe)
            raise
        finally:
            for pipe in writing_ends:
                os.close(pipe)
        try:
            self._exit_signal = os.pidfd_open(self.pid)
            self._loop.add_reader(self._exit_signal, self._reap)
        except (AttributeError, OSError):  # only Linux has it
            self._exit_signal = -1
            self._loop.call_later(POLL_SECONDS, self._reap)

    def follow(self) -> None:
        """Read what it prints as it comes. Until this is called, that waits in the pipes."""
        self._is_followed = True
        for pipe in self._pipes:
            self._loop.add_reader(pipe, self._read, pipe)

    def signal(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, number)

    def _read(self, pipe: int, chunks: int = 1) -> None:
        for _ in range(chunks):
            try:
                chunk = os.read(pipe, CHUNK_BYTES)
            except BlockingIOError:
                return
            if not chunk:
                self._close(pipe)
                return
            self._pipes[pipe](chunk)

    def _close(self, pipe: int) -> None:
        if self._is_followed:
            self._loop.remove_reader(pipe)
        del self._pipes[pipe]
        os.close(pipe)

    def _reap(self) -> None:
        pid, status = os.waitpid(self.pid, os.WNOHANG)
        if self._exit_signal < 0 and not pid:
            self._loop.call_later(POLL_SECONDS, self._reap)
        if not pid:
            return
        if self._exit_signal >= 0:
            self._loop.remove_reader(self._exit_signal)
            os.close(self._exit_signal)
        self.signal(signal.SIGKILL)  # whatever it left running
        for pipe in list(self._pipes):
            self._read(pipe, _CHUNKS_IN_A_PIPE)
            if pipe in self._pipes:
                self._close(pipe)
        self._ended(os.waitstatus_to_exitcode(status))
