"""The real programs that these tests need, installed into .tools/ when first asked for.

conda-forge builds Kubernetes' programs only for x86-64, so other machines run them under QEMU.
"""

import platform
import shutil
import subprocess
from functools import cache
from pathlib import Path

from tests.bench.peers import TOOLS, debian_package

ROOT = Path(__file__).parents[2]
IS_NATIVE = platform.machine() == "x86_64"

_CONDA = TOOLS / "kubernetes"
_CONDA_PACKAGES = ("kubernetes-server=1.34", "kubernetes-helm", "docker-compose", "etcd", "bubblewrap")
_DEBIAN_PACKAGES = {"etcd": "etcd-server", "bwrap": "bubblewrap"}


@cache
def command(program):
    """The words that run it."""
    if IS_NATIVE:
        return [str(_from_conda(program))]
    if program in _DEBIAN_PACKAGES:
        return [str(debian_package(_DEBIAN_PACKAGES[program]) / "usr/bin" / program)]
    qemu = debian_package("qemu-user-static") / "usr/bin/qemu-x86_64-static"
    libraries = debian_package("libc6-amd64-cross") / "usr/x86_64-linux-gnu"
    return [str(qemu), "-L", str(libraries), str(_from_conda(program))]


def _from_conda(program):
    record, wanted = _CONDA / "installed", "\n".join(_CONDA_PACKAGES)
    if not record.exists() or record.read_text() != wanted:
        if not shutil.which("micromamba"):
            raise RuntimeError("these tests install Kubernetes' programs with micromamba; put it on the PATH")
        shutil.rmtree(_CONDA, ignore_errors=True)
        create = ["micromamba", "create", "--quiet", "--yes", "--prefix", _CONDA, "--channel", "conda-forge"]
        subprocess.run([*create, "--platform", "linux-64", *_CONDA_PACKAGES], check=True)
        record.write_text(wanted)
    return _CONDA / "bin" / program
