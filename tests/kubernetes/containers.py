"""The stand-in node's containers: a process in a bubblewrap sandbox, with only what its pod declares."""

import asyncio
import re
import signal
import sys
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

import psutil
from kubernetes.utils.quantity import parse_quantity

from tests.kubernetes.tools import command
from tests.support.tools import ROOT

PYTHON, BUSYBOX, VIDEO = "python:3.12-slim", "busybox:1.37", "shoal/video:latest"
INSTANT, IDLE = "stand-in/instant", "stand-in/idle"
"""For benchmarks, with no process: one prints a result and ends at once, and the other never ends."""
IMAGES = {PYTHON: None, BUSYBOX: None, VIDEO: ROOT / "examples/video", INSTANT: None, IDLE: None}
"""Every image is this machine's programs. Its own files, if it has any, are at /app."""

_SYSTEM = ("/usr", "/bin", "/lib", "/lib64", "/etc/ld.so.cache", "/etc/alternatives", sys.prefix, sys.base_prefix)
_LONGEST_LINE = 64 << 20
_bubblewrap = cache(lambda: command("bwrap"))


def now(precision="seconds"):
    return datetime.now(UTC).isoformat(timespec=precision).removesuffix("+00:00") + (
        "Z" if precision == "seconds" else ""
    )


def expand(text, variables):
    """As a kubelet does: $$ is $, and $(NAME) is that variable if there is one."""
    return re.sub(r"\$\$|\$\(([^)]*)\)", lambda found: variables.get(found[1], found[0]) if found[1] else "$", text)


class Container:
    def __init__(self, spec):
        self.spec, self.name = spec, spec["name"]
        self.state = {"waiting": {"reason": "ContainerCreating"}}
        self.lines, self.grew = [], asyncio.Event()
        self._process, self._is_out_of_memory, self._told_to_stop = None, False, asyncio.Event()

    @property
    def status(self):
        is_running = "running" in self.state
        return {
            "name": self.name,
            "image": self.spec["image"],
            "imageID": "",
            "restartCount": 0,
            "ready": is_running,
            "state": self.state,
        }

    @property
    def exit_code(self):
        return self.state.get("terminated", {}).get("exitCode")

    async def run(self, variables, mounts, user, changed):
        """`mounts` are (source, path, is read only). `changed` is called with each new state."""
        started = now()
        if self.spec["image"] == INSTANT:
            self._print(b'shoal:result {"done": true}')
            code = 0
        else:
            if self.spec["image"] != IDLE:
                await self._spawn(variables, mounts, user)
            self.state = {"running": {"startedAt": started}}
            changed()
            code = await self._wait()
        reason = "OOMKilled" if self._is_out_of_memory else "Error" if code else "Completed"
        self.state = {"terminated": {"exitCode": code, "reason": reason, "startedAt": started, "finishedAt": now()}}
        self.grew.set()
        changed()

    def signal(self, number):
        self._told_to_stop.set()
        for process in self._family():
            with suppress(psutil.Error):
                if number == signal.SIGKILL or process.name() != "bwrap":
                    process.send_signal(number)

    async def _spawn(self, variables, mounts, user):
        sandbox = [*_bubblewrap(), "--die-with-parent", "--unshare-pid", "--unshare-user", "--uid", str(user)]
        sandbox += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
        for path in _SYSTEM:
            sandbox += ["--ro-bind-try", path, path]
        files = IMAGES[self.spec["image"]]
        sandbox += ["--ro-bind", files, "/app", "--chdir", "/app"] if files else ["--chdir", "/"]
        for source, path, is_read_only in sorted(mounts, key=lambda mount: mount[1]):
            sandbox += ["--ro-bind" if is_read_only else "--bind", source, path]
        words = [expand(word, variables) for word in self.spec.get("command", []) + self.spec.get("args", [])]
        self._process = await asyncio.create_subprocess_exec(
            *sandbox,
            *words,
            env={"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin", "HOME": "/"} | variables,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            limit=_LONGEST_LINE,
        )

    async def _wait(self):
        if not self._process:
            await self._told_to_stop.wait()
            return 143
        limiter = asyncio.create_task(self._limit_memory())
        await asyncio.gather(self._capture(self._process.stdout), self._capture(self._process.stderr))
        code = await self._process.wait()
        limiter.cancel()
        return code if code >= 0 else 128 - code

    async def _capture(self, stream):
        async for line in stream:
            self._print(line.removesuffix(b"\n"))

    def _print(self, line):
        self.lines.append((f"{now('microseconds')}{len(self.lines) % 1000:03}Z".encode(), line))
        self.grew.set()

    async def _limit_memory(self):
        limit = self.spec.get("resources", {}).get("limits", {}).get("memory")
        while limit:
            await asyncio.sleep(0.1)
            with suppress(psutil.Error):
                if sum(process.memory_info().rss for process in self._family()) > parse_quantity(limit):
                    self._is_out_of_memory = True
                    self.signal(signal.SIGKILL)

    def _family(self):
        with suppress(psutil.Error):
            if self._process and self._process.returncode is None:
                return [root := psutil.Process(self._process.pid), *root.children(recursive=True)]
        return []
