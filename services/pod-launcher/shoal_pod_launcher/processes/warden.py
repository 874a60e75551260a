"""Handlers must not outlive their launcher, and a launcher that is killed cannot see to that. Its warden does.

The warden is this file, run as a small process that waits for a pipe from the launcher to close. It is told of each
process group that lasts. A newer one it finds by the folder of payloads that its environment names.
"""

import glob
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress

_MEMORY = "/dev/shm"


class Warden:
    def __init__(self) -> None:
        # Payloads hold secrets, so they stay off the disk where the system allows.
        self.payloads = tempfile.mkdtemp(prefix="shoal-", dir=_MEMORY if os.access(_MEMORY, os.W_OK) else None)
        self._groups: set[int] = set()
        self._start()

    def guard(self, group: int) -> None:
        self._groups.add(group)
        self._tell(group)

    def release(self, group: int) -> None:
        if group in self._groups:
            self._groups.remove(group)
            self._tell(-group)

    def close(self) -> None:
        self._process.communicate()

    def _start(self) -> None:
        command = [sys.executable, "-I", "-S", __file__, self.payloads]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0, start_new_session=True)
        for group in self._groups:
            self._tell(group)

    def _tell(self, group: int) -> None:
        assert self._process.stdin
        try:
            self._process.stdin.write(b"%d\n" % group)
        except BrokenPipeError:
            self._process.communicate()
            self._start()


def _keep_watch(payloads: str) -> None:
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    groups: set[int] = set()
    for group in map(int, sys.stdin):
        if group > 0:
            groups.add(group)
        else:
            groups.discard(-group)
    _kill(groups | set(_groups_that_name(payloads)))
    time.sleep(0.05)  # for a process that was being started, and had no environment of its own yet
    _kill(set(_groups_that_name(payloads)))
    shutil.rmtree(payloads, ignore_errors=True)


def _groups_that_name(payloads: str) -> Iterator[int]:
    mark = os.fsencode(f"SHOAL_PAYLOAD_FILE={payloads}/")
    for path in glob.iglob("/proc/[0-9]*/environ"):
        with suppress(OSError), open(path, "rb") as environment:
            if mark in environment.read():
                yield os.getpgid(int(path.split("/")[2]))


def _kill(groups: set[int]) -> None:
    for group in groups:
        with suppress(OSError):
            os.killpg(group, signal.SIGKILL)


if __name__ == "__main__":
    _keep_watch(sys.argv[1])
