"""The supervisor's processes: started, logged, started again when they die, and never left behind."""

import json
import logging
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from logging.handlers import RotatingFileHandler
from pathlib import Path
from typing import IO

STEADY_SECONDS = 5
"""A child that has run this long is started again at once."""
LONGEST_DELAY_SECONDS = 5
LOG_BYTES = 20 << 20


class Lifeline:
    """A process group that dies with this process, even by kill -9: its leader waits for our end of a pipe to close."""

    def __init__(self) -> None:
        script = "trap '' HUP INT TERM; read -r _; kill -s KILL 0"
        self._leader = subprocess.Popen(["/bin/sh", "-c", script], stdin=subprocess.PIPE, process_group=0)
        self.group = self._leader.pid

    def close(self) -> None:
        self._leader.communicate()


class Child:
    def __init__(
        self,
        name: str,
        command: Sequence[str],
        environment: Mapping[str, str],
        log_folder: Path,
        lifeline: Lifeline,
        on_warning: Callable[[str], None],
        shares: Sequence[int] = (),
    ) -> None:
        """`shares` are the file descriptors that it inherits."""
        self.name, self.log_file = name, log_folder / f"{name}.log"
        self.quick_deaths = 0
        self.restart_at: float | None = None
        self._command, self._environment, self._shares = command, environment, shares
        self._lifeline, self._on_warning = lifeline, on_warning
        self._log = RotatingFileHandler(self.log_file, maxBytes=LOG_BYTES, backupCount=1, encoding="utf-8")
        self.start()

    def start(self) -> None:
        self.process = subprocess.Popen(
            self._command,
            env=self._environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=self._shares,
            process_group=self._lifeline.group,
        )
        self.last_words, self.restart_at, self._started = "", None, time.monotonic()
        self._copier = threading.Thread(target=self._copy_output, args=(self.process.stdout,), daemon=True)
        self._copier.start()

    def has_just_died(self) -> bool:
        """True once for each death, and sets `restart_at`."""
        if self.restart_at is not None or self.process.poll() is None:
            return False
        self._copier.join(0.5)
        now = time.monotonic()
        self.quick_deaths = self.quick_deaths + 1 if now - self._started < STEADY_SECONDS else 0
        self.restart_at = now + restart_delay_seconds(self.quick_deaths)
        return True

    @property
    def how_it_ended(self) -> str:
        code = self.process.returncode
        return f"was killed by signal {-code}" if code < 0 else f"exited with {code}"

    def _copy_output(self, output: IO[bytes]) -> None:
        with output:
            for raw in output:
                line = raw.decode(errors="replace").rstrip()
                self._log.handle(logging.makeLogRecord({"msg": line}))
                try:
                    entry = json.loads(line)
                    level, message = entry["level"], entry["message"].strip().splitlines()[-1]
                except (ValueError, LookupError, TypeError):
                    level, message = "info", line
                if message and not message[0].isspace():  # not a frame of a stack trace
                    self.last_words = message
                if level not in ("debug", "info"):
                    self._on_warning(f"{self.name}: {message}")


def restart_delay_seconds(quick_deaths: int) -> float:
    return min(LONGEST_DELAY_SECONDS, (2.0 ** min(quick_deaths, 10) - 1) / 10)


def stop_together(children: Sequence[Child], seconds: float, is_in_a_hurry: Callable[[], bool]) -> None:
    for child in children:
        child.process.send_signal(signal.SIGTERM)
    deadline = time.monotonic() + seconds
    for child in children:
        while child.process.poll() is None and time.monotonic() < deadline and not is_in_a_hurry():
            with suppress(subprocess.TimeoutExpired):
                child.process.wait(0.1)
        child.process.kill()
        child.process.wait()
