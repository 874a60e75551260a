"""One attempt as a local process."""

import asyncio
import errno
import os
import shutil
import signal
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass

from shoal.config import Config
from shoal.config.launcher import HandlerConfig
from shoal.kafka.runners import Runner
from shoal.messages.runners import AttemptStarted, Outcome, Task
from shoal.named_secrets import Filled
from shoal_pod_launcher.contract import exit_failure, variables
from shoal_pod_launcher.processes.child import Child
from shoal_pod_launcher.processes.warden import Warden
from shoal_pod_launcher.transcript import Transcript

MOMENT_SECONDS = 0.05
"""A process that ends within this time is never announced as started."""
_SHOALS_OWN = ("SHOAL_", "OTEL_", "PGPASS")


def inherited_environment(config: Config, own: Mapping[str, str] = os.environ) -> dict[str, str]:
    """The launcher's variables, less Shoal's settings and any other that holds one of its secrets."""
    passwords = [str(value) for key, value in config.kafka.client.items() if key.endswith(("password", "secret"))]
    secrets = [secret for secret in (config.token, *passwords) if len(secret) >= 8]
    kept = {
        name: value
        for name, value in own.items()
        if not name.startswith(_SHOALS_OWN) and not any(secret in value for secret in secrets)
    }
    # So that `python` is found where no environment was activated, and its progress lines come as they are printed.
    path = os.pathsep.join([own.get("PATH", os.defpath), os.path.dirname(sys.executable)])
    return {"PYTHONUNBUFFERED": "1"} | kept | {"PATH": path}


class Program:
    """What a handler's attempts share."""

    def __init__(self, handler: HandlerConfig, inherited: dict[str, str]) -> None:
        self.handler, self.arguments = handler, handler.command + handler.arguments
        self.environment = inherited | handler.environment
        self._path = ""

    def find(self) -> str:
        if not self._path:
            name = self.arguments[0]
            self._path = name if os.sep in name else shutil.which(name, path=self.environment["PATH"]) or ""
        if not self._path:
            raise FileNotFoundError(errno.ENOENT, "no such program on the PATH")
        return self._path

    def forget_path(self) -> None:
        self._path = ""


@dataclass(frozen=True)
class Surroundings:
    config: Config
    runner: Runner
    warden: Warden
    ended: Callable[["ProcessAttempt", Outcome], None]


class ProcessAttempt:
    def __init__(self, around: Surroundings, task: Task, program: Program, filled: Filled, workspace: str) -> None:
        """Start the process, or raise OSError or ValueError."""
        self.task, self.is_long = task, False
        self._around, self._handler, self._stop_reason = around, program.handler, ""
        self._transcript = transcript = Transcript(around.runner, task, around.config)
        transcript.hide(filled.secrets)
        self._output, self._errors = output, errors = transcript.splitter(), transcript.splitter()
        self._payload_file = f"{around.warden.payloads}/{task.attempt_id}.json"
        try:
            _write(self._payload_file, filled.payload_json.encode())
            self._child = Child(
                program.find(),
                program.arguments,
                program.environment | variables(task, self._payload_file, workspace),
                (lambda chunk: transcript.read(output.feed(chunk)), lambda chunk: transcript.log(errors.feed(chunk))),
                self._end,
            )
        except BaseException:
            program.forget_path()  # it may have moved
            self._remove_payload()
            raise
        self._timers = [asyncio.get_running_loop().call_later(MOMENT_SECONDS, self._announce)]

    def stop(self, reason: str) -> None:
        if not self._stop_reason:
            self._stop_reason = reason
            self._child.signal(signal.SIGTERM)
            grace_seconds = self._around.config.launcher.stop_grace_seconds
            self._timers.append(
                asyncio.get_running_loop().call_later(grace_seconds, self._child.signal, signal.SIGKILL)
            )

    def _announce(self) -> None:
        self.is_long = True
        self._around.warden.guard(self._child.pid)
        self._around.runner.report(self.task, AttemptStarted(self.task.attempt_id))
        self._child.follow()

    def _end(self, code: int) -> None:
        for timer in self._timers:
            timer.cancel()
        self._around.warden.release(self._child.pid)
        self._remove_payload()
        if last := self._output.close():
            self._transcript.read(last)
        if last := self._errors.close():
            self._transcript.log(last)
        outcome: Outcome
        if self._stop_reason:  # even after exit 0: a handler that obeys SIGTERM has not done its work
            outcome = self._transcript.failed(self._stop_reason, "lost")
        else:
            outcome = (
                self._transcript.failed(*exit_failure(code, self._handler)) if code else self._transcript.succeeded()
            )
        self._around.ended(self, outcome)
        del self._child, self._timers  # they refer back to this, and the collector seldom runs

    def _remove_payload(self) -> None:
        with suppress(OSError):
            os.unlink(self._payload_file)


def _write(path: str, content: bytes) -> None:
    """With half the system calls that `open` makes."""
    file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
    try:
        while content:
            content = content[os.write(file, content) :]
    finally:
        os.close(file)
