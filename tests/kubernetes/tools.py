"""The real programs that these tests need."""

from functools import cache

from tests.support.tools import IS_X86, conda_program, debian_package

_CONDA_PACKAGES = ("kubernetes-server=1.34", "kubernetes-helm", "docker-compose", "etcd", "bubblewrap")
_DEBIAN_PACKAGES = {"etcd": "etcd-server", "bwrap": "bubblewrap"}


@cache
def command(program):
    """The words that run it."""
    if not IS_X86 and program in _DEBIAN_PACKAGES:
        return [str(debian_package(_DEBIAN_PACKAGES[program]) / "usr/bin" / program)]
    return conda_program(program, "kubernetes", *_CONDA_PACKAGES)
