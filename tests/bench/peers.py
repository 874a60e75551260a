"""Installing and running the systems that Shoal is compared with. They are kept in .tools/, out of Shoal's own venv."""

import contextlib
import fcntl
import os
import shutil
import socket
import struct
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

TOOLS = Path(__file__).parents[2] / ".tools"
UV = Path(sys.executable).with_name("uv")
_GET_FLAGS, _SET_FLAGS, _UP, _IFREQ = 0x8913, 0x8914, 1, "16sH22x"


def python_environment(name: str, *requirements: str) -> Path:
    """A virtual environment with those packages. Returns its bin folder."""

    def install(folder: Path) -> None:
        _run(UV, "venv", "--quiet", "--python", sys.executable, folder)
        _run(UV, "pip", "install", "--quiet", "--python", folder, *requirements)

    return _once(name, requirements, install) / "bin"


def python_library(name: str, *requirements: str) -> None:
    """Make a peer's client importable in this process."""

    def install(folder: Path) -> None:
        _run(UV, "pip", "install", "--quiet", "--python", sys.executable, "--target", folder, *requirements)

    sys.path.append(str(_once(name, requirements, install)))


def npm_package(name: str, package: str) -> Path:
    """Returns the node_modules folder."""
    folder = _once(name, (package,), lambda folder: _run("npm", "install", "--silent", "--prefix", folder, package))
    return folder / "node_modules"


def debian_package(package: str) -> Path:
    """Unpack a package without installing it, so that no service starts. Returns its root."""

    def install(folder: Path) -> None:
        folder.mkdir(parents=True)
        if subprocess.call(["apt-get", "download", "-qq", package], cwd=folder, stderr=subprocess.DEVNULL):
            _run("apt-get", "update", "-qq")
            _run("apt-get", "download", "-qq", package, cwd=folder)
        _run("dpkg-deb", "--extract", next(folder.glob("*.deb")), folder)

    return _once(package, (package,), install)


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


def _once(name: str, packages: tuple[str, ...], install: Callable[[Path], None]) -> Path:
    folder, wanted = TOOLS / name, "\n".join(packages)
    receipt = folder / "installed.txt"
    if not receipt.exists() or receipt.read_text() != wanted:
        print(f"  installing {', '.join(packages)}", flush=True)
        shutil.rmtree(folder, ignore_errors=True)
        install(folder)
        receipt.write_text(wanted)
    return folder


def _run(*command: str | Path, cwd: Path | None = None) -> None:
    if not shutil.which(command[0]):
        sys.exit(f"this benchmark installs its peer with {command[0]}, which is not on this machine")
    subprocess.run(command, check=True, cwd=cwd)
