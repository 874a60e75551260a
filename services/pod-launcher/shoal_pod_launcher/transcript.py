"""What a handler prints, read by the handler contract: progress, a result, and logs. Processes and pods share it."""

import asyncio
import re
from collections import deque

from shoal.config import Config
from shoal.domain.problems import Refusal
from shoal.domain.secrets import scrub
from shoal.domain.values import load_untrusted
from shoal.kafka.runners import Runner
from shoal.messages.runners import AttemptFailed, AttemptProgressed, AttemptSucceeded, Outcome, Retry, Task
from shoal.named_secrets import withhold

LINE_CHARACTERS = 16_384
TEXT_CHARACTERS = 500
TAIL_LINES = 20
PROGRESS_SECONDS = 0.1
RESULT_PREFIX = b"shoal:result"
_PROGRESS = re.compile(rb"shoal:progress +(\d{1,9}(?:\.\d*)?)%?(?:\s+(.*?))?\r?")


class Lines:
    """Cuts a stream into lines. Of a line that is longer than `longest_bytes`, only a little more than that is held."""

    def __init__(self, longest_bytes: int) -> None:
        self._longest_bytes, self._unfinished = longest_bytes, bytearray()

    def feed(self, chunk: bytes) -> list[bytes]:
        *lines, rest = chunk.split(b"\n")
        if lines and self._unfinished:
            lines[0] = bytes(self._unfinished + lines[0])
            self._unfinished.clear()
        if len(self._unfinished) <= self._longest_bytes:
            self._unfinished += rest
        return lines

    def close(self) -> list[bytes]:
        return self.feed(b"\n") if self._unfinished else []


class Transcript:
    def __init__(self, runner: Runner, task: Task, config: Config) -> None:
        self._runner, self._task, self._limits = runner, task, config.limits
        self._secrets = task.extras.secrets if task.extras else ()
        self._named_secrets: tuple[str, ...] = ()
        self._tail: deque[bytes] = deque(maxlen=TAIL_LINES)
        self._pause: asyncio.TimerHandle | None = None
        self._held_progress: AttemptProgressed | None = None
        self.result = b"{}"

    def hide(self, named_secrets: tuple[str, ...]) -> None:
        """Beyond the task's own secrets, and in the result too."""
        self._named_secrets = named_secrets
        self._secrets += named_secrets

    def splitter(self) -> Lines:
        """For one of the handler's streams. It has room for the longest result, with a prefix or two."""
        return Lines(self._limits.payload_bytes + 100)

    def read(self, lines: list[bytes]) -> None:
        """Lines of standard output."""
        logs, progress = [], None
        for line in lines:
            if not line.startswith(b"shoal:"):
                logs.append(line)
            elif line.startswith(RESULT_PREFIX) and not line[len(RESULT_PREFIX) :][:1].isalpha():
                self.result = line[len(RESULT_PREFIX) :]
            elif found := _PROGRESS.fullmatch(line[:LINE_CHARACTERS]):
                progress = found
            else:
                logs.append(line)
        if progress:
            self.progress(float(progress[1]), (progress[2] or b"").decode(errors="replace"))
        self.log(logs)

    def log(self, lines: list[bytes]) -> None:
        self._tail.extend(lines[-TAIL_LINES:])
        self._runner.log(self._task, (self._show(line, LINE_CHARACTERS) for line in lines))

    def progress(self, percent: float, text: str) -> None:
        """Report it now, or after a pause if another has just been reported."""
        shown = scrub(text, self._secrets)[:TEXT_CHARACTERS]
        self._held_progress = AttemptProgressed(self._task.attempt_id, max(0.0, min(percent, 100.0)), shown)
        if not self._pause:
            self._report_progress()

    def succeeded(self) -> Outcome:
        """A success, if the result is one that can be used."""
        result, limit = self.result.strip(), self._limits.payload_bytes
        if len(result) > limit:
            return self.failed(f"the handler's result is over {limit} bytes (limits.payload_bytes)", "never")
        try:
            output_json = result.decode()
            load_untrusted(output_json, self._limits, "the handler's result")
        except (Refusal, UnicodeDecodeError) as error:
            self.log([RESULT_PREFIX + b" " + result])
            return self.failed(
                error.problems[0].text if isinstance(error, Refusal) else "the handler's result is not UTF-8"
            )
        self._held_progress = None
        return AttemptSucceeded(self._task.attempt_id, withhold(output_json, self._named_secrets))

    def failed(self, error: str, retry: Retry = "counted", carry: str = "") -> AttemptFailed:
        self._report_progress()
        tail = "\n".join(self._show(line, TEXT_CHARACTERS) for line in self._tail)
        return AttemptFailed(self._task.attempt_id, scrub(error, self._secrets)[:LINE_CHARACTERS], retry, tail, carry)

    def _show(self, line: bytes, length: int) -> str:
        # Scrubbed before it is cut: half a secret would not be recognised.
        text = scrub(line.decode(errors="replace").removesuffix("\r"), self._secrets)
        return text if len(text) <= length else text[:length] + "…"

    def _report_progress(self) -> None:
        held, self._held_progress, self._pause = self._held_progress, None, None
        if held:
            self._runner.report(self._task, held)
            self._pause = asyncio.get_running_loop().call_later(PROGRESS_SECONDS, self._report_progress)
