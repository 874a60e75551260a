"""A process that a test starts, breaks and starts again."""

import os
import signal
import subprocess
from contextlib import suppress

import psutil


class Process:
    def __init__(self, command, log, environment=None, folder=None):
        self.command, self.log, self.environment, self.folder = command, log, environment, folder
        self.popen = None

    def start(self):
        with self.log.open("ab") as log:
            self.popen = subprocess.Popen(
                self.command,
                env=self.environment,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=0,
            )
        return self

    @property
    def pid(self):
        return self.popen.pid

    @property
    def running(self):
        return self.popen is not None and self.popen.poll() is None

    def logs(self):
        return self.log.read_text(errors="replace")

    def insist_running(self):
        if not self.running:
            raise RuntimeError(f"{self.log.stem} exited with {self.popen.returncode}:\n{self.logs()[-4000:]}")

    def signal(self, number):
        self.popen.send_signal(number)

    def kill(self):
        if self.running:
            self.popen.kill()
            self.popen.wait()

    def stop(self, timeout=20):
        """SIGTERM, then SIGKILL. Gives the exit code."""
        if self.running:
            self.signal(signal.SIGCONT)
            self.signal(signal.SIGTERM)
            with suppress(subprocess.TimeoutExpired):
                self.popen.wait(timeout)
        if self.running:
            os.killpg(self.pid, signal.SIGKILL)
        return self.popen and self.popen.wait()


def alive(processes):
    """Those of psutil's processes that have not ended."""
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found
