"""Installing and running the systems that Shoal is compared with. They are kept in .tools/, out of Shoal's own venv."""

import contextlib
import fcntl
import os
import socket
import struct
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tests.support.tools import once, run

UV = Path(sys.executable).with_name("uv")
_GET_FLAGS, _SET_FLAGS, _UP, _IFREQ = 0x8913, 0x8914, 1, "16sH22x"


def python_environment(name: str, *requirements: str) -> Path:
    """A virtual environment with those packages. Returns its bin folder."""

    def install(folder: Path) -> None:
        run(UV, "venv", "--quiet", "--python", sys.executable, folder)
        run(UV, "pip", "install", "--quiet", "--python", folder, *requirements)

    return once(name, requirements, install) / "bin"


def python_library(name: str, *requirements: str) -> None:
    """Make a peer's client importable in this process."""

    def install(folder: Path) -> None:
        run(UV, "pip", "install", "--quiet", "--python", sys.executable, "--target", folder, *requirements)

    sys.path.append(str(once(name, requirements, install)))


def npm_package(name: str, package: str) -> Path:
    """Returns the node_modules folder."""
    folder = once(name, (package,), lambda folder: run("npm", "install", "--silent", "--prefix", folder, package))
    return folder / "node_modules"


@contextlib.contextmanager
def running(*command: str | Path, **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """A process that is stopped on the way out. `options` are Popen's."""
    process = subprocess.Popen(command, **{"stdout": subprocess.DEVNULL} | options)
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(20)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def keep_to_loopback() -> None:
    """Start this benchmark again in a network namespace that has only loopback, and return there.

    Whatever needs the network, such as installing, must come first.
    """
    if [name for _, name in socket.if_nameindex()] != ["lo"] or os.environ.get("BENCH_ON_LOOPBACK") is None:
        if "BENCH_ON_LOOPBACK" in os.environ:
            sys.exit("a new network namespace has more than loopback in it, so the peer was not started")
        as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
        command = ["unshare", "--net", *as_root, sys.executable, *sys.orig_argv[1:]]
        os.execvpe("unshare", command, os.environ | {"BENCH_ON_LOOPBACK": "1"})
    with socket.socket() as handle:
        _, flags = struct.unpack(_IFREQ, fcntl.ioctl(handle, _GET_FLAGS, struct.pack(_IFREQ, b"lo", 0)))
        fcntl.ioctl(handle, _SET_FLAGS, struct.pack(_IFREQ, b"lo", flags | _UP))
