"""Other people's programs, installed when first asked for: into .tools/ wherever they can run from there."""

import os
import platform
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
TOOLS = ROOT / ".tools"
IS_X86 = platform.machine() == "x86_64"


def debian_package(package):
    """Unpack a package without installing it, so that no service starts. Gives its root."""

    def install(folder):
        folder.mkdir(parents=True)
        if subprocess.call(["apt-get", "download", "-qq", package], cwd=folder, stderr=subprocess.DEVNULL):
            run("apt-get", "update", "-qq")
            run("apt-get", "download", "-qq", package, cwd=folder)
        run("dpkg-deb", "--extract", next(folder.glob("*.deb")), folder)

    return once(package, (package,), install)


def install_on_the_system(package):
    """For a program that needs more than its own files."""
    if os.geteuid() != 0 or not shutil.which("apt-get"):
        raise RuntimeError(f"these tests need {package}; install it with this system's package manager")
    run("apt-get", "update", "-qq")
    run("apt-get", "install", "-qq", "--yes", "--no-install-recommends", package)


def conda_program(program, environment, *packages):
    """The words that run it. conda-forge builds some programs only for x86-64, so other machines use QEMU."""

    def install(folder):
        options = ("--quiet", "--yes", "--channel", "conda-forge", "--platform", "linux-64")
        run("micromamba", "create", "--prefix", folder, *options, *packages)

    path = str(once(environment, packages, install) / "bin" / program)
    if IS_X86:
        return [path]
    qemu = debian_package("qemu-user-static") / "usr/bin/qemu-x86_64-static"
    return [str(qemu), "-L", str(debian_package("libc6-amd64-cross") / "usr/x86_64-linux-gnu"), path]


def once(name, packages, install):
    folder, wanted = TOOLS / name, "\n".join(packages)
    receipt = folder / "installed.txt"
    if not receipt.exists() or receipt.read_text() != wanted:
        print(f"  installing {', '.join(packages)}", flush=True)
        shutil.rmtree(folder, ignore_errors=True)
        install(folder)
        receipt.write_text(wanted)
    return folder


def run(*command, cwd=None):
    if not shutil.which(command[0]):
        raise RuntimeError(f"this needs {command[0]} to install what it runs; put it on the PATH")
    subprocess.run(command, check=True, cwd=cwd)
